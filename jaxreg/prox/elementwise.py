"""Operators that treat each entry on its own."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.prox.operator import operator


def magnitude(x: jax.Array) -> jax.Array:
    """|x| with gradient 0 at 0. That of `jnp.abs` is 1, which would revive pruned weights."""
    return x * jnp.sign(x)


@operator({"threshold": 0})
def soft_threshold(x: Any, threshold: Any) -> jax.Array:
    """sign(x) · max(|x| − threshold, 0): the prox of threshold · |w|.

    >>> soft_threshold([-3.0, 0.5, 2.0], 1.0)
    Array([-2.,  0.,  1.], dtype=float32)
    """
    # A strict comparison, so that a zero threshold is the identity for gradients too.
    return jnp.where(jnp.abs(x) < threshold, 0, x - jnp.sign(x) * threshold)


@operator({"amount": 0})
def shrink(x: Any, amount: Any) -> jax.Array:
    """x / (1 + amount): the prox of amount · w² / 2.

    >>> shrink([-3.0, 0.5], 1.0)
    Array([-1.5 ,  0.25], dtype=float32)
    """
    return x / (1 + amount)


@operator({"threshold": 0, "amount": 0})
def elastic_net(x: Any, threshold: Any, amount: Any) -> jax.Array:
    """The prox of threshold · |w| + amount · w² / 2.

    >>> elastic_net([-3.0, 0.5], 1.0, 1.0)
    Array([-1.,  0.], dtype=float32)
    """
    return shrink(soft_threshold(x, threshold), amount)


@operator({"threshold": 0})
def hard_threshold(x: Any, threshold: Any) -> jax.Array:
    """x where |x| > threshold, else 0: the prox of threshold² / 2 · [w ≠ 0].

    >>> hard_threshold([-3.0, 0.5], 1.0)
    Array([-3.,  0.], dtype=float32)
    """
    return jnp.where(jnp.abs(x) <= threshold, 0, x)


@operator()
def project_box(x: Any, lo: Any, hi: Any) -> jax.Array:
    """The nearest point with lo ≤ w ≤ hi. Bounds may be infinite.

    >>> project_box([-3.0, 0.5], 0.0, 1.0)
    Array([0. , 0.5], dtype=float32)
    """
    return jnp.where(x < lo, lo, jnp.where(x > hi, hi, x))


def mcp_value(size: jax.Array, lam: Any, gamma: Any) -> jax.Array:
    """The minimax concave penalty of entries with magnitude `size`."""
    capped = jnp.minimum(size, gamma * lam)
    return capped * (lam - capped / (2 * gamma))


def scad_value(size: jax.Array, lam: Any, gamma: Any) -> jax.Array:
    """SCAD is linear up to `lam` and a shifted MCP from there."""
    tail = lam**2 + mcp_value(size - lam, lam, gamma - 1)
    return jnp.where(size <= lam, lam * size, tail)


def _firm_threshold(size: jax.Array, lam: jax.Array, gamma: Any, step_size: Any) -> jax.Array:
    """The prox of MCP on magnitudes. From step_size = gamma on it jumps like a hard threshold."""
    is_convex = step_size < gamma
    slope = gamma / jnp.where(is_convex, gamma - step_size, 1)
    firm = jnp.minimum(size, slope * jnp.maximum(size - step_size * lam, 0))
    hard = jnp.where(size**2 <= step_size * gamma * lam**2, 0, size)
    return jnp.where(is_convex, firm, hard)


@operator({"lam": 0, "gamma": 1, "step_size": 0})
def mcp(x: Any, lam: Any, gamma: Any = 3.0, step_size: Any = 1.0) -> jax.Array:
    """The prox of step_size times `jaxreg.mcp`, exact for every step size.

    >>> mcp([0.5, 2.0, 4.0], 1.0)
    Array([0. , 1.5, 4. ], dtype=float32)
    """
    size = _firm_threshold(jnp.abs(x), lam, gamma, step_size)
    return jnp.where(size == 0, 0, jnp.sign(x) * size)


@operator({"lam": 0, "gamma": 2, "step_size": 0})
def scad(x: Any, lam: Any, gamma: Any = 3.7, step_size: Any = 1.0) -> jax.Array:
    """The prox of step_size times `jaxreg.scad`, exact for every step size.

    >>> scad([0.5, 1.5, 4.0], 1.0)
    Array([0. , 0.5, 4. ], dtype=float32)
    """
    size = jnp.abs(x)
    head = jnp.clip(size - step_size * lam, 0, lam)
    tail = lam + _firm_threshold(jnp.maximum(size - lam, 0), lam, gamma - 1, step_size)

    def cost(w: jax.Array) -> jax.Array:
        return step_size * scad_value(w, lam, gamma) + (w - size) ** 2 / 2

    # Costs that are nearly equal cannot be ranked in floating point, so they decide only where
    # the objective has two separate minima.
    use_tail = jnp.where(
        step_size < gamma - 1, size > (1 + step_size) * lam, cost(tail) < cost(head)
    )
    best = jnp.where(use_tail, jnp.where(tail >= gamma * lam, size, tail), head)
    return jnp.where(best == 0, 0, jnp.sign(x) * best)
