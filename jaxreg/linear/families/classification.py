"""Losses for classes: logistic and softmax."""

import dataclasses

from jaxreg.linear.families.base import Curvature, Family, capped_exp, divergence, total
from jaxreg.linear.scaling import Array


class Binomial(Family):
    """`y` is 0 or 1. All terms use the chance of the wrong class, which keeps its digits."""

    has_classes = True

    def __init__(self, y: Array, weights: Array) -> None:
        super().__init__(y, weights)
        self._signs = 2 * y - 1
        self._signed_weights = self._signs * weights

    @staticmethod
    def mean(link: Array) -> Array:
        return 1 / (1 + capped_exp(-link))

    def loss(self, eta: Array) -> Array:
        xp, margin = self.xp, self._signs * eta
        return total(self.weights * (xp.log1p(xp.exp(-abs(margin))) - xp.minimum(margin, 0)))

    def residual(self, eta: Array) -> Array:
        return self._signed_weights / (1 + capped_exp(self._signs * eta))

    def curvature(self, eta: Array) -> Curvature:
        odds = self.xp.exp(-abs(eta))
        return Curvature(self.weights * odds / (1 + odds) ** 2)

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        wrong, change = abs(residual), self._signs * (dual - residual)
        return total(divergence(wrong, change) + divergence(self.weights - wrong, -change))

    def first_intercepts(self, offset: Array) -> Array:
        odds = (self.weights * self.y).sum(-1) / (self.weights * (1 - self.y)).sum(-1)
        return self.xp.log(odds) - (self.weights * offset).sum(-1) / self.weights.sum()


def _softmax(eta: Array, axis: int) -> Array:
    odds = eta.__array_namespace__().exp(eta - eta.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


@dataclasses.dataclass
class _SoftmaxCurvature(Curvature):
    chances: Array

    is_coupled = True

    def times(self, change: Array) -> Array:
        return self.diagonal * (change - (self.chances * change).sum(-2, keepdims=True))

    def coupling(self, columns: Array, responses: Array, part: slice) -> Array:
        return columns * ((self.diagonal[:, part] * self.chances[:, part]) ** 0.5)[responses]


class Multinomial(Family):
    """Each row of the data has a `y` that sums to 1 over the classes."""

    has_classes = True
    has_plain_curvature = False

    @staticmethod
    def mean(link: Array) -> Array:
        return _softmax(link, -1)

    def loss(self, eta: Array) -> Array:
        xp, shifted = self.xp, eta - eta.max(-2, keepdims=True)
        surprise = xp.log(xp.exp(shifted).sum(-2, keepdims=True)) - shifted
        return total(self.weights * self.y * (surprise + xp.log(self.y + (self.y == 0))))

    def residual(self, eta: Array) -> Array:
        return self.weights * (self.y - _softmax(eta, -2))

    def curvature(self, eta: Array) -> Curvature:
        chances = _softmax(eta, -2)
        return _SoftmaxCurvature(self.weights * chances, chances)

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        return total(divergence(self.weights * self.y - residual, residual - dual))

    def first_intercepts(self, offset: Array) -> Array:
        mean_offset = (self.weights * offset).sum(-1) / self.weights.sum()
        intercepts = self.xp.log((self.weights * self.y).sum(-1)) - mean_offset
        return intercepts - intercepts.mean()

    def intercept_step(self, eta: Array) -> Array:
        step = super().intercept_step(eta)
        return step - step.mean()
