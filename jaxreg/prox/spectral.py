"""The operator of the nuclear norm."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.prox.operator import operator

_matmul = functools.partial(jnp.matmul, precision="highest")


@operator({"threshold": 0})
def singular_value_threshold(x: Any, threshold: Any) -> jax.Array:
    """Soft-threshold the singular values of a matrix: the prox of threshold · Σσ.

    >>> singular_value_threshold([[3.0, 0.0], [0.0, 0.5]], 1.0)
    Array([[2., 0.],
           [0., 0.]], dtype=float32)
    """
    if x.ndim != 2 or threshold.ndim:
        raise ValueError(
            f"Expected a matrix and one threshold, but got shapes {x.shape} and {threshold.shape}."
        )
    is_tall = x.shape[0] >= x.shape[1]
    result = _threshold_tall(x, threshold) if is_tall else _threshold_tall(x.T, threshold).T
    return jnp.where(threshold == 0, x, result)


@jax.custom_jvp
def _threshold_tall(x: jax.Array, threshold: jax.Array) -> jax.Array:
    u, s, vt = jnp.linalg.svd(x, full_matrices=False)
    return _matmul(u * jnp.maximum(s - threshold, 0), vt)


@_threshold_tall.defjvp
def _threshold_tall_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Divided differences: the SVD's own derivative is NaN at repeated singular values."""
    (x, threshold), (dx, dthreshold) = primals, tangents
    u, s, vt = jnp.linalg.svd(x, full_matrices=False)
    shrunk, is_kept = jnp.maximum(s - threshold, 0), s > threshold

    def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
        return top / jnp.where(bottom == 0, 1, bottom)

    across = ratio(shrunk[:, None] - shrunk, s[:, None] - s)
    symmetric = jnp.where(is_kept[:, None] & is_kept, 1, across)
    skew = ratio(shrunk[:, None] + shrunk, s[:, None] + s)
    rotated = _matmul(dx, vt.T)
    core = _matmul(u.T, rotated)
    inside = (symmetric * (core + core.T) + skew * (core - core.T)) / 2
    inside -= jnp.diag(is_kept.astype(x.dtype)) * dthreshold
    outside = (rotated - _matmul(u, core)) * ratio(shrunk, s)
    return _matmul(u * shrunk, vt), _matmul(_matmul(u, inside) + outside, vt)
