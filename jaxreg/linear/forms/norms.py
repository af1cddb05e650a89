"""Norms that couple variables: the sparse group lasso and SLOPE, each with an optional ridge."""

import abc
import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import isotonic_regression

from jaxreg import prox
from jaxreg.linear.forms.base import Form, clip, without_strays
from jaxreg.linear.scaling import Array, reciprocal, root


@dataclasses.dataclass
class Norm(Form):
    """λ·(norm(u) + l2·|u|² / 2) for u = unit·b. A variable whose `unit` is 0 is free."""

    unit: Array
    l2: Array

    def __post_init__(self) -> None:
        self._per_unit = reciprocal(self.unit)

    @property
    def is_free(self) -> Array:
        return self.unit == 0

    @abc.abstractmethod
    def _norm(self, u: Array) -> Array: ...

    @abc.abstractmethod
    def _pull(self, u: Array, threshold: Array) -> tuple[Array, Array]:
        """What the prox of threshold·norm subtracts from u, and where it leaves zero."""

    @abc.abstractmethod
    def _dual_norm(self, dual: Array, lam: Array) -> Array:
        """An upper bound on it, which is tight near `lam`, and at least `lam`."""

    def correction(self, coef: Array, move: Array, step: Array, lam: Array) -> Array:
        threshold = step * lam * self.unit**2
        pull, is_zero = self._pull((coef + move) * self.unit, threshold)
        shrinkage = threshold * self.l2
        moved = (move - pull * self._per_unit - shrinkage * coef) / (1 + shrinkage)
        return coef.__array_namespace__().where(is_zero & (threshold > 0), -coef, moved)

    def value(self, coef: Array, lam: Array) -> Array:
        u = coef * self.unit
        return lam[..., 0] * (self._norm(u) + self.l2 * (u * u).sum(-1) / 2)

    def gap(
        self, coef: Array, correlation: Array, deviance: Array, lam: Array, noise: Array
    ) -> Array:
        xp, u = coef.__array_namespace__(), coef * self.unit
        ridge = lam * self.l2 * u
        is_loose = (self.limits == 0) | (lam == 0)
        net, charge = without_strays(coef, correlation - ridge * self.unit, is_loose, noise)
        dual = xp.where(is_loose, 0, net * self._per_unit)
        quiet = xp.maximum(abs(dual) - noise * self._per_unit, 0)
        scale = (lam + (lam == 0)) / (self._dual_norm(quiet, lam) + (lam == 0))
        scale = scale[..., 0] * ~(is_loose & (net != 0)).any(-1)
        slack = lam[..., 0] * self._norm(u) - scale * (dual * u).sum(-1)
        return charge + (1 - scale) * (deviance + (ridge * u).sum(-1)) + 2 * xp.maximum(slack, 0)


@dataclasses.dataclass
class Groups(Norm):
    """Σ weights[g]·‖u_g‖ + l1·Σ|u|, where `ids` holds every g at least once."""

    ids: np.ndarray
    weights: Array
    # None for the plain group lasso, which then skips the soft threshold.
    l1: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._slopes = self.weights if self.l1 is None else self.weights + self.l1
        self._entry_weights = self._spread(self.weights)
        self._limits = ((self._spread(self._slopes) > 0) & (self.unit > 0)).astype(self.unit.dtype)

    @functools.cached_property
    def _segments(self) -> tuple[np.ndarray | None, np.ndarray]:
        order = None if np.all(self.ids[1:] >= self.ids[:-1]) else np.argsort(self.ids)
        sizes = np.bincount(self.ids)
        return order, np.cumsum(sizes) - sizes

    def _sums(self, values: Array) -> Array:
        if isinstance(values, jax.Array):
            zeros = jnp.zeros((*values.shape[:-1], len(self.weights)), values.dtype)
            return zeros.at[..., self.ids].add(values)
        order, starts = self._segments
        return np.add.reduceat(values if order is None else values.take(order, -1), starts, -1)

    def _spread(self, values: Array) -> Array:
        return values.take(self.ids, -1)

    def _soft(self, u: Array, threshold: Array) -> Array:
        return u if self.l1 is None else u - clip(u, -threshold * self.l1, threshold * self.l1)

    @property
    def limits(self) -> Array:
        return self._limits

    def restrict(self, variables: np.ndarray) -> Self:
        kept, ids = np.unique(self.ids[variables], return_inverse=True)
        return type(self)(self.unit[variables], self.l2, ids, self.weights[kept], self.l1)

    def companions(self, is_chosen: Array) -> Array:
        return self._spread(self._sums(is_chosen * self.limits)) * self.limits + is_chosen > 0

    def metric(self, diagonal: Array) -> Array:
        sizes = self._sums((self.unit > 0).astype(diagonal.dtype))
        pooled = self._spread(self._sums(diagonal * self._per_unit**2) * reciprocal(sizes))
        return diagonal.__array_namespace__().where(self.is_free, diagonal, pooled * self.unit**2)

    def _norm(self, u: Array) -> Array:
        grouped = (root(self._sums(u * u)) * self.weights).sum(-1)
        return grouped if self.l1 is None else grouped + self.l1 * abs(u).sum(-1)

    def _pull(self, u: Array, threshold: Array) -> tuple[Array, Array]:
        xp, rest = u.__array_namespace__(), self._soft(u, threshold)
        norms, radius = self._spread(root(self._sums(rest * rest))), threshold * self._entry_weights
        is_inside = norms <= radius
        pull = rest * (radius / xp.where(is_inside, 1, norms))
        if self.l1 is None:
            return pull, is_inside & (radius > 0)
        pull += clip(u, -threshold * self.l1, threshold * self.l1)
        return pull, is_inside & (radius > 0) | (abs(u) < threshold * self.l1)

    def _overshoot(self, dual: Array, lam: Array) -> Array:
        """Per group, at least how far above `lam` it enters the model."""
        excess = root(self._sums(self._soft(dual, lam) ** 2)) - lam * self.weights
        return excess * reciprocal(self._slopes)

    def _dual_norm(self, dual: Array, lam: Array) -> Array:
        return lam + self._overshoot(dual, lam).max(-1, keepdims=True, initial=0)

    def violations(self, correlation: Array, lam: Array) -> Array:
        return self._spread((self._overshoot(correlation * self._per_unit, lam) > 0).any(0))

    def pressure(self, correlation: Array) -> Array:
        """The λ at which each group enters, by Newton's method from below."""
        dual = abs(correlation) * self._per_unit
        level = self._overshoot(dual, 0.0)
        if self.l1 is not None:
            level = 0 * level
            for _ in range(12):
                rest = self._soft(dual, self._spread(level))
                norms = root(self._sums(rest * rest))
                slopes = self.weights + self.l1 * self._sums(rest) * reciprocal(norms)
                level += (norms - level * self.weights) * reciprocal(slopes)
        return self._spread(level) * self.limits


