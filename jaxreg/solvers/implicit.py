"""Derivatives of a minimiser, from its optimality condition and not from the solver's steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from jaxreg.trees import PyTree, cast_like


def _add(a: PyTree, b: PyTree, factor: Any = 1) -> PyTree:
    return cast_like(jax.tree.map(lambda x, y: x + factor * y, a, b), a)


def _solve_tangents(linear: Callable[[Any], Any], given: Any) -> Any:
    """Solve dz − M·dw = given[0] and dw − J·dz = given[1].

    M is the Jacobian of the gradient step and J that of the prox, which is symmetric and vanishes
    off the support. With dw = b + J·u, the system for u is symmetric too, and lives on the support,
    so it is regular where the Hessian of the whole loss is not.
    """
    of_step, of_prox, of_size = given
    zeros, _, zero = jax.tree.map(jnp.zeros_like, given)
    eps = max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(zeros))

    def through_step(dw: PyTree) -> PyTree:
        return _add(zeros, linear((dw, zeros, zero))[0], -1)

    def through_prox(dz: PyTree) -> PyTree:
        return _add(zeros, linear((zeros, dz, zero))[1], -1)

    def system(u: PyTree) -> PyTree:
        moved = through_prox(u)
        # A trace of ridge keeps rounding from growing along duplicate columns.
        return _add(_add(moved, through_prox(through_step(moved)), -1), moved, 2 * eps)

    direct = _add(of_prox, through_prox(of_step))
    # `cg` alone cannot be transposed here: it ties its first guess to the right-hand side.
    u = jax.lax.custom_linear_solve(
        system,
        through_prox(through_step(direct)),
        lambda matrix, target: cg(matrix, target, tol=eps**0.85)[0],
        symmetric=True,
    )
    dw = _add(direct, through_prox(u))
    return dw, _add(of_step, through_step(dw)), of_size


def differentiable_minimiser(
    gradient_step: Callable[[PyTree, jax.Array], PyTree],
    prox: Callable[[PyTree, jax.Array], PyTree],
    solve: Callable[[], tuple[PyTree, jax.Array, Any]],
    like: PyTree,
) -> tuple[PyTree, Any]:
    """The minimiser and diagnostics that `solve` returns, around a step size that suits there.

    The minimiser is a fixed point of `prox` after `gradient_step`, and gets its derivatives in
    whatever those two close over. The diagnostics have none.
    """

    def condition(unknowns: Any) -> Any:
        params, stepped, step_size = unknowns
        fixed = jax.lax.stop_gradient(step_size)
        return (
            _add(stepped, gradient_step(params, fixed), -1),
            _add(params, prox(stepped, fixed), -1),
            step_size - fixed,
        )

    def find(*_: Any) -> Any:
        params, step_size, diagnostics = solve()
        stepped = cast_like(gradient_step(params, step_size), params)
        return (params, stepped, step_size.astype(dtype)), diagnostics

    dtype = jnp.result_type(*jax.tree.leaves(like))
    guess = like, like, jnp.ones((), dtype)
    (params, _, _), diagnostics = jax.lax.custom_root(
        condition, guess, find, _solve_tangents, has_aux=True
    )
    return params, diagnostics
