"""The engine for data in host memory: float64 whatever JAX's mode, and nothing to compile."""

import numpy as np

from jaxreg.linear.blocks import Block
from jaxreg.linear.certificate import after_rounding
from jaxreg.linear.dense import DenseDesign
from jaxreg.linear.from_gram import from_gram
from jaxreg.linear.from_rows import FromRows
from jaxreg.linear.inputs import Data
from jaxreg.linear.intercepts import absorb, is_noticeable
from jaxreg.linear.loss import Loss
from jaxreg.linear.null_model import NullModel
from jaxreg.linear.scaling import (
    Factors,
    Moments,
    coefficient_units,
    grid_ends,
    normalise,
    reciprocal,
)
from jaxreg.linear.stages import Stages

_FIXED_BYTES = 2**26


def _max_columns(X: np.ndarray) -> int:
    """The largest working set whose m columns and three m × m matrices fit in the budget."""
    n = len(X)
    entries = (1.75 * X.size * max(X.itemsize, 4) + _FIXED_BYTES) / 8
    return int((np.sqrt(n * n + 12 * entries) - n) / 6)


def _from_rows(data: Data, intercept: bool) -> FromRows:
    n, p = data.X.shape
    capacity = min(p, _max_columns(data.X), n * 3 // 2 + 300)
    return FromRows(DenseDesign(data.X, data.weights, intercept), data.y, intercept, capacity)


def _choose_loss(
    data: Data, intercept: bool, count: int, is_ridge: bool, allow_single: bool
) -> Loss:
    """The whole Gram matrix if it is small, or cheaper than `count` products with the data."""
    n, p = data.X.shape
    pays = p <= 500 or (p <= 500 + 25 * count and 4 * p <= n)
    if p <= n and (pays or is_ridge):
        return from_gram(*data, intercept, allow_single)
    return _from_rows(data, intercept)


def _round_up(lam: float, dtype: np.dtype) -> np.floating:
    rounded = dtype.type(lam)
    return rounded if float(rounded) >= lam else np.nextafter(rounded, dtype.type(np.inf))


def _in_callers_units(
    block: Block, l2: np.ndarray, moments: Moments, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coefficients and intercepts in `dtype`, and gaps that allow for that rounding."""
    units, centre = coefficient_units(moments)[block.columns], moments.x_centre[block.columns]
    coef = (block.coef * units).astype(dtype)
    exact = moments.y_centre - coef @ centre
    intercept = exact.astype(dtype)
    error = exact - intercept
    if coef.size and is_noticeable(error, moments.y_scale).any():
        coef, error = absorb(coef, error, centre, moments.x_scale[block.columns], moments.y_scale)

    change = np.abs(coef * reciprocal(units) - block.coef)
    distance = change.sum(1) + np.sqrt(np.vecdot(change * change, l2))
    sum_error = np.finfo(float).eps * (abs(moments.y_centre) + np.abs(coef) @ np.abs(centre))
    intercept_gap = ((np.abs(error) + sum_error) * reciprocal(moments.y_scale)) ** 2
    return coef, intercept, after_rounding(block.gap, distance) + intercept_gap


def _as_vectors(factors: Factors, p: int) -> Factors:
    return Factors(*(np.broadcast_to(np.asarray(factor, float), p) for factor in factors))


@np.errstate(all="ignore")
def lambda_max(
    data: Data, factors: Factors, intercept: bool, standardize: bool, dtype: np.dtype
) -> np.floating:
    loss = _from_rows(data, intercept)
    factors = normalise(_as_vectors(factors, data.X.shape[1]), loss.moments, standardize)
    return _round_up(NullModel(loss, factors).top, dtype)


@np.errstate(all="ignore")
def solve_path(
    data: Data,
    factors: Factors,
    lambdas: np.ndarray | None,
    tol: float,
    intercept: bool,
    standardize: bool,
    num_lambdas: int,
    dtype: np.dtype,
    allow_single: bool = True,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The λ, coefficients, intercepts and gaps, in the caller's order and units."""
    p = data.X.shape[1]
    factors = _as_vectors(factors, p)
    is_ridge = not factors.l1.any()
    count = num_lambdas if lambdas is None else len(lambdas)
    loss = _choose_loss(data, intercept, count, is_ridge, allow_single and tol >= 1e-6)
    null = NullModel(loss, normalise(factors, loss.moments, standardize))
    if lambdas is None:
        first, last = grid_ends(np.float64(null.top), null.factors, is_ridge, data.X.shape)
        lambdas = np.geomspace(float(_round_up(first, dtype)), last, count).astype(dtype)
    lambdas = np.asarray(lambdas, float)

    limit = _max_columns(data.X) if isinstance(loss, FromRows) else 2 * p + 1000
    stages = Stages(loss, null, lambdas, tol, limit)
    coef = np.zeros((count, p), dtype)
    constant, gap = np.zeros(count, dtype), np.full(count, np.nan)
    solver_gap = gap.copy()
    for solved in stages.solve():
        is_better = np.isnan(solver_gap)[:, None] | (solved.gap < solver_gap[:, None])
        places, which = np.nonzero((stages.rows[:, None] == solved.rows) & is_better)
        if len(places):
            block = solved.part(which)
            solver_gap[places] = block.gap
            l2 = lambdas[places, None] * null.factors.l2[block.columns]
            values, constant[places], new_gap = _in_callers_units(block, l2, loss.moments, dtype)
            # A row that was written before may have had other columns.
            coef[places[~np.isnan(gap[places])]] = 0
            coef[places[:, None], block.columns], gap[places] = values, new_gap
    if loss.rounding and not np.all(gap <= tol):
        return solve_path(data, factors, lambdas, tol, intercept, standardize, count, dtype, False)
    return lambdas.astype(dtype), coef, constant, gap.astype(dtype)
