"""Bringing data to the JAX engine, and normalising it there, without losing digits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.linear.inputs import Data
from jaxreg.linear.refinement import matmul
from jaxreg.linear.scaling import Array, reciprocal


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


def place(data: Data, intercept: bool) -> DeviceData:
    """The data as the functions of `device` take it."""
    X, y = _narrow(data.X, intercept), _narrow(data.y[:, None], intercept)
    return DeviceData(X, y, jnp.asarray(data.weights))


class Standardised(NamedTuple):
    """Weighted, centred columns of unit length. Each centre is a sum, whose terms stay apart."""

    columns: jax.Array
    origins: jax.Array
    shift: jax.Array
    scale: jax.Array
    sd: jax.Array


def standardise(data: _Narrowed, weights: jax.Array, intercept: bool, dtype: Any) -> Standardised:
    values = data.rest.astype(jnp.promote_types(data.rest.dtype, dtype))
    weights = weights.astype(values.dtype)
    # Subtracting one of the values is exact under a large offset, and for a constant.
    origin = values[weights.argmax()]
    shift = matmul(weights, values - origin)

    roots = jnp.sqrt(weights)[:, None]
    centred = (values - origin - shift) * roots
    # Dividing by the largest entry keeps the squares within range.
    peak = jnp.maximum(centred.max(0), -centred.min(0))
    scale = sd = peak * jnp.sqrt(jnp.sum((centred * reciprocal(peak)) ** 2, axis=0))
    if not intercept:
        centred, scale = values * roots, jnp.hypot(sd, origin + shift)
        origin = shift = jnp.zeros_like(origin)
    columns = centred * reciprocal(scale)
    coarse = origin.astype(dtype)
    origins = jnp.stack([data.origin.astype(dtype), coarse])
    parts = Standardised(columns, origins, shift + (origin - coarse), scale, sd)
    return jax.tree.map(lambda part: part.astype(dtype), parts)
