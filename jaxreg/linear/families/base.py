"""What the solvers need from a loss."""

import abc
import dataclasses
from typing import Any, ClassVar

import numpy as np

from jaxreg.linear.scaling import Array

# How far from the optimum a linear predictor is taken to be, at most, once the gap is small.
_FURTHEST_PREDICTOR = 30


def total(values: Array) -> Array:
    """The sum over responses and rows."""
    return values.sum((-2, -1))


def capped_exp(x: Array) -> Array:
    """exp that stays finite in sums and products, so that a wild trial step is merely rejected."""
    xp = x.__array_namespace__()
    return xp.exp(xp.minimum(x, 0.7 * float(np.log(xp.finfo(x.dtype).max))))


def divergence(base: Array, change: Array) -> Array:
    """a·log(a / base) − a + base for a = base + change, plus the most that a < 0 could cost."""
    xp = base.__array_namespace__()
    info = xp.finfo(base.dtype)
    base = xp.maximum(base, float(info.tiny) ** 0.7)
    allowed = xp.maximum(change, -base)
    ratio = xp.maximum(allowed / base, float(info.eps) - 1)
    return (base + allowed) * xp.log1p(ratio) - allowed + cost_of_excess(allowed - change)


def cost_of_excess(excess: Array) -> Array:
    """What moving a dual point this far, back into its domain, can add to the gap."""
    return _FURTHEST_PREDICTOR * excess


@dataclasses.dataclass
class Curvature:
    """The loss's Hessian in the linear predictor, at one point: a diagonal, less CᵀC."""

    diagonal: Array

    is_coupled: ClassVar[bool] = False
    # Whether C mixes the rows of the data, and not only the responses of each.
    couples_rows: ClassVar[bool] = False

    def times(self, change: Array) -> Array:
        return self.diagonal * change

    def coupling(self, columns: Array, responses: Array, part: slice) -> Array:
        """C times each row of `columns`, which holds this `part` of a column in its response."""
        raise NotImplementedError


@dataclasses.dataclass
class Family(abc.ABC):
    """A loss on given data. Linear predictors `eta` have the axes (..., response, row).

    Attributes:
        y: the targets, with a row per response.
        weights: one per row of the data. The loss is proportional to them.
    """

    y: Array
    weights: Array

    # Shifting y and the predictor together changes nothing, and scaling both scales the loss.
    is_location: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False
    # Whether the Hessian in the predictors is diagonal.
    has_plain_curvature: ClassVar[bool] = True
    has_intercept: ClassVar[bool] = True
    has_classes: ClassVar[bool] = False

    @property
    def xp(self) -> Any:
        return self.weights.__array_namespace__()

    @property
    def num_responses(self) -> int:
        return len(self.y)

    @staticmethod
    def mean(link: Array) -> Array:
        """The inverse link, with any responses on the last axis."""
        return link

    @abc.abstractmethod
    def loss(self, eta: Array) -> Array:
        """Half the weighted deviance, whose infimum is 0."""

    @abc.abstractmethod
    def residual(self, eta: Array) -> Array:
        """The negative gradient of the loss."""

    @abc.abstractmethod
    def curvature(self, eta: Array) -> Curvature:
        """The Hessian, or a stand-in for it that is cheap and positive semi-definite."""

    @abc.abstractmethod
    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        """The loss's share of the duality gap at `dual`, which is 0 if that is `residual`."""

    def first_intercepts(self, offset: Array) -> Array:
        """A guess at the intercepts of the model without columns."""
        return self.xp.zeros(self.num_responses, self.weights.dtype)

    def intercept_step(self, eta: Array) -> Array:
        """A safe step towards those intercepts."""
        slope, bend = self.residual(eta).sum(-1), self.curvature(eta).diagonal.sum(-1)
        return slope / self.xp.maximum(self.xp.maximum(bend, abs(slope)), 1e-30)

    def cast(self, dtype: Any, factor: Any = 1.0) -> "Family":
        """This loss times `factor`, computed in `dtype`."""
        weights = (self.weights * factor).astype(dtype)
        return dataclasses.replace(self, y=self.y.astype(dtype), weights=weights)