@dataclasses.dataclass
class Sorted(Norm):
    """Σ weights[i]·(the i-th largest |u|)."""

    weights: Array

    @property
    def limits(self) -> Array:
        return ((self.unit > 0) & (self.weights.max(initial=0) > 0)).astype(self.unit.dtype)

    def restrict(self, variables: np.ndarray) -> Self:
        return type(self)(self.unit[variables], self.l2, self.weights[: len(variables)])

    def metric(self, diagonal: Array) -> Array:
        return uniform_metric(diagonal, self.unit)

    def _norm(self, u: Array) -> Array:
        return -(u.__array_namespace__().sort(-abs(u)) * self.weights).sum(-1)

    def _pull(self, u: Array, threshold: Array) -> tuple[Array, Array]:
        thresholds = threshold.max(-1, keepdims=True) * self.weights
        if isinstance(u, jax.Array):
            shrunk = jnp.vectorize(prox.sorted_l1, signature="(n),(n)->(n)")(u, thresholds)
            return u - shrunk, shrunk == 0
        shrunk, sizes = np.empty_like(u), np.abs(u)
        for row, order in enumerate(np.argsort(-sizes)):
            fit = isotonic_regression(sizes[row, order] - thresholds[row], increasing=False)
            shrunk[row, order] = fit.x
        return u - np.copysign(shrunk, u) * (shrunk > 0), shrunk <= 0

    def _ratios(self, sizes: Array) -> Array:
        return sizes.cumsum(-1) * reciprocal(self.weights.cumsum())

    def _dual_norm(self, dual: Array, lam: Array) -> Array:
        xp = dual.__array_namespace__()
        return xp.maximum(self._ratios(-xp.sort(-abs(dual))).max(-1, keepdims=True, initial=0), lam)

    def violations(self, correlation: Array, lam: Array) -> Array:
        sizes = np.abs(correlation) * self._per_unit
        ranked = -np.sort(-sizes)
        smallest = np.where(self._ratios(ranked) > lam, ranked, np.inf).min(-1, keepdims=True)
        return (sizes >= smallest).any(0)

    def pressure(self, correlation: Array) -> Array:
        """The λ at which each variable enters, if the correlations stayed as they are."""
        xp, sizes = correlation.__array_namespace__(), abs(correlation) * self._per_unit
        order = xp.argsort(-sizes)
        levels = xp.maximum.accumulate(self._ratios(sizes[order])[::-1])[::-1]
        return levels[xp.argsort(order)] * self.limits


def uniform_metric(diagonal: Array, unit: Array) -> Array:
    """The metric for a prox that takes one step size for all of unit·b."""
    xp, is_free = diagonal.__array_namespace__(), unit == 0
    pooled = (diagonal * reciprocal(unit) ** 2).sum(-1, keepdims=True) * reciprocal(
        (~is_free).sum().astype(diagonal.dtype)
    )
    return xp.where(is_free, diagonal, pooled * unit**2)
