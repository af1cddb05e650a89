"""Proximal Newton steps for a block of λ on one working set and one Hessian.

The step δ of a row solves its subproblem, so `residual − scale·W·Zδ` has the correlations that the
penalty asks for. As a dual point, that leaves a gap of second order in the error of the model.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.linear.families import Curvature, Family
from jaxreg.linear.forms import Form
from jaxreg.linear.newton.pivots import Pivots
from jaxreg.linear.newton.quadratic import InnerSolver, Quadratic, Subproblem
from jaxreg.linear.newton.slabs import Slab


class Iterates(NamedTuple):
    """One row per λ. `mismatch` is the loss's share of the gap between `eta` and `dual`."""

    coef: np.ndarray
    eta: np.ndarray
    dual: np.ndarray
    mismatch: np.ndarray
    deviance: np.ndarray


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(1).astype(float)


class Descent:
    """`form` is that of the penalised variables, and `inner` is None if there are none."""

    def __init__(
        self,
        family: Family,
        form: Form,
        slab: Slab,
        curvature: Curvature,
        model: Quadratic,
        inner: InnerSolver | None,
    ) -> None:
        self.family, self.form, self.slab = family, form, slab
        self.curvature, self.model, self.inner = curvature, model, inner
        diagonal = curvature.diagonal
        self._flatness = 1 / (diagonal + 1e-4 * diagonal.mean() + 1e-30)
        self.num_steps, self.shortest = 0, 1.0
        # Of the last step: the model's curvature along it, and its change to the predictors.
        self.decrement, self.change = np.empty(0), np.empty(0)

    def _search(
        self, eta: np.ndarray, residual: np.ndarray, deviance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lengths to go along `change`, with the predictors and residuals there.

        Slopes keep their digits near the optimum, where differences of losses do not. Up to the
        minimum along the step, the objective falls for sure. A small step may pass it by half.
        """
        change, decrement = self.change, self.decrement
        allowed = np.where(decrement < 0.2 * deviance, 1.5, 1) * decrement
        allowed += 30 * np.finfo(change.dtype).eps * np.sqrt(np.abs(decrement)) + 1e-300
        lengths, new_eta = np.ones(len(change)), eta + change
        new_residual, slope = self.family.residual(new_eta), _dots(residual, change)
        rise = slope - _dots(new_residual, change)
        for _ in range(50):
            if not len(rows := np.flatnonzero(~(rise <= allowed))):
                break
            lengths[rows] *= np.clip(np.nan_to_num(0.9 * decrement[rows] / rise[rows]), 0.1, 0.9)
            new_eta[rows] = eta[rows] + lengths[rows, None, None] * change[rows]
            new_residual[rows] = self.family.residual(new_eta[rows])
            rise[rows] = slope[rows] - _dots(new_residual[rows], change[rows])
        return lengths, new_eta, new_residual

    def run(
        self, start: np.ndarray, eta: np.ndarray, lambdas: np.ndarray, goal: float, max_steps: int
    ) -> Iterates:
        """Steps from one point, until each row meets `goal` on the working set or stalls."""
        family, model, count = self.family, self.model, len(lambdas)
        residual, deviance = family.residual(eta), 2 * float(family.loss(eta)[0])
        correlation = self.slab.correlate(residual).repeat(count, 0)
        eta, residual = (np.broadcast_to(x, (count, *x.shape[1:])) for x in (eta, residual))
        coef, lam, scale = np.tile(start, (count, 1)), lambdas[:, None], np.ones((count, 1))
        etas, duals = np.empty((2, *eta.shape), eta.dtype)
        result = Iterates(coef.copy(), etas, duals, np.zeros(count), np.zeros(count))
        first = Iterates(start, eta[0], residual[0], np.zeros(1), np.array(deviance))
        rows, error = np.arange(count), np.full(count, np.inf)
        inner_goal = np.full(count, goal / 2 if family.is_quadratic or max_steps == 1 else 1e-3)

        for self.num_steps in range(1, max_steps + 1):
            if isinstance(self.inner, Pivots) and self.inner.ridge_lam:
                # The scale multiplies that solver's one ridge too, which must stay near each row's.
                scale = np.clip(scale, *(bound * lam / self.inner.ridge_lam for bound in (0.7, 2)))
            reduced = model.reduce(correlation)
            penalised = coef[:, coef.shape[1] - reduced.shape[1] :]
            steps, inner_gap = reduced, np.zeros(len(rows))
            if self.inner:
                deviances = np.full(len(rows), deviance)
                task = Subproblem(penalised, reduced, scale, lam, deviances, inner_goal)
                steps, inner_gap = self.inner.solve(task)
            steps = model.complete(steps, correlation / scale)
            self.change = self.slab.predict(steps)
            dual = self.curvature.times(self.change)
            dual *= scale[:, :, None].astype(dual.dtype)
            self.decrement = _dots(dual, self.change)
            np.subtract(residual, dual, out=dual)
            lengths, eta, residual = self._search(eta, residual, deviance)
            coef += lengths[:, None] * steps
            self.shortest = min(self.shortest, lengths.min())

            # A cheap stand-in for the mismatch decides when it is worth computing.
            miss = dual - residual
            previous, error = error, _dots(miss * self._flatness, miss) / scale[:, 0]
            if self.form.has_dual:
                inner_goal = np.where(error < 100 * goal, goal / 2, np.sqrt(error) / 100 + goal)
                error += np.where(lengths < 1, np.inf, inner_gap)
                is_near = error <= goal
            else:
                dual, correlation = residual, self.slab.correlate(residual)
                error = self._stationarity(coef, correlation, reduced.shape[1], lam)
                inner_goal, is_near = np.maximum(error / 20, goal / 2), error <= goal
            is_done = (error > 0.7 * previous) & (self.num_steps > 2)
            is_done |= self.num_steps == max_steps
            mismatch = np.zeros(len(rows))
            if self.form.has_dual and (which := is_near | is_done).any():
                part = slice(None) if which.all() else which
                mismatch[part] = 2 * family.mismatch(eta[part], residual[part], dual[part])
                is_near &= mismatch + inner_gap <= goal
            if (is_done := is_done | is_near).any():
                for whole, values in zip(result[:4], (coef, eta, dual, mismatch), strict=True):
                    whole[rows[is_done]] = values[is_done]
                if is_done.all():
                    break
                kept = ~is_done
                rows, lam, scale, lengths = rows[kept], lam[kept], scale[kept], lengths[kept]
                coef, eta, residual = coef[kept], eta[kept], residual[kept]
                error, inner_goal, correlation = error[kept], inner_goal[kept], correlation[kept]

            if self.form.has_dual:
                correlation = self.slab.correlate(residual)
            # Each row's curvature differs from the block's mostly by a factor.
            if self.num_steps == 1 and not family.is_quadratic:
                sums = family.curvature(eta).diagonal.sum((1, 2)) / self.curvature.diagonal.sum()
                scale = np.clip(np.nan_to_num(sums, nan=1), 0.2, 5).astype(float)[:, None]
            scale = scale / np.maximum(lengths, 0.5)[:, None]
        result.deviance[:] = 2 * family.loss(result.eta)
        return self._no_worse_than(first, result, lambdas[:, None])

    def _no_worse_than(self, first: Iterates, result: Iterates, lam: np.ndarray) -> Iterates:
        """Pull back the rows whose objective rose, as it can if an inner solver failed."""
        free = len(first.coef) - len(self.form.limits)

        def penalty(coef: np.ndarray) -> np.ndarray:
            return 2 * self.form.value(coef[:, free:], lam)

        limit = first.deviance + penalty(first.coef[None])
        limit += 1e3 * np.finfo(result.eta.dtype).eps * (1 + limit)
        for share in [0.3] * 12 + [0]:
            objective = result.deviance + penalty(result.coef)
            if not len(rows := np.flatnonzero((objective > limit) | ~np.isfinite(result.deviance))):
                break
            for whole, origin in ((result.coef, first.coef), (result.eta, first.eta)):
                whole[rows] = origin + share * np.nan_to_num(whole[rows] - origin)
            result.dual[rows], result.mismatch[rows] = self.family.residual(result.eta[rows]), 0
            result.deviance[rows], self.shortest = 2 * self.family.loss(result.eta[rows]), 0.0
        return result

    def _stationarity(
        self, coef: np.ndarray, correlation: np.ndarray, num_penalised: int, lam: np.ndarray
    ) -> np.ndarray:
        free = coef.shape[1] - num_penalised
        error = np.abs(correlation[:, :free]).max(1, initial=0)
        if not num_penalised:
            return error
        return np.maximum(error, self.form.gap(coef[:, free:], correlation[:, free:], 0, lam, 0))
