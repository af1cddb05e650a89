"""Bringing data to the JAX engine, and normalising it there, without losing digits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.linear.job import Data, Setting
from jaxreg.linear.scaling import Array, reciprocal, root


class _Narrowed(NamedTuple):
    """Values as `origin + rest`, in dtypes that JAX holds."""

    origin: jax.Array
    rest: jax.Array


def _narrow(values: Array, intercept: bool) -> _Narrowed:
    """Keep the digits of int64 and float64 host data, which JAX would wrap around or round."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    if isinstance(values, jax.Array) or values.dtype.itemsize < 4 or values.dtype == np.float32:
        return _Narrowed(jnp.zeros(values.shape[1], np.float32), jnp.asarray(values))
    origin = (np.median(values[:: len(values) // 64 + 1], axis=0) * intercept).astype(np.float32)
    rest = np.subtract(values, origin, dtype=float, out=np.empty(values.shape, dtype))
    return _Narrowed(jnp.asarray(origin), jnp.asarray(rest))


class DeviceData(NamedTuple):
    X: _Narrowed
    y: _Narrowed
    weights: jax.Array
    offset: jax.Array | None


def place(data: Data, setting: Setting) -> DeviceData:
    X = _narrow(data.X, setting.is_centred)
    y = _narrow(data.y, setting.intercept and setting.kind.is_location)
    offset = None if data.offset is None else jnp.asarray(data.offset)
    return DeviceData(X, y, jnp.asarray(data.weights), offset)


class Standardised(NamedTuple):
    """Centred columns of weighted mean square 1. Each centre is a sum, whose terms stay apart."""

    columns: jax.Array
    origins: jax.Array
    shift: jax.Array
    scale: jax.Array
    sd: jax.Array


def standardise(data: _Narrowed, weights: jax.Array, intercept: bool, dtype: Any) -> Standardised:
    values = data.rest.astype(jnp.promote_types(data.rest.dtype, dtype))
    weights = weights.astype(values.dtype)
    # Subtracting one of the values is exact under a large offset, and for a constant.
    origin = jax.lax.stop_gradient(values[weights.argmax()])
    shift = jnp.matmul(weights, values - origin, precision="highest")

    centred = values - origin - shift
    # Dividing by the largest entry keeps the squares within range.
    peak = jax.lax.stop_gradient(jnp.abs(centred * (weights > 0)[:, None]).max(0))
    scale = sd = peak * root(jnp.sum((centred * reciprocal(peak)) ** 2 * weights[:, None], axis=0))
    if not intercept:
        centred, scale = values, jnp.hypot(sd, origin + shift)
        origin = shift = jnp.zeros_like(origin)
    columns = centred * reciprocal(scale)
    coarse = origin.astype(dtype)
    origins = jnp.stack([data.origin.astype(dtype), coarse])
    parts = Standardised(columns, origins, shift + (origin - coarse), scale, sd)
    return jax.tree.map(lambda part: part.astype(dtype), parts)
