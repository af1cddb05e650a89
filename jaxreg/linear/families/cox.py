"""Cox's partial likelihood, with Breslow's rule for ties.

In the order of decreasing time, every risk set is a prefix of the rows, so all sums over risk sets
are running sums. The events at one time are pooled on its last row, whose prefix has all the ties.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxreg.linear.families.base import Curvature, Family, divergence, total
from jaxreg.linear.scaling import Array, reciprocal


def _sums_from(values: Array) -> Array:
    """The sum of each entry and those after it."""
    return values[..., ::-1].cumsum(-1)[..., ::-1]


def _sums_after(values: Array) -> Array:
    xp = values.__array_namespace__()
    return xp.concatenate([_sums_from(values[..., 1:]), xp.zeros_like(values[..., :1])], axis=-1)


@dataclasses.dataclass
class _CoxCurvature(Curvature):
    family: "Cox"
    risks: Array
    inverse_sums: Array

    is_coupled = couples_rows = True

    def _means(self, change: Array) -> Array:
        """Over each risk set."""
        return (self.family.in_order(change) * self.risks).cumsum(-1) * self.inverse_sums

    def times(self, change: Array) -> Array:
        pulls = _sums_from(self._means(change) * (self.family.deaths * self.inverse_sums))
        return self.diagonal * change - self.family.in_rows(self.risks * pulls)

    def coupling(self, columns: Array, responses: Array, part: slice) -> Array:
        deaths = self.family.deaths
        return self._means(columns)[:, deaths > 0] * (deaths[deaths > 0] ** 0.5)


class Cox(Family):
    """The two rows of `y` are the times and the events."""

    has_intercept = has_plain_curvature = False

    def __init__(self, y: Array, weights: Array) -> None:
        super().__init__(y, weights)
        xp, times = self.xp, y[0]
        self._order = xp.argsort(-times)
        self._places = xp.argsort(self._order)
        self._events, self._sorted_weights = (weights * y[1])[None], weights[self._order]
        keys, events = -times[self._order], self._events[0, self._order]
        self._is_empty = self._sorted_weights.cumsum() == 0
        self._last = last = xp.searchsorted(keys, keys, side="right") - 1
        length: dict[str, Any] = {"minlength" if xp.__name__ == "numpy" else "length": len(keys)}
        self.deaths = xp.bincount(last, events, **length).astype(weights.dtype)

    @property
    def num_responses(self) -> int:
        return 1

    @staticmethod
    def mean(link: Array) -> Array:
        return link.__array_namespace__().exp(link)

    def in_order(self, values: Array) -> Array:
        return values.take(self._order, -1)

    def in_rows(self, values: Array) -> Array:
        return values.take(self._places, -1)

    def _shifted(self, eta: Array) -> Array:
        """In the order of time, and moved into the range of `exp` without changing the loss."""
        xp, eta = self.xp, self.in_order(eta)
        weighted = xp.where(self._sorted_weights > 0, eta, eta.min(-1, keepdims=True))
        top, decisive = (
            weighted.max(-1, keepdims=True),
            -1.2 * float(np.log(xp.finfo(eta.dtype).eps)),
        )
        if xp is np and np.ptp(eta, axis=-1).max() < 2.5 * decisive:
            return eta - top
        # Once a risk outweighs all before it beyond rounding, it does not matter by how much.
        if xp is np:
            peaks: Array = np.maximum.accumulate(weighted, -1)
        else:
            top, weighted = jax.lax.stop_gradient((top, weighted))
            peaks = jax.lax.cummax(weighted, eta.ndim - 1)
        peaks = peaks.take(self._last, -1)
        spare = xp.maximum(xp.diff(peaks, axis=-1, append=top) - decisive, 0)
        return xp.minimum(eta - top + _sums_from(spare), decisive)

    def _risks(self, eta: Array) -> tuple[Array, Array]:
        """Each row's risk and each risk set's sum, in the order of time."""
        risks = self._sorted_weights * self.xp.exp(self._shifted(eta))
        sums = self.xp.maximum(risks.cumsum(-1), float(self.xp.finfo(eta.dtype).tiny) ** 0.9)
        return risks, sums + self._is_empty

    def _expected(self, risks: Array, sums: Array) -> Array:
        return self.in_rows(risks * _sums_from(self.deaths / sums))

    def loss(self, eta: Array) -> Array:
        ratios = self._risks(eta)[1] * reciprocal(self.deaths) + (self.deaths == 0)
        return total(self.deaths * self.xp.log(ratios)) - total(
            self.in_order(self._events) * self._shifted(eta)
        )

    def residual(self, eta: Array) -> Array:
        return self._events - self._expected(*self._risks(eta))

    def curvature(self, eta: Array) -> Curvature:
        risks, sums = self._risks(eta)
        return _CoxCurvature(self._expected(risks, sums), self, risks, 1 / sums)

    def mismatch(self, eta: Array, residual: Array, dual: Array) -> Array:
        # The conjugate is a sum of entropies: of each row's expected events, and of the events
        # that each risk set is expected to have had before its time, without and with its own.
        risks, sums = self._risks(eta)
        before = sums * _sums_after(self.deaths / sums)
        change = _sums_after(self.in_order(dual - residual)) * (self.deaths > 0)
        by_time = divergence(before, change) - divergence(before + self.deaths, change)
        return total(divergence(self._expected(risks, sums), residual - dual) + by_time)
