"""Normalising any model for the Newton solver, and the order in which that takes the λ."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxreg.linear.blocks import Block, spread
from jaxreg.linear.dense import DenseDesign, moments_of
from jaxreg.linear.families import Cox, Huber, Multinomial, make_family, null_fit
from jaxreg.linear.forms import Form, Separable, form_of
from jaxreg.linear.forms.general import General
from jaxreg.linear.job import Job
from jaxreg.linear.newton.layout import Design
from jaxreg.linear.newton.problem import Model, NewtonProblem
from jaxreg.linear.newton.settling import Settled, settle
from jaxreg.linear.scaling import Moments, grid_ends, largest_lambda, reciprocal
from jaxreg.linear.stages import Lane, Stages
from jaxreg.penalties.base import atoms

# With fewer entries in X than this, float32 saves too little time.
_SINGLE_FROM_ENTRIES = 2**17
_FEW_FITS, _MAX_POLISHED = 4, 2000


class NewtonLane(Lane):
    def __init__(self, job: Job, design: Design) -> None:
        (_, y, weights, offset), setting = job.data, job.setting
        self.responses = setting.responses
        centre, scale = np.zeros(self.responses), 1.0
        if setting.kind.is_location:
            mean, sd = moments_of(y, weights)
            centre = mean * setting.intercept
            scale = float(np.linalg.norm(np.hypot(sd, mean - centre)))
            y = (y - centre) * reciprocal(scale)
        unit = scale or 1.0
        family = make_family(setting.family, np.ascontiguousarray(y.T), weights, job.delta, unit)
        offset = np.zeros((self.responses, len(y))) if offset is None else offset.T.copy()
        null = null_fit(family, offset, setting.intercept)
        self.stiffness = float(null.stiffness)
        self.has_intercept = setting.intercept and family.has_intercept
        self.moments = Moments(
            design.centre, design.scale, design.sd, centre + unit * null.intercepts, unit
        )
        self.form = form = form_of(
            job.shrinkage, setting.shape, self.moments, setting.standardize, null.deviance
        )
        self.origin = np.zeros(len(form.limits))
        if bounds := form.bounds():
            self.origin = np.clip(self.origin, *bounds)

        # A constant column stays at zero, unless a bound or a general penalty moves it.
        is_alive = np.append(design.scale > 0, self.has_intercept and not family.is_quadratic)
        is_alive = is_alive.repeat(self.responses)
        is_movable = is_alive | (~form.is_free if isinstance(form, General) else self.origin != 0)
        self.l2 = is_alive * (form.l2 if isinstance(form, Separable) else 0.0)
        if isinstance(design, DenseDesign):
            design = design.unweighted()
        family = family.cast(np.float64, 1 / null.deviance)
        self.model = Model(design, family, offset + null.intercepts[:, None], is_movable)

        self.null = settle(NewtonProblem(self.model, form, 1e-12), self.origin)
        correlation = self.null.at.correlation[0]
        correlation = correlation * (np.abs(correlation) > 1e-13)
        self.top = float(largest_lambda(form.pressure(correlation), form.limits))
        self._unbounded = 1.0
        if isinstance(form, General):
            top, self._unbounded = form.landmarks(correlation, setting.is_tall)
            self.top = float(top)
        self.is_ridge = not form.limits.any() and self.l2.any()
        self._last_refit = self.origin

    def grid_ends(self, is_tall: bool) -> np.ndarray:
        l2 = self.l2 / self.stiffness
        return grid_ends(np.float64(self.top), l2, self.is_ridge, is_tall, self._unbounded)

    def stages(self, lambdas: np.ndarray, tol: float) -> Stages:
        return _NewtonStages(self, lambdas, tol)

    def refit(self, is_chosen: np.ndarray, row: int = 0) -> Block:
        barrier = np.append(1e30 * ~is_chosen, np.zeros(self.responses))
        form = Separable(barrier, 0 * barrier, *(self.form.bounds() or ()))
        problem = NewtonProblem(self.model, form, 1e-12)
        settled = settle(problem, self._last_refit)
        start = problem.point(0, settled.columns, settled.coef[0], settled.at.correlation[0]).coef
        self._last_refit = self.origin if settled.has_escaped else start
        return self._centred(_block_of(problem, settled, np.array([row]), 1.0), form)

    def tidy(self, block: Block) -> Block:
        return self._centred(block, self.form)

    def _centred(self, block: Block, form: Form) -> Block:
        """Multinomial coefficients that only matter as differences are made to sum to zero."""
        if not isinstance(self.model.family, Multinomial):
            return block
        count = self.responses
        is_loose = form.is_free.reshape(-1, count).all(1)
        loose = np.intersect1d(np.flatnonzero(is_loose), block.columns // count)
        columns = np.union1d(block.columns, (loose[:, None] * count + np.arange(count)).ravel())
        coef = np.zeros((len(block.rows), len(columns)))
        coef[:, np.searchsorted(columns, block.columns)] = block.coef
        places = np.searchsorted(columns, loose[:, None] * count + np.arange(count))
        coef[:, places] -= coef[:, places].mean(2, keepdims=True)
        return block._replace(columns=columns, coef=coef)


def _block_of(problem: NewtonProblem, settled: Settled, rows: np.ndarray, lam: float) -> Block:
    """One model for several λ down to `lam`. Its gap only grows as λ falls."""
    gap, _ = problem.certify(np.array([lam]), settled.columns, settled.coef, settled.at)
    gap = np.where(settled.has_escaped, np.inf, gap)
    return Block(rows, settled.columns, settled.coef.repeat(len(rows), 0), gap.repeat(len(rows)))


class _NewtonStages(Stages):
    exact: NewtonProblem

    def __init__(self, lane: NewtonLane, lambdas: np.ndarray, tol: float) -> None:
        self.lane, null, form = lane, lane.null, lane.form
        self._aim = 0.6 * tol
        exact = NewtonProblem(lane.model, form, self._aim)
        top = lane.top
        if isinstance(form, General):
            # At λ = 0 a constraint still holds, so that is no unpenalised fit.
            if any(atom.is_constraint for atom in atoms(form.penalty)):
                lambdas = np.maximum(lambdas, 1e-100)
            top = top if 0 < top < np.inf else lambdas.max()
        elif lane.is_ridge and not lane.model.family.is_quadratic:
            # Newton's method needs a few warm starts, from where the ridge outweighs the loss.
            top, self.density = lane.grid_ends(True)[0] / 1e3, 0.5
        start = exact.point(top, null.columns, null.coef[0], null.at.correlation[0])
        start = start._replace(coef=np.where(form.is_unpenalised, start.coef, lane.origin))
        super().__init__(exact, start, lambdas, tol, 0.8 * tol)

    def _suits_float32(self, form: Form) -> bool:
        lane, (n, p) = self.lane, self.lane.model.design.shape
        return (
            self._aim >= 5e-7
            and n * p * lane.responses >= _SINGLE_FROM_ENTRIES
            and form.has_dual
            and not isinstance(lane.model.family, Huber)
            # Risks that span many orders of magnitude, as they do on wide data, need float64.
            and not (isinstance(lane.model.family, Cox) and n < 8 * p)
            and not form.is_unpenalised[: -lane.responses].any()
            and lane.stiffness < 10
            and lane.moments.suit_float32()
        )

    def _has_escaped(self, columns: np.ndarray, coef: np.ndarray, lam: float) -> bool:
        """Whether a stationary point is only on the way to infinity, where the penalty is flat."""
        form, exact = self.lane.form, self.exact
        if isinstance(form, General):
            is_separated = exact.states(columns, coef[None])[0, -2] < 1e-4
            return is_separated and form.is_flat_beyond(spread(coef, columns, len(form.unit)), lam)
        own: Any = form.restrict(columns)
        is_flat = (np.abs(own.relief(coef, lam)) >= lam * own.l1)[coef != 0]
        return exact.newton_stride(columns[coef != 0], coef[coef != 0], is_flat) > 0.3

    def _without_optimum(self, block: Block) -> Block:
        has_escaped = np.full(len(block.rows), self.lane.null.has_escaped)
        if not self.lane.form.has_dual and not self.lane.model.family.is_location:
            for index in np.flatnonzero(np.isin(block.rows, self.rows)):
                lam = self.grid[block.rows[index]]
                has_escaped[index] |= self._has_escaped(block.columns, block.coef[index], lam)
        # An infinite gap says that there is no optimum, so an overflow must not give one.
        return block._replace(gap=np.where(has_escaped, np.inf, np.minimum(block.gap, 1e30)))

    def _positive_rows(self) -> Iterator[Block]:
        lane, exact = self.lane, self.exact
        empty = self.empty_rows()
        if isinstance(lane.form, General):
            empty = empty[self.grid[empty] >= lane.top * (1 - 2e-7)]
        elif np.any(exact.is_kept & ~lane.form.is_unpenalised):
            empty = empty[:0]
        if len(empty):
            lam = max(self.grid[empty[-1]], lane.top)
            yield from self.record(exact, [_block_of(exact, lane.null, empty, lam)], True)
        if self._suits_float32(lane.form) and len(self.open_rows()):
            yield from self.walk(NewtonProblem(lane.model, lane.form, self._aim, np.float32), False)
        yield from map(self._without_optimum, self.walk(exact, True))

    def _polished(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The gap is quadratic in the coefficients' error. One more round doubles the digits."""
        fine, best = NewtonProblem(self.lane.model, self.lane.form, max(self.tol * 1e-6, 1e-14)), {}
        for block in blocks:
            yield block
            for index in np.flatnonzero(np.isin(block.rows, self.rows) & (block.gap <= self.tol)):
                best[block.rows[index]] = block.part(np.array([index]))
        for rows, columns, coef, gap in best.values():
            if gap[0] > fine.goal and len(columns) <= _MAX_POLISHED and self.lane.form.has_dual:
                lam, variables = self.grid[rows], columns[len(fine.free) :]
                signs = np.copysign(1, coef[0, len(fine.free) :])
                iterates, _ = fine.descend(variables, coef[0], signs, lam, 0.0, 0, 4)
                gap, _ = fine.certify(
                    lam, columns, iterates.coef, fine.evaluate(fine.pack(iterates))
                )
                yield Block(rows, columns, iterates.coef, gap)

    def solve(self) -> Iterator[Block]:
        blocks = self._positive_rows()
        yield from self._polished(blocks) if len(self.rows) <= _FEW_FITS else blocks
        if self.grid[-1] == 0:
            everything = np.ones(len(self.lane.origin) - self.lane.responses, bool)
            yield self.lane.refit(everything, len(self.positive))
