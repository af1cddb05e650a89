"""Duality gaps of the normalised problem, over its null objective, on NumPy or JAX arrays."""

from jaxreg.linear.scaling import Array, reciprocal


def duality_gap(
    coef: Array,
    correlation: Array,
    residual: Array,
    l1: Array,
    l2: Array,
    noise: Array,
    is_quadratic: bool = True,
) -> Array:
    """A bound on the objective's excess, for each row of `coef`.

    Both bounds below are sums of non-negative terms, so nothing cancels as in primal − dual.
    A column may be left out if its coefficient is 0 and its correlation is at most its `l1`.

    Args:
        coef: coefficients, one row per λ.
        correlation: Aᵀ(y − A·coef).
        residual: |y − A·coef|².
        l1: the factors of |b|, times λ.
        l2: the factors of b² / 2, times λ.
        noise: the rounding error of `correlation`. A dual constraint that is broken by less counts
            as met, which the caller must allow for. Unpenalised columns need this.
        is_quadratic: if not, `residual` is the deviance of another convex loss, whose own share of
            the gap the caller adds. Convexity bounds the cost of scaling its dual point.
    """
    xp = coef.__array_namespace__()

    def l1_slack(dual: Array) -> Array:
        return (l1 * abs(coef) - xp.minimum(xp.maximum(dual, -l1), l1) * coef).sum(-1)

    # The dual point is the residual, with the ridge as further rows, scaled until it is feasible.
    ridge_pull = l2 * coef
    net = correlation - ridge_pull
    limit = l1 + noise
    scale = (limit / xp.maximum(abs(net), limit)).min(-1, initial=1)
    squares = residual + (ridge_pull * coef).sum(-1)
    scaled = (1 - scale) ** (1 + is_quadratic) * squares + 2 * l1_slack(scale[..., None] * net)

    # The dual point is the residual itself. The ridge absorbs violations, at second order.
    excess = xp.maximum(abs(correlation) - l1, 0)
    absorbed = (ridge_pull - xp.sign(correlation) * excess) ** 2 * reciprocal(l2)
    is_feasible = ((l2 > 0) | (excess <= noise)).all(-1)
    unscaled = xp.where(is_feasible, absorbed.sum(-1) + 2 * l1_slack(correlation), xp.inf)
    return xp.minimum(scaled, unscaled)


def after_rounding(gap: Array, distance: Array) -> Array:
    """The gap once the fitted values have moved by at most `distance`, at the same dual point."""
    return (gap**0.5 + distance) ** 2
