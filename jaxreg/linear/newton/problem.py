"""A family, a penalty and a design, as a problem that `working_sets` can walk down."""

from typing import NamedTuple

import numpy as np

from jaxreg.linear.blocks import Evaluation, rows_at_once, spread
from jaxreg.linear.factor import basis_among
from jaxreg.linear.families import Family, Huber, Multinomial
from jaxreg.linear.forms import Form, Separable
from jaxreg.linear.forms.norms import Groups
from jaxreg.linear.newton.descent import Descent, Iterates
from jaxreg.linear.newton.gaps import penalty_gap
from jaxreg.linear.newton.iterative import Accelerated, Ridge, Splitting
from jaxreg.linear.newton.layout import Design, Layout
from jaxreg.linear.newton.pivots import Pivots, suits_pivots
from jaxreg.linear.newton.quadratic import Formed, InnerSolver, Quadratic, Stored
from jaxreg.linear.scaling import Factors
from jaxreg.linear.screening import Forecast, Point, next_block
from jaxreg.linear.working_sets import Attempt, Problem

_MAX_STEPS = 10
# The most variables on which to test for an infimum at infinity.
_MAX_PROBED = 1500


class Model(NamedTuple):
    """The normalised loss: `family` of `offset` plus the columns of `design` and a constant."""

    design: Design
    family: Family
    offset: np.ndarray
    # Per variable, whether it may leave zero.
    is_movable: np.ndarray


