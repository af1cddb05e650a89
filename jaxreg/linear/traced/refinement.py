"""FISTA on the correction to a point, which float32 can hold to far more digits than the point."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.linear.forms import Form
from jaxreg.solvers.loop import minimise


def correction(
    hessian: Callable[[jax.Array], jax.Array],
    form: Form,
    coef: jax.Array,
    correlation: jax.Array,
    lam: jax.Array,
    tol: Any,
    max_steps: Any,
) -> jax.Array:
    """The step from `coef` to the optimum of a quadratic model: exactly −coef to reach zero.

    It stops once the optimality conditions' error is `tol` of what it was, or is only rounding.
    """
    eps, roots = float(jnp.finfo(coef.dtype).eps), jnp.sqrt(form.metric(jnp.ones_like(coef)))
    relief = form.relief(coef, lam)
    pull = correlation + relief

    # The loop sees steps times `roots`, for which one step size suits every variable.
    def value_and_grad(scaled: jax.Array) -> tuple[jax.Array, jax.Array]:
        delta = scaled / roots
        bend = hessian(delta) - (form.relief(coef + delta, lam) - relief)
        return jnp.sum(delta * bend) / 2, bend / roots

    def prox(scaled: jax.Array, size: jax.Array) -> jax.Array:
        step = size / roots**2
        return form.correction(coef, scaled / roots + step * pull, step, lam) * roots

    start = jnp.zeros_like(coef)
    error = jnp.linalg.norm(prox(start, jnp.ones((), coef.dtype)))
    rounding = eps * jnp.linalg.norm(form.rounding(coef, correlation) / roots)
    tol = jnp.minimum(jnp.maximum(tol, rounding / (error + 1e-30)), 0.5)
    delta = minimise(value_and_grad, prox, start, tol=tol, max_steps=max_steps, eps=eps).params
    delta /= roots
    return jnp.where(jnp.abs(coef + delta) <= 2 * eps * jnp.abs(coef), -coef, delta)
