"""What the solvers need from a penalty."""

import abc
import dataclasses
from typing import Any, ClassVar

import numpy as np

from jaxreg.linear.scaling import Array

# The correlation of an unpenalised variable cannot be scaled away. Up to this size, it is charged
# to the gap as if the variable could still be wrong by 1 plus its own size.
_STRAY = 1e-6


@dataclasses.dataclass
class Form(abc.ABC):
    """A penalty on normalised variables, relative to a null objective of 1/2.

    The variables are the rows of `coef` and then the intercepts, flattened. Arguments have one
    row per λ, and `lam` is a column. A `correlation` is the negative gradient of the loss.
    """

    # Whether `gap` is a duality gap, and not a measure of stationarity.
    has_dual: ClassVar[bool] = True

    @property
    def is_convex(self) -> bool:
        return True

    @property
    @abc.abstractmethod
    def is_free(self) -> Array:
        """The variables that the penalty does not touch."""

    @property
    def is_unpenalised(self) -> Array:
        """Those, and the variables that it only bounds."""
        return self.is_free

    @property
    @abc.abstractmethod
    def limits(self) -> Array:
        """A variable stays at zero while its `pressure` is at most λ times this, if positive."""

    @abc.abstractmethod
    def restrict(self, variables: np.ndarray) -> "Form":
        """The penalty of these variables while the others are zero."""

    @abc.abstractmethod
    def correction(self, coef: Array, move: Array, step: Array, lam: Array) -> Array:
        """prox(coef + move) − coef, computed so that a small one keeps its digits.

        `step` is a multiple of the reciprocal of a `metric`.
        """

    @abc.abstractmethod
    def gap(
        self, coef: Array, correlation: Array, deviance: Array, lam: Array, noise: Array
    ) -> Array:
        """The penalty's share of the duality gap, with the cost of scaling the dual point.

        `deviance` is twice the loss, and `noise` the rounding error of `correlation`.
        """

    def value(self, coef: Array, lam: Array) -> Array:
        """The penalty of each row, where that is cheap. NaN turns off the checks that use it."""
        return np.nan

    def metric(self, diagonal: Array) -> Array:
        """Curvatures near these, whose reciprocals the prox accepts as steps."""
        return diagonal

    def safe_step(self) -> Array:
        """Steps at which every minimiser is a fixed point, for a loss of curvature about 1."""
        return 1 / self.metric(1 + 0 * self.limits)

    def rounding(self, coef: Array, correlation: Array) -> Array:
        """The sizes whose last digits `correction` loses, at a step of about 1."""
        return correlation * (coef != 0)

    def relief(self, coef: Array, lam: Array) -> Array:
        """The negative gradient of a concave part, which `correction` leaves out."""
        return 0.0

    def pressure(self, correlation: Array) -> Array:
        return correlation

    def violations(self, correlation: Array, lam: Array) -> Array:
        """Which variables could not stay at zero at one of these λ."""
        return (abs(self.pressure(correlation)) > lam * self.limits).any(0)

    def companions(self, is_chosen: Array) -> Array:
        """These variables, and those that enter the model together with them."""
        return is_chosen

    def bounds(self) -> tuple[Array, Array] | None:
        return None


def without_strays(
    coef: Array, correlation: Array, is_unpenalised: Array, noise: Array
) -> tuple[Array, Array]:
    """The correlation without what is left on unpenalised variables, and the charge for that."""
    xp = coef.__array_namespace__()
    stray = xp.where(is_unpenalised & (abs(correlation) <= _STRAY + noise), correlation, 0)
    return correlation - stray, 2 * (xp.maximum(abs(stray) - noise, 0) * (1 + abs(coef))).sum(-1)


def clip(values: Array, low: Any, high: Any) -> Array:
    # NumPy's own `clip` spends microseconds on its arguments.
    xp = values.__array_namespace__()
    return xp.minimum(xp.maximum(values, low), high)
