"""Intercepts that survive rounding when the data lies far from zero."""

import jax
import jax.numpy as jnp

from jaxreg.linear.scaling import Array


def accurate_dot(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Σ a·b along the last axis, rounded once, and what the rounding lost. It needs no float64."""
    info = jnp.finfo(a.dtype)
    # Halves of the mantissas multiply exactly, and multiples of one power of two add exactly.
    a_high, b_high = (jax.lax.reduce_precision(x, info.nexp, (info.nmant - 1) // 2) for x in (a, b))
    products = a_high * b_high
    _, exponent = jnp.frexp(jnp.abs(products).sum(-1, keepdims=True))
    unit = jnp.maximum(jnp.ldexp(jnp.ones((), a.dtype), exponent + 1 - info.nmant), info.tiny)
    on_grid = jnp.round(products / unit) * unit
    large = on_grid.sum(-1)
    small = jnp.sum((products - on_grid) + a_high * (b - b_high) + (a - a_high) * b, axis=-1)
    total = jax.lax.optimization_barrier(large + small)
    return total, (large - total) + small


def absorb(
    coef: Array, error: Array, centre: Array, scale: Array, y_scale: Array
) -> tuple[Array, Array]:
    """Where a rounded intercept is short by a noticeable `error`, move one coefficient instead.

    A column far from zero is almost a constant, so a change in the last digits of its coefficient
    shifts every prediction alike. Returns the coefficients and the error that is left.
    """
    xp = coef.__array_namespace__()
    trial = (coef + error[:, None] / centre).astype(coef.dtype)
    left = error[:, None] - (trial - coef) * centre
    cost = xp.hypot(left, (trial - coef) * scale)
    is_better = (cost < abs(error)[:, None]) & (trial * xp.sign(coef) > 0)
    is_better &= is_noticeable(error, y_scale)[:, None] & (abs(centre) > 100 * scale)
    best = xp.where(is_better, cost, xp.inf).argmin(1)
    is_chosen = is_better & (xp.arange(coef.shape[1]) == best[:, None])
    error = xp.where(is_chosen.any(1), xp.where(is_chosen, left, 0).sum(1), error)
    return xp.where(is_chosen, trial, coef), error


def is_noticeable(error: Array, y_scale: Array) -> Array:
    return abs(error) > 1e-4 * y_scale
