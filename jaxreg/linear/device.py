"""The engine with static shapes: for `jit`, `vmap`, and data that lives on an accelerator."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.linear.certificate import after_rounding, duality_gap
from jaxreg.linear.device_data import DeviceData, standardise
from jaxreg.linear.intercepts import absorb, accurate_dot
from jaxreg.linear.refinement import (
    BLOCK_SIZE,
    MAX_ROUNDS,
    combine,
    corrections,
    hessian_of,
    matmul,
    net_correlation,
)
from jaxreg.linear.scaling import (
    Factors,
    Moments,
    coefficient_units,
    grid_ends,
    largest_lambda,
    normalise,
    reciprocal,
)
from jaxreg.trees import widen


class _Round(NamedTuple):
    coef: jax.Array
    gap: jax.Array
    level: jax.Array
    rounds: jax.Array


class _Problem:
    def __init__(
        self, data: DeviceData, factors: Factors, intercept: bool, standardize: bool
    ) -> None:
        # If the data is a constant, XLA would fold these products while compiling, very slowly.
        X, y, weights = jax.lax.optimization_barrier(data)
        is_float = jnp.issubdtype(X.rest.dtype, jnp.floating)
        self.dtype = widen(X.rest[0]).dtype if is_float else jnp.result_type(float)
        self.eps = float(jnp.finfo(self.dtype).eps)
        self.n: int = X.rest.shape[0]
        self.p: int = X.rest.shape[1]
        self._x, self._y = (standardise(part, weights, intercept, self.dtype) for part in (X, y))
        x_centre, y_centre = (part.origins.sum(0) + part.shift for part in (self._x, self._y))
        self.columns, self.y = self._x.columns, self._y.columns[:, 0]
        self.moments = Moments(x_centre, self._x.scale, self._x.sd, y_centre, self._y.scale[0])
        factors = Factors(*(jnp.asarray(factor, self.dtype) for factor in factors))
        self.factors = normalise(factors, self.moments, standardize)
        self.hessian = hessian_of(self.columns)
        if self.p <= self.n:
            gram = jnp.einsum("np,nq->pq", self.columns, self.columns, precision="highest")
            self.hessian = lambda v: matmul(v, gram)

    def in_callers_units(
        self, coef: jax.Array, gap: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Coefficients and intercepts, and gaps that allow for the intercepts' rounding."""
        x, y, moments = self._x, self._y, self.moments
        coef = coef * coefficient_units(moments)
        near = y.shift - jnp.sum(coef * x.shift, axis=1)
        factors = jnp.column_stack([-coef, -coef, jnp.ones_like(near), jnp.ones_like(near), near])
        origins = jnp.concatenate([*x.origins, *y.origins, jnp.ones_like(y.shift)])
        intercept, error = accurate_dot(factors, origins)
        moved, error = absorb(coef, error, moments.x_centre, x.scale, moments.y_scale)
        unit = reciprocal(moments.y_scale)
        distance = jnp.sum(jnp.abs(moved - coef) * x.scale, axis=1) * unit
        return moved, intercept, after_rounding(gap, distance) + 1.1 * (error * unit) ** 2

    def evaluate(self, coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        residuals = self.y - combine(self.columns, coef)
        return matmul(residuals, self.columns), jnp.sum(residuals**2, axis=1)

    def _corrections(
        self, state: _Round, net: jax.Array, l1: jax.Array, l2: jax.Array, is_open: jax.Array
    ) -> jax.Array:
        """On wide data, work on the likeliest 2n columns for as long as the model fits in them."""
        coef, capacity = state.coef, max(2 * self.n, 128)
        if self.p < 4 * capacity:
            return corrections(self.hessian, coef, net, l1, l2, state.level, is_open)
        is_active = (coef != 0).any(0)
        fits = is_active.sum() <= 0.9 * capacity
        _, chosen = jax.lax.top_k(jnp.where(is_active, 4, (jnp.abs(net) - l1).max(0)), capacity)
        parts = coef[:, chosen], net[:, chosen], l1[:, chosen], l2[:, chosen]
        small = corrections(
            hessian_of(self.columns[:, chosen]), *parts, state.level, is_open & fits
        )
        # One of the two takes no steps. Under `vmap`, a `cond` would run both in full.
        large = corrections(self.hessian, coef, net, l1, l2, state.level, is_open & ~fits)
        return large.at[:, chosen].add(small)

    def solve(self, start: jax.Array, l1: jax.Array, l2: jax.Array, tol: Any) -> _Round:
        """Iterative refinement, for the rows of `l1` and `l2` together."""

        def is_open(state: _Round) -> jax.Array:
            # With a ridge the gap is quadratic in the error, and alone would stop at three digits.
            return (state.gap > tol / 2) | ((state.level < 3) & (state.gap > 0))

        def refine(state: _Round) -> _Round:
            correlation, residual = self.evaluate(state.coef)
            # Rounding alone must not let a column in, or the model at λ_max would not be empty.
            entry = jnp.where(state.coef == 0, l1 * (1 + 6 * self.eps), l1)
            net = net_correlation(state.coef, correlation, l1, l2)
            delta = self._corrections(state, net, entry, l2, is_open(state))

            # The dual point belongs to coef + delta before that sum is rounded.
            coef, after = state.coef + delta, correlation - self.hessian(delta)
            residual = jnp.maximum(residual - jnp.sum(delta * (correlation + after), axis=1), 0)
            size = jnp.linalg.norm(coef, axis=1, keepdims=True)
            noise = self.eps * (8 * jnp.abs(after) + (1 + size) / self.n**0.5)
            gap = duality_gap(coef, after, residual, l1, l2, noise)
            # An error in the correlations counts in proportion to the distance from the optimum,
            # which the last correction bounds.
            gap += 2 * jnp.sum(noise * jnp.abs(delta) + 2 * self.eps * l1 * jnp.abs(coef), axis=1)
            sizes = jnp.abs(coef).sum(1) + 2 * (self.moments.y_scale > 0)
            # A ridge's gap can be as tight as the excess itself, so it gets a margin too.
            gap = after_rounding(1.1 * gap, 2 * self.eps * sizes)

            is_growing = jnp.any(
                (state.coef == 0) & (jnp.abs(after) > 1.1 * l1) & (delta == 0) & (l1 > 0)
            )
            was_open = is_open(state)
            return _Round(
                coef,
                jnp.where(was_open, gap, state.gap),
                state.level + jnp.where(is_growing, 0.25, 1).astype(self.dtype),
                state.rounds + 1,
            )

        state = _Round(
            jnp.broadcast_to(start, l1.shape),
            jnp.full(len(l1), jnp.inf, self.dtype),
            jnp.zeros((), self.dtype),
            jnp.zeros((), jnp.int32),
        )
        return jax.lax.while_loop(
            lambda state: is_open(state).any() & (state.rounds < MAX_ROUNDS), refine, state
        )

    def top(self, has_weights: bool) -> jax.Array:
        """λ_max, after least squares on any unpenalised columns."""
        null = jnp.zeros((1, self.p), self.dtype)
        if has_weights:
            # No normalised correlation reaches 2.
            barrier = 2 * (self.factors.l1 + self.factors.l2 > 0).astype(self.dtype)[None]
            null = self.solve(null[0], barrier, jnp.zeros_like(barrier), 8 * self.eps).coef
        return largest_lambda(self.evaluate(null)[0][0], self.factors)


def _has_weights(factors: Factors) -> bool:
    return jnp.ndim(factors.l1) > 0


@functools.partial(jax.jit, static_argnames=("intercept", "standardize"))
def lambda_max(data: DeviceData, factors: Factors, intercept: bool, standardize: bool) -> jax.Array:
    top = _Problem(data, factors, intercept, standardize).top(_has_weights(factors))
    return jnp.where(jnp.any(factors.l1 > 0) | jnp.all(factors.l2 == 0), top, jnp.inf)


@functools.partial(jax.jit, static_argnames=("intercept", "standardize", "num_lambdas"))
def solve_path(
    data: DeviceData,
    factors: Factors,
    lambdas: jax.Array | None,
    tol: Any,
    intercept: bool,
    standardize: bool,
    num_lambdas: int,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The λ, coefficients, intercepts and gaps, in the caller's order and units."""
    problem = _Problem(data, factors, intercept, standardize)
    l1, l2 = problem.factors
    if lambdas is None:
        is_ridge = jnp.all(factors.l1 == 0)
        ends = grid_ends(
            problem.top(_has_weights(factors)), problem.factors, is_ridge, data.X.rest.shape
        )
        lambdas = ends[0] * (ends[1] / ends[0]) ** jnp.linspace(0, 1, num_lambdas, dtype=ends.dtype)
    lambdas = lambdas.astype(problem.dtype)

    def block(start: jax.Array, lams: jax.Array) -> tuple[jax.Array, Any]:
        solved = problem.solve(start, lams[:, None] * l1, lams[:, None] * l2, tol)
        return solved.coef[-1], problem.in_callers_units(solved.coef, solved.gap)

    order, size = jnp.argsort(-lambdas), min(BLOCK_SIZE, len(lambdas))
    blocks = jnp.pad(lambdas[order], (0, -len(lambdas) % size), mode="edge").reshape(-1, size)
    solved: Any = jax.lax.scan(block, jnp.zeros(problem.p, problem.dtype), blocks)[1]
    restore = jnp.argsort(order)
    coef, constant, gap = (part.reshape(-1, *part.shape[2:])[restore] for part in solved)
    # Traced numbers could not be checked before.
    is_valid = (lambdas >= 0) & jnp.all(l1 >= 0) & jnp.all(l2 >= 0)
    return lambdas, coef, constant, jnp.where(is_valid, gap, jnp.nan)