class NewtonProblem(Problem):
    def __init__(self, model: Model, form: Form, goal: float, dtype: type = np.float64) -> None:
        """Steps aim at a gap of `goal`. In float32 they take half the time, and may fail."""
        self.design, self.form, self.goal, self._dtype = model.design, form, goal, dtype
        self.family = model.family.cast(dtype)
        self._offset: np.ndarray = model.offset.astype(dtype)
        self.is_rough = dtype is np.float32
        self._responses, (n, p) = self.family.num_responses, self.design.shape
        self._is_movable, self._is_screened = model.is_movable, model.is_movable & (form.limits > 0)
        is_free = (form.is_free & model.is_movable).reshape(p + 1, -1)
        self.is_kept = model.is_movable & ~self._is_screened & ~form.is_free
        if n < (is_whole := is_free[:p].all(1)).sum() and n <= 2000:
            basis = basis_among(np.flatnonzero(is_whole), self._gram_of, n - 1)
            is_whole[basis] = False
            is_free[:p][is_whole] = False
        if isinstance(self.family, Multinomial):
            # Adding one vector to every class changes nothing, so one class is held at zero.
            is_free[:, 0] &= ~is_free.all(1)
        self.free = np.flatnonzero(is_free)
        self._layout = Layout(self.design, self.family, dtype)
        self._rough_floor = self.is_rough * n**-0.5
        # How the predictors moved with log λ in the last block, and how long a block may be in it.
        self._drift, self._span = 0 * self._offset, 0.7 if form.is_convex else 0.2
        # ADMM's coupling, carried from block to block. Groups add curvature, so theirs is higher.
        self._rho = 0.7 if isinstance(form, Groups) else 0.2

    def _gram_of(self, index: np.ndarray) -> np.ndarray:
        weights = self.family.weights
        columns = self.design.columns(index) * np.sqrt(weights / weights.sum())
        return columns @ columns.T

    def rows_at_once(self) -> int:
        size = max(len(self._is_movable), 4 * self._offset.size, 4 * self.design.shape[0])
        return rows_at_once(self.design.nbytes, size)

    def _inner_solver(
        self, model: Quadratic, form: Form, signs: np.ndarray, lambdas: np.ndarray, stalls: int
    ) -> InnerSolver:
        if type(form) is Separable and not form.l1.any() and form.bounds() is None:
            return Ridge(
                model, form.l2, lambdas, len(signs) > self.design.shape[0] * self._responses
            )
        if not isinstance(model, Stored) or not form.is_convex:
            return Accelerated(model, form, self._rough_floor)
        if (
            isinstance(model, Formed)
            and isinstance(form, Separable)
            and suits_pivots(form)
            and model.copies == 1
        ):
            damping = 1e-6 if self.is_rough else 1e-13 * 100**stalls * (stalls > 0)
            # Nothing else would hold unpenalised duplicates back from drifting apart.
            damping += 1e-9 * form.is_unpenalised.any()
            return Pivots(model, form, signs, lambdas, damping)
        return Splitting(model, form, self._rough_floor, self._rho)

    def descend(
        self,
        variables: np.ndarray,
        start: np.ndarray,
        signs: np.ndarray,
        lambdas: np.ndarray,
        lead: float,
        stalls: int,
        max_steps: int,
    ) -> tuple[Iterates, Descent]:
        """Steps on `free` and then `variables`, with the Hessian of `lead` further on in log λ."""
        everything, form = np.concatenate([self.free, variables]), self.form.restrict(variables)
        slab = self._layout.slab(everything)
        eta = slab.predict(start[None]) + self._offset
        curvature = self.family.curvature(eta[0] + lead * self._drift)
        model = self._layout.hessian(slab, curvature, everything, len(self.free), form)
        inner = self._inner_solver(model, form, signs, lambdas, stalls) if len(variables) else None
        descent = Descent(self.family, form, slab, curvature, model, inner)
        iterates = descent.run(start, eta, lambdas, self.goal, max_steps)
        if isinstance(inner, Splitting):
            self._rho = inner.rho
        if isinstance(self.family, Huber):
            factor = 30 if descent.shortest < 0.1 else 0.3
            self.family.caution = min(max(self.family.caution * factor, 1e-4), 1.0)
        return iterates, descent

    def attempt(
        self, start: Point, forecast: Forecast, lambdas: np.ndarray, stalls: int
    ) -> Attempt | None:
        form, span = self.form, np.log(lambdas[0] / lambdas)
        longest = 0 if stalls else self._span
        if isinstance(form, Separable) and form.l2.any() and (form.l1.any() or form.bounds()):
            # Pivoting shares one ridge, which must be near each λ's own.
            longest = min(longest, 0.5)
        pending = lambdas[span <= longest]
        # The screening takes a zero for inactive, but one in an active group is not.
        lead = forecast.lead._replace(coef=form.companions(forecast.lead.coef != 0))
        marked = start._replace(coef=start.coef + 1e-300 * form.companions(start.coef != 0))
        count, chosen, signs = next_block(
            marked,
            forecast._replace(lead=lead),
            Factors(form.limits, np.zeros(1)),
            self._is_screened,
            pending,
            4 * len(start.coef) + 1000,
        )
        sign_of = spread(signs, chosen, len(start.coef))
        variables = np.flatnonzero(form.companions(sign_of != 0) & self._is_movable | self.is_kept)
        columns, pending = np.concatenate([self.free, variables]), pending[:count]

        distances = np.log(min(max(start.lam, pending[0]), 2 * pending[0]) / pending)
        iterates, descent = self.descend(
            variables,
            start.coef[columns],
            sign_of[variables],
            pending,
            float(distances[0] + distances[-1]) / 2,
            stalls,
            _MAX_STEPS,
        )
        if count > 1:
            self._drift = (iterates.eta[-1] - iterates.eta[0]) / float(span[count - 1])
            if form.is_convex:
                growth = 1.3 if descent.num_steps <= 3 else 0.7 if descent.num_steps > 5 else 1
                self._span = min(max(self._span * growth, 0.15), 2)
        return Attempt(columns, iterates.coef, self.pack(iterates))

    def pack(self, iterates: Iterates) -> np.ndarray:
        dual = iterates.dual.reshape(len(iterates.dual), -1)
        sizes = np.column_stack([iterates.deviance, iterates.mismatch])
        return np.concatenate([dual, sizes], axis=1, dtype=self._dtype)

    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        eta = self._layout.slab(columns).predict(coef) + self._offset
        residual, deviance = self.family.residual(eta), 2 * self.family.loss(eta)
        return self.pack(Iterates(coef, eta, residual, np.zeros(len(coef)), deviance))

    def newton_stride(self, columns: np.ndarray, coef: np.ndarray, is_flat: np.ndarray) -> float:
        """How far a predictor moves in an unpenalised Newton step on some of the variables."""
        if not 0 < is_flat.sum() <= _MAX_PROBED:
            return 0.0
        eta = self._layout.slab(columns).predict(coef[None]) + self._offset
        slab = self._layout.slab(columns[is_flat])
        model = Formed(slab, self.family.curvature(eta[0]), int(is_flat.sum()), 1)
        step = model.complete(np.empty((1, 0)), slab.correlate(self.family.residual(eta)))
        return self.stride(slab.predict(step))

    def stride(self, change: np.ndarray) -> float:
        """On the way to infinity this is near 1 for every Newton step, however little it gains."""
        if self.family.is_location:
            return 0.0
        return np.abs(change[..., self.family.weights > 0]).max()

    def evaluate(self, states: np.ndarray) -> Evaluation:
        """The `residual` has two columns: the deviance and the mismatch."""
        count, (n, p) = self._responses, self.design.shape
        duals = states[:, :-2].reshape(-1, n)
        products = self._layout.correlate(duals)
        correlation = np.empty((len(states), p + 1, count), products.dtype)
        correlation[:, :p] = products.reshape(-1, count, p).swapaxes(1, 2)
        correlation[:, p] = duals.sum(1).reshape(-1, count) * self._is_movable[p * count :]
        return Evaluation(correlation.reshape(len(states), -1), states[:, -2:].astype(float))

    def point(
        self, lam: float, columns: np.ndarray, coef: np.ndarray, correlation: np.ndarray
    ) -> Point:
        return super().point(lam, columns, coef, self.form.pressure(correlation.astype(float)))

    def certify(
        self, lambdas: np.ndarray, columns: np.ndarray, coef: np.ndarray, at: Evaluation
    ) -> tuple[np.ndarray, np.ndarray]:
        lam, (deviance, mismatch) = lambdas[:, None], at.residual.T
        is_violated = self.form.violations(at.correlation, lam) & self._is_movable
        is_violated[columns] = False
        violators = np.flatnonzero(is_violated)
        relevant = np.concatenate([columns, violators])
        coef = np.concatenate([coef, np.zeros((len(coef), len(violators)))], axis=1)
        correlation = at.correlation[:, relevant].astype(float, copy=False)
        violators = violators[self._is_screened[violators]]
        if not len(relevant):
            return mismatch, violators
        form = self.form.restrict(relevant)
        gap = penalty_gap(form, coef, correlation, deviance, lam, self._rough_floor)
        return gap + np.maximum(mismatch, 0), violators
