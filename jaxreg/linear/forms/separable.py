"""Penalties that are sums over the variables: the elastic net within bounds, MCP and SCAD."""

import dataclasses
from typing import Self

import numpy as np

from jaxreg.linear.certificate import duality_gap
from jaxreg.linear.forms.base import Form, clip, without_strays
from jaxreg.linear.scaling import Array


@dataclasses.dataclass
class Separable(Form):
    """λ·(l1·|b| + l2·b² / 2) for low ≤ b ≤ high. Without bounds, both are None."""

    l1: Array
    l2: Array
    low: Array = None
    high: Array = None

    @property
    def is_unpenalised(self) -> Array:
        return (self.l1 == 0) & (self.l2 == 0)

    @property
    def is_free(self) -> Array:
        if self.low is None:
            return self.is_unpenalised
        return self.is_unpenalised & (self.low == -np.inf) & (self.high == np.inf)

    @property
    def limits(self) -> Array:
        return self.l1 if self.low is None else self.l1 * (self.low <= 0) * (self.high >= 0)

    def bounds(self) -> tuple[Array, Array] | None:
        return None if self.low is None else (self.low, self.high)

    def restrict(self, variables: np.ndarray) -> Self:
        parts = {name: part[variables] for name, part in vars(self).items() if np.ndim(part)}
        return dataclasses.replace(self, **parts)

    def correction(self, coef: Array, move: Array, step: Array, lam: Array) -> Array:
        xp, point = coef.__array_namespace__(), coef + move
        threshold, shrinkage = step * lam * self.l1, step * lam * self.l2
        moved = (move - xp.sign(point) * threshold - shrinkage * coef) / (1 + shrinkage)
        moved = xp.where(abs(point) < threshold, -coef, moved)
        if self.low is None:
            return moved
        floor, ceiling = self.low - coef, self.high - coef
        return xp.where(moved < floor, floor, xp.where(moved > ceiling, ceiling, moved))

    def value(self, coef: Array, lam: Array) -> Array:
        return (
            lam[..., 0] * (abs(coef) @ self.l1 + coef**2 @ self.l2 / 2)
            if self.is_convex
            else np.nan
        )

    def pressure(self, correlation: Array) -> Array:
        if self.low is None:
            return correlation
        return correlation * (
            (correlation > 0) & (self.high > 0) | (correlation < 0) & (self.low < 0)
        )

    def _unblocked(self, coef: Array, correlation: Array, lam: Array) -> Array:
        """The correlation without the part that a bound holds back."""
        if self.low is None:
            return correlation
        xp, ridge, l1 = coef.__array_namespace__(), lam * self.l2 * coef, lam * self.l1
        margin = 16 * xp.finfo(coef.dtype).eps * abs(coef)
        ceiling = xp.where(coef + margin >= self.high, ridge + l1 * xp.sign(coef), xp.inf)
        floor = xp.where(coef - margin <= self.low, ridge + l1 * xp.sign(coef), -xp.inf)
        return clip(correlation, floor, ceiling)

    def gap(
        self, coef: Array, correlation: Array, deviance: Array, lam: Array, noise: Array
    ) -> Array:
        correlation, charge = without_strays(
            coef, self._unblocked(coef, correlation, lam), self.is_unpenalised | (lam == 0), noise
        )
        l1, l2 = lam * self.l1, lam * self.l2
        return charge + duality_gap(coef, correlation, deviance, l1, l2, noise, is_quadratic=False)


@dataclasses.dataclass(kw_only=True)
class Folded(Separable):
    """An L1 whose slope falls to 0 as |b|·unit goes from knee·λ to gamma·λ."""

    unit: Array
    knee: float
    gamma: Array

    has_dual = False

    @property
    def is_convex(self) -> bool:
        return False

    def relief(self, coef: Array, lam: Array) -> Array:
        fall = clip((abs(coef) * self.unit - self.knee * lam) / (self.gamma - self.knee), 0, lam)
        return self.l1 * fall * coef.__array_namespace__().sign(coef)

    def gap(
        self, coef: Array, correlation: Array, deviance: Array, lam: Array, noise: Array
    ) -> Array:
        xp, limit = coef.__array_namespace__(), lam * self.l1
        net = correlation + self.relief(coef, lam)
        held = xp.where(coef == 0, clip(net, -limit, limit), limit * xp.sign(coef))
        return abs(net - held).max(-1, initial=0)
