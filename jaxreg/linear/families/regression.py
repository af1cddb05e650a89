"""Losses for numbers: squared, Huber's and Poisson's."""

import dataclasses

from jaxreg.linear.families.base import (
    Curvature,
    Family,
    capped_exp,
    cost_of_excess,
    divergence,
    total,
)
from jaxreg.linear.scaling import Array, reciprocal


class Gaussian(Family):
    is_location = True
    is_quadratic = True

    def loss(self, eta: Array) -> Array:
        return total(self.weights * (self.y - eta) ** 2) / 2

    def residual(self, eta: Array) -> Array:
        return self.weights * (self.y - eta)

    def curvature(self, eta: Array) -> Curvature:
        return Curvature(self.xp.broadcast_to(self.weights, self.y.shape))

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        return total((dual - residual) ** 2 * reciprocal(self.weights)) / 2


def weighted_median(values: Array, weights: Array) -> Array:
    """With integer weights, the median of the repeated values."""
    xp = weights.__array_namespace__()
    order = xp.argsort(values)
    shares = xp.cumsum(weights[order]) / weights.sum()
    margin = 16 * xp.finfo(shares.dtype).eps
    middle = xp.stack([(shares < 0.5 - margin).sum(), (shares <= 0.5 + margin).sum()])
    return values[order[middle]].mean()


@dataclasses.dataclass
class Huber(Family):
    delta: Array = 1.0
    # Outliers have no curvature. This share of a bound on it keeps Newton steps in proportion.
    caution: float = 1e-4

    is_location = True

    @staticmethod
    def default_delta(y: Array, weights: Array) -> Array:
        """1.345 robust standard deviations of y, the usual choice for 95% Gaussian efficiency."""
        xp = weights.__array_namespace__()
        distance = abs(y - weighted_median(y, weights))
        spread = weighted_median(distance, weights) / 0.6745
        # If most values are equal, the median distance is 0, and the mean one stands in.
        spread = xp.where(spread > 0, spread, 1.2533 * (distance * weights).sum() / weights.sum())
        return 1.345 * spread + (spread == 0)

    def _clip(self, values: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(values, -self.delta), self.delta)

    def _inlier_share(self, eta: Array) -> Array:
        return self.delta / self.xp.maximum(abs(self.y - eta), self.delta)

    def loss(self, eta: Array) -> Array:
        error = self.y - eta
        clipped = self._clip(error)
        return total(self.weights * clipped * (error - clipped / 2))

    def residual(self, eta: Array) -> Array:
        return self.weights * self._clip(self.y - eta)

    def curvature(self, eta: Array) -> Curvature:
        share = self._inlier_share(eta)
        return Curvature(self.weights * self.xp.where(share < 1, self.caution * share, share))

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        error, raw = self.y - eta, dual * reciprocal(self.weights)
        clipped, pull = self._clip(error), self._clip(raw)
        terms = (pull - clipped) ** 2 / 2 + (clipped - pull) * (error - clipped)
        excess = self.xp.maximum(abs(raw - pull) - 2 * self.xp.finfo(raw.dtype).eps * self.delta, 0)
        return total(self.weights * (terms + cost_of_excess(excess) * self.delta))

    def first_intercepts(self, offset: Array) -> Array:
        return weighted_median(self.y[0], self.weights)[None]

    def intercept_step(self, eta: Array) -> Array:
        return self.residual(eta).sum(-1) / (self.weights * self._inlier_share(eta)).sum(-1)


class Poisson(Family):
    @staticmethod
    def mean(link: Array) -> Array:
        return link.__array_namespace__().exp(link)

    def loss(self, eta: Array) -> Array:
        xp, is_zero = self.xp, self.y == 0
        error = xp.minimum(eta - xp.log(self.y + is_zero), 60)
        terms = xp.where(is_zero, capped_exp(eta), self.y * (xp.expm1(error) - error))
        return total(self.weights * terms)

    def residual(self, eta: Array) -> Array:
        return self.weights * (self.y - capped_exp(eta))

    def curvature(self, eta: Array) -> Curvature:
        return Curvature(self.weights * capped_exp(eta))

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        return total(divergence(self.weights * self.y - residual, residual - dual))

    def first_intercepts(self, offset: Array) -> Array:
        xp = self.xp
        peak = xp.where(self.weights > 0, offset, -xp.inf).max(-1)
        exposure = (self.weights * capped_exp(offset - peak[:, None])).sum(-1)
        return xp.log((self.weights * self.y).sum(-1) / exposure) - peak
