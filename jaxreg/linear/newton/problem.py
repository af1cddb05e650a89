"""A family, a penalty and a design, as a problem that `working_sets` can walk down."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.linear.blocks import Evaluation, rows_at_once, spread
from jaxreg.linear.cache import ColumnCache, GramCache, WholeCache
from jaxreg.linear.dense import DenseDesign
from jaxreg.linear.factor import basis_among
from jaxreg.linear.families import Family, Huber, Multinomial
from jaxreg.linear.forms import Form, Separable
from jaxreg.linear.forms.norms import Groups
from jaxreg.linear.newton.descent import Descent, Iterates
from jaxreg.linear.newton.gaps import penalty_gap
from jaxreg.linear.newton.iterative import Accelerated, Ridge, Splitting
from jaxreg.linear.newton.pivots import Pivots, suits_pivots
from jaxreg.linear.newton.quadratic import Formed, InnerSolver, LowRank, Quadratic, Stored
from jaxreg.linear.newton.slabs import DenseSlab, Slab, SparseSlab
from jaxreg.linear.scaling import Factors
from jaxreg.linear.screening import Forecast, Point, next_block
from jaxreg.linear.sparse import SparseDesign
from jaxreg.linear.working_sets import Attempt, Problem

Design = DenseDesign | SparseDesign

# What Hessians and a sparse design's dense working columns may take, beyond twice the size of X.
_FIXED_BYTES = 2**28
_MAX_STEPS = 10
# Iterative solvers find active bounds slowly, so pivoting keeps those problems for longer.
_MAX_BOUNDED = 2500


def _is_worth_forming(side: int, cost: int, budget: int) -> bool:
    """Whether factoring a Hessian beats FISTA, at `cost` per product with the columns."""
    return side <= 1200 or (side**3 <= 4000 * cost and 32 * side**2 <= budget)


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
        self._cache = self._make_cache()
        self._grams = (
            GramCache(self._cache, self.family.weights) if self.family.is_quadratic else None
        )
        # How the predictors moved with log λ in the last block, and how long a block may be in it.
        self._drift, self._span = 0 * self._offset, 0.7 if form.is_convex else 0.2
        self._rho, self._rough_floor = (
            0.7 if isinstance(form, Groups) else 0.2,
            self.is_rough * n**-0.5,
        )

    def _make_cache(self) -> ColumnCache:
        n, p = self.design.shape
        if self.is_rough and isinstance(self.design, DenseDesign) and n >= 2 * p:
            columns: np.ndarray = np.empty((p + 1, n), self._dtype)
            self.design.transposed(out=columns[:p])
            columns[p] = 1
            return WholeCache(columns)
        return ColumnCache(self._columns, (n, p + 1), min(p + 1, 4 * n + 500), self._dtype)

    def _columns(self, index: np.ndarray) -> np.ndarray:
        n, p = self.design.shape
        columns = self.design.columns(index[index < p], self._dtype)
        return np.vstack([columns, np.ones(n, self._dtype)]) if index[-1] == p else columns

    def _gram_of(self, index: np.ndarray) -> np.ndarray:
        weights = self.family.weights
        columns = self.design.columns(index) * np.sqrt(weights / weights.sum())
        return columns @ columns.T

    def rows_at_once(self) -> int:
        size = max(len(self._is_movable), 4 * self._offset.size, 4 * self.design.shape[0])
        return rows_at_once(self.design.nbytes, size)

    def _layout(self, variables: np.ndarray, form: Form) -> tuple[Slab, type[Quadratic], int]:
        """The slab, how to hold the Hessian, and how many equal blocks that has."""
        count, n, size = self._responses, self.design.shape[0], len(variables)
        columns, budget = np.unique(variables // count), 2 * self.design.nbytes + _FIXED_BYTES
        cost = entries = n * len(columns)
        if isinstance(self.design, SparseDesign):
            starts = np.append(self.design.scaled.indptr, 0)
            cost = 25 * int(np.maximum(starts[columns + 1] - starts[columns], 0).sum())
            if 32 * entries > budget or entries > 10 * cost + 2**16:
                is_formed = size == len(self.free) or _is_worth_forming(size, count * cost, budget)
                slab = SparseSlab(self.design, variables, count, self._dtype)
                return slab, Formed if is_formed else Quadratic, 1

        copies, is_exact = 1, suits_pivots(form) and (form.limits.any() or bool(form.bounds()))
        if self.family.is_quadratic and size == count * len(columns) > 0 and not len(self.free):
            shapes = np.stack([form.metric(np.ones(size)), np.ones(size) * getattr(form, "l2", 0)])
            shapes = shapes.reshape(2, -1, count)
            copies = count if not is_exact and np.allclose(shapes, shapes[..., :1], atol=0) else 1
        kind: type[Quadratic] = Quadratic
        side = size // copies
        if size == len(self.free) or _is_worth_forming(side, count * cost, budget):
            kind = Formed
        is_plain = copies == count and self.family.has_plain_curvature and size > len(self.free)
        is_wide = side > (max(2 * n, 1000) if is_exact else 1.3 * n)
        if is_exact and form.bounds() and side <= _MAX_BOUNDED:
            kind = Formed
        elif is_plain and is_wide and n <= 2000 and 8 * entries <= budget:
            kind = LowRank
        return DenseSlab(self._cache, self._grams, variables, count), kind, copies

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
        slab, kind, copies = self._layout(everything, form)
        eta = slab.predict(start[None]) + self._offset
        curvature = self.family.curvature(eta[0] + lead * self._drift)
        arguments: Any = slab, curvature, len(self.free), copies
        model = Quadratic(*arguments[:3]) if kind is Quadratic else kind(*arguments)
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
        has_ridge = (
            np.any(getattr(form, "l2", 0))
            and suits_pivots(form)
            and (form.limits.any() or form.bounds())
        )
        pending = lambdas[span <= (0 if stalls else min(self._span, 0.5 if has_ridge else 2))]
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
        eta = self._layout(columns, self.form.restrict(columns))[0].predict(coef) + self._offset
        residual, deviance = self.family.residual(eta), 2 * self.family.loss(eta)
        return self.pack(Iterates(coef, eta, residual, np.zeros(len(coef)), deviance))

    def newton_stride(self, columns: np.ndarray, coef: np.ndarray, is_flat: np.ndarray) -> float:
        """How far a predictor moves in an unpenalised Newton step on some of the variables."""
        eta = (
            DenseSlab(self._cache, None, columns, self._responses).predict(coef[None])
            + self._offset
        )
        slab = DenseSlab(self._cache, None, columns[is_flat], self._responses)
        model = Formed(slab, self.family.curvature(eta[0]), int(is_flat.sum()), 1)
        step = model.complete(np.empty((1, 0)), slab.correlate(self.family.residual(eta)))
        return self.stride(slab.predict(step))

    def stride(self, change: np.ndarray) -> float:
        """On the way to infinity this stays near 1 for every Newton step, however little it gains."""
        return (
            0.0 if self.family.is_location else np.abs(change[..., self.family.weights > 0]).max()
        )

    def evaluate(self, states: np.ndarray) -> Evaluation:
        """The `residual` has two columns: the deviance and the mismatch."""
        count, (n, p) = self._responses, self.design.shape
        duals = states[:, :-2].reshape(-1, n)
        if isinstance(self._cache, WholeCache):
            products = self._cache.correlate(duals)[:, :p]
        elif isinstance(self.design, DenseDesign) and self.is_rough:
            products = self.design.correlate(duals, self.design.in_float32())
        else:
            products = self.design.correlate(duals)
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
