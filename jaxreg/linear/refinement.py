"""FISTA on the correction to a point, which float32 can hold to far more digits than the point."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.linear.scaling import Array
from jaxreg.solvers.loop import minimise

BLOCK_SIZE = 10
MAX_ROUNDS = 40


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    # Accelerators round float32 products to TF32 or bfloat16 unless told otherwise.
    return jnp.matmul(a, b, precision="highest")


def combine(design: jax.Array, coef: jax.Array) -> jax.Array:
    """coef · Aᵀ. With an explicit transpose, XLA would keep a second copy of A."""
    return jnp.einsum("...p,np->...n", coef, design, precision="highest")


def hessian_of(design: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The product with AᵀA, without forming it."""
    return lambda v: matmul(combine(design, v), design)


def net_correlation(coef: Array, correlation: Array, l1: Array, l2: Array) -> Array:
    """The correlation less the penalty's gradient: zero on the support of the optimum."""
    return correlation - l1 * coef.__array_namespace__().sign(coef) - l2 * coef


def corrections(
    hessian: Callable[[jax.Array], jax.Array],
    coef: jax.Array,
    net: jax.Array,
    l1: jax.Array,
    l2: jax.Array,
    level: Any,
    is_open: jax.Array,
) -> jax.Array:
    """For each open row, the step from `coef` towards the optimum: exactly −coef to reach zero.

    Each `level` asks for more accuracy and allows more steps than the one before.
    """
    tol = 1e-3 * 0.05**level
    budget = jnp.minimum(200 * 1.6**level, 10_000).astype(jnp.int32)

    def solve(coef: jax.Array, net: jax.Array, l1: jax.Array, l2: jax.Array, steps: Any) -> Array:
        side = jnp.sign(coef)

        def value_and_grad(delta: jax.Array) -> tuple[jax.Array, jax.Array]:
            bend = hessian(delta)
            return jnp.sum(delta * (bend / 2 - net)), bend - net

        def prox(delta: jax.Array, step: jax.Array) -> jax.Array:
            # The elastic net's prox about `coef`, arranged so that nothing large is subtracted.
            threshold, shrinkage = step * l1, 1 + step * l2
            pull = shrinkage * coef + delta + threshold * side
            moved = (delta + threshold * (side - jnp.sign(pull))) / shrinkage
            return jnp.where(jnp.abs(pull) <= threshold, -coef, moved)

        start, eps = jnp.zeros_like(coef), float(jnp.finfo(coef.dtype).eps)
        return minimise(value_and_grad, prox, start, tol=tol, max_steps=steps, eps=eps).params

    return jax.vmap(solve)(coef, net, l1, l2, jnp.where(is_open, budget, 0))
