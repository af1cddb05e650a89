"""The normalised problem that every solver sees, and the way back to the caller's units.

With centred, weighted columns of norm 1 in A, and y treated likewise, it is

    minimise  |y − A b|² / 2  +  Σ λ·l1_j·|b_j|  +  Σ λ·l2_j·b_j² / 2.

That makes every tolerance relative, and is a diagonal preconditioner. The functions here take
NumPy or JAX arrays.
"""

from typing import Any, NamedTuple

Array = Any


class Moments(NamedTuple):
    """Weighted statistics of the data. Without an intercept, the centres are 0."""

    x_centre: Array
    # The root mean square about the centre: 0 for a column that cannot enter the model.
    x_scale: Array
    x_sd: Array
    y_centre: Array
    y_scale: Array


class Factors(NamedTuple):
    """Per column, what λ multiplies."""

    l1: Array
    l2: Array


def reciprocal(x: Array) -> Array:
    """1 / x for x ≥ 0, and 0 for 0."""
    return (x > 0) / (x + (x == 0))


def normalise(factors: Factors, moments: Moments, standardize: bool) -> Factors:
    unit = reciprocal(moments.x_scale) * (moments.x_sd if standardize else 1)
    # A dead column gets some penalty, so that it is not taken for a free one.
    is_dead = moments.x_scale == 0
    y_scale = moments.y_scale + (moments.y_scale == 0)
    return Factors(factors.l1 * unit / y_scale + is_dead, factors.l2 * unit * unit)


def coefficient_units(moments: Moments) -> Array:
    """What turns normalised coefficients into the caller's."""
    return moments.y_scale * reciprocal(moments.x_scale)


def largest_lambda(null_correlation: Array, factors: Factors) -> Array:
    """The smallest λ at which every column with an L1 penalty stays at zero."""
    return (abs(null_correlation) * reciprocal(factors.l1)).max()


def grid_ends(top: Array, factors: Factors, is_ridge: Any, shape: tuple[int, ...]) -> Array:
    """The first and last λ of the default path, given `largest_lambda`."""
    xp = factors.l1.__array_namespace__()
    # Ridge shrinks a direction of variance v by v / (v + λ). No direction has more than the sum of
    # the columns' variances, and few have under a thousandth of the smallest.
    variances = reciprocal(factors.l2)
    ridge = [1e3 * variances.sum(), 1e-5 * reciprocal(factors.l2.max())]
    lasso = [top, top / (1000 if shape[0] > shape[1] else 100)]
    ends = xp.where(is_ridge, xp.stack(ridge), xp.stack(lasso))
    # If nothing can enter the model, any grid gives the same fits.
    return xp.where(ends[0] > 0, ends, xp.asarray([1.0, 1e-3], dtype=ends.dtype))
