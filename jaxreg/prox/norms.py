"""Operators of the Euclidean norm and of norm balls."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.prox.elementwise import magnitude
from jaxreg.prox.operator import operator

Axes = int | tuple[int, ...] | None


def root(squares: jax.Array) -> jax.Array:
    """A square root with gradient 0 at 0, where that of a plain norm is NaN."""
    is_zero = squares == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squares)))


def shorten(x: jax.Array, norm: jax.Array, threshold: Any) -> jax.Array:
    """Reduce the `norm` of `x` by `threshold`, stopping at zero."""
    return jnp.where(norm < threshold, 0, x * (1 - threshold / jnp.where(norm > 0, norm, 1)))


def cap(x: jax.Array, norm: jax.Array, radius: Any) -> jax.Array:
    """Scale `x` down to `radius` if its `norm` is larger."""
    is_inside = norm <= radius
    return jnp.where(is_inside, x, x * (radius / jnp.where(is_inside, 1, norm)))


@operator({"threshold": 0})
def group_soft_threshold(x: Any, threshold: Any, *, axis: Axes = None) -> jax.Array:
    """x · max(1 − threshold / ‖x‖, 0): the prox of threshold · ‖w‖, with norms over `axis`.

    >>> group_soft_threshold([[3.0, 4.0], [0.3, 0.4]], 2.5, axis=1)
    Array([[1.5, 2. ],
           [0. , 0. ]], dtype=float32)
    """
    return shorten(x, root(jnp.sum(x * x, axis, keepdims=True)), threshold)


@operator({"radius": 0})
def project_l2_ball(x: Any, radius: Any, *, axis: Axes = None) -> jax.Array:
    """The nearest point with ‖w‖ ≤ radius, with norms over `axis`.

    >>> project_l2_ball([3.0, 4.0], 2.5)
    Array([1.5, 2. ], dtype=float32)
    """
    return cap(x, root(jnp.sum(x * x, axis, keepdims=True)), radius)


@operator({"radius": 0})
def project_l1_ball(x: Any, radius: Any) -> jax.Array:
    """The nearest point with Σ|w| ≤ radius.

    >>> project_l1_ball([3.0, -2.0, 0.5], 3.0)
    Array([ 2., -1.,  0.], dtype=float32)
    """
    # Measured from the largest entry, a threshold stays accurate when it dwarfs the radius.
    size = magnitude(x)
    below_top = size - jax.lax.stop_gradient(size.max())

    def threshold(kept: jax.Array) -> jax.Array:
        return (jnp.sum(below_top, where=kept) - radius) / kept.sum(dtype=x.dtype)

    # Newton's method on the threshold drops entries until none is below it. That takes a few
    # passes and no sort.
    def drop(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        kept = state[0] & (below_top >= threshold(state[0]))
        return kept, jnp.any(kept != state[0])

    start = jnp.ones_like(x, bool), jnp.array(True)
    kept, _ = jax.lax.while_loop(lambda state: state[1], drop, start)
    projected = jnp.where(kept, jnp.sign(x) * (below_top - threshold(kept)), 0)
    # The sum of many rounding errors may not leave the ball.
    projected = cap(projected, magnitude(projected).sum(), radius)
    is_outside = size.sum() > radius
    return jnp.where(is_outside, projected, x)
