"""The path on the host: solve a block of λ on a few columns, then check it on all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.linear import pivoting
from jaxreg.linear.certificate import duality_gap
from jaxreg.linear.factor import independent, submatrix
from jaxreg.linear.loss import Evaluation, Loss, spread
from jaxreg.linear.scaling import Factors, largest_lambda
from jaxreg.linear.screening import Forecast, Point, next_block

_EPS = float(np.finfo(float).eps)
_CHECK_ROWS = 128
# Rounds at one λ before it is given up: in all, and in a row without halving the gap.
_MAX_ROUNDS, _MAX_STALLS = 200, 4


class Block(NamedTuple):
    """Solutions at some positions of the λ grid, which are zero outside `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    coef: np.ndarray
    gap: np.ndarray

    def part(self, which: np.ndarray | slice) -> "Block":
        return Block(self.rows[which], self.columns, self.coef[which], self.gap[which])


def certify(
    factors: Factors, lambdas: np.ndarray, columns: np.ndarray, coef: np.ndarray, at: Evaluation
) -> tuple[np.ndarray, np.ndarray]:
    """The gaps, and the other columns that break their dual constraint."""
    largest = np.maximum(at.correlation.max(0), -at.correlation.min(0))
    largest[columns] = 0
    suspects = np.flatnonzero(largest > lambdas.min() * factors.l1)
    limits = lambdas[:, None] * factors.l1[suspects]
    violators = suspects[(np.abs(at.correlation[:, suspects]) > limits).any(0)]

    relevant = np.concatenate([columns, violators])
    padded = np.concatenate([coef, np.zeros((len(coef), len(violators)))], axis=1)
    noise = 8 * _EPS * (1 + np.sqrt(np.vecdot(coef, coef)))
    l1, l2 = (lambdas[:, None] * factor[relevant] for factor in factors)
    gap = duality_gap(padded, at.correlation[:, relevant], at.residual, l1, l2, noise[:, None])
    return gap + 2 * noise * np.abs(coef).sum(1), violators


class NullModel:
    """Least squares on the unpenalised columns, where every path starts."""

    def __init__(self, loss: Loss, factors: Factors) -> None:
        # A basis, found without a Gram matrix of all the columns, which may be very many.
        is_free = (factors.l1 == 0) & (factors.l2 == 0) & (loss.moments.x_scale > 0)
        free, basis = np.flatnonzero(is_free), np.empty(0, int)
        for start in range(0, len(free), 1024):
            basis = np.concatenate([basis, free[start : start + 1024]])
            gram, positions = loss.hessian(basis)
            basis = basis[independent(submatrix(gram, positions, positions))]
            if len(basis) >= loss.num_rows - np.any(loss.moments.x_centre):
                break

        coef, zeros = np.zeros((1, len(basis))), np.zeros(len(basis))
        at = loss.evaluate(loss.states(basis, coef))
        if len(basis):
            tableau = pivoting.Tableau(*loss.hessian(basis), zeros, zeros, zeros.copy(), len(basis))
            # The later passes refine away the rounding of the normal equations.
            for _ in range(3):
                coef = np.array(tableau.follow(at.correlation[0, basis], [1.0]))
                at = loss.evaluate(loss.states(basis, coef))
        self.factors, self.columns, self.coef, self.at = factors, basis, coef, at
        self.top = float(largest_lambda(at.correlation[0], factors))

    def block(self, rows: np.ndarray, smallest_lam: float) -> Block:
        """This model for several λ. Its gap only grows as λ falls."""
        lambdas = np.array([smallest_lam])
        gap, _ = certify(self.factors, lambdas, self.columns, self.coef, self.at)
        return Block(rows, self.columns, self.coef.repeat(len(rows), 0), gap.repeat(len(rows)))


class PathSolver:
    """Walks down a decreasing grid of positive λ, one working set at a time."""

    def __init__(
        self, loss: Loss, null: NullModel, lambdas: np.ndarray, goal: float, max_columns: int
    ) -> None:
        self.loss, self.null, self.factors = loss, null, null.factors
        self.lambdas, self.goal, self.max_columns = lambdas, goal, max_columns
        is_alive = loss.moments.x_scale > 0
        self._is_signed = (self.factors.l1 > 0) & is_alive
        self._ridged = np.flatnonzero((self.factors.l1 == 0) & (self.factors.l2 > 0) & is_alive)

    def solve(self, is_wanted: np.ndarray) -> Iterator[Block]:
        """Blocks that cover the wanted rows, a later one replacing an earlier.

        They end early if the working set outgrows `max_columns`.
        """
        null, lambdas = self.null, self.lambdas
        # A λ_max that was rounded to float32 still gives an empty model.
        empty_from = null.top * (1 - max(2e-7, 2 * self.loss.rounding))
        done = 0 if len(self._ridged) else np.count_nonzero(lambdas >= empty_from)
        if done:
            yield null.block(np.arange(done), lambdas[done - 1])
        start = self._point(null.top, null.columns, null.coef[0], null.at.correlation[0])

        # A block whose last λ passes is nearly always right throughout, so the others wait to be
        # checked together, in one pass over the data.
        waiting: list[tuple[Block, np.ndarray]] = []
        for block, states in self._march(start, done, len(lambdas), is_hopeful=True):
            is_open = np.isnan(block.gap) & is_wanted[block.rows]
            yield block.part(~np.isnan(block.gap))
            if is_open.any():
                waiting.append((block.part(is_open), states[is_open]))
            if sum(len(states) for _, states in waiting) >= _CHECK_ROWS:
                yield from self._check(waiting)
                waiting = []
        if waiting:
            yield from self._check(waiting)

    def _point(
        self, lam: float, columns: np.ndarray, coef: np.ndarray, correlation: np.ndarray
    ) -> Point:
        return Point(lam, spread(coef, columns, len(correlation)), correlation)

    def _check(self, waiting: list[tuple[Block, np.ndarray]]) -> Iterator[Block]:
        everything = self.loss.evaluate(np.concatenate([states for _, states in waiting]))
        end = 0
        for (rows, columns, coef, _), states in waiting:
            begin, end = end, end + len(states)
            at = Evaluation(everything.correlation[begin:end], everything.residual[begin:end])
            gap, _ = certify(self.factors, self.lambdas[rows], columns, coef, at)
            yield Block(rows, columns, coef, gap)
            if len(failed := np.flatnonzero(~(gap <= self.goal))):
                first, last = rows[failed[[0, -1]]]
                start = self._point(
                    self.lambdas[first], columns, coef[failed[0]], at.correlation[failed[0]]
                )
                yield from (
                    block for block, _ in self._march(start, first, last + 1, is_hopeful=False)
                )

    def _march(
        self, start: Point, done: int, end: int, is_hopeful: bool
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Blocks from row `done` to `end`, with their states. An unchecked gap is NaN."""
        unsigned = np.concatenate([self.null.columns, self._ridged])
        forecast = Forecast(start, np.zeros_like(start.coef), unsigned[:0])
        gaps_here: list[float] = []
        stalls = 0
        while done < end:
            pending = self.lambdas[done:end]
            count, signed, signs = next_block(
                start, forecast, self.factors, self._is_signed, pending
            )
            columns = np.concatenate([unsigned, signed])
            if len(columns) > self.max_columns:
                return
            coef = pivoting.solve_block(
                *self.loss.hessian(columns),
                np.concatenate([np.zeros(len(unsigned)), signs]),
                Point(start.lam, start.coef[columns], start.correlation[columns]),
                pending[:count],
                Factors(*(factor[columns] for factor in self.factors)),
                self.goal,
            )
            count, states = len(coef), self.loss.states(columns, coef)
            gap, first = np.full(count, np.nan), count - 1
            if is_hopeful:
                at = self.loss.glance(states[first:])
                last_gap, violators = certify(
                    self.factors, pending[first:count], columns, coef[first:], at
                )
            if is_hopeful and last_gap[0] <= self.goal:
                passed = count
            else:
                at, first = self.loss.evaluate(states), 0
                gap, violators = certify(self.factors, pending[:count], columns, coef, at)
                passed = int(np.append(gap <= self.goal, False).argmin())

            if not passed:
                # While columns still come and go, the objective falls even if the gap does not.
                has_pivoted = np.any(np.sign(coef[0]) != np.sign(start.coef[columns]))
                is_progress = has_pivoted or gap[0] < min(gaps_here, default=np.inf) / 2
                stalls = 0 if is_progress else stalls + 1
                gaps_here.append(gap[0])
                passed = int(stalls >= _MAX_STALLS or len(gaps_here) >= _MAX_ROUNDS)
            if passed:
                block = Block(np.arange(done, done + count), columns, coef, gap)
                yield block.part(slice(passed)), states[:passed]
                done, stalls, gaps_here = done + passed, 0, []

            # After a failure, go on from the failed attempt itself: it is the nearest point.
            row, previous = min(passed, count - 1), start
            start = self._point(pending[row], columns, coef[row], at.correlation[row - first])
            lead = self._point(pending[count - 1], columns, coef[-1], at.correlation[-1])
            slope = forecast.slope
            if previous.lam > lead.lam * (1 + 1e-3):
                slope = (lead.correlation - previous.correlation) / (lead.lam - previous.lam)
            wanted = np.concatenate([columns[coef[passed:].any(0)], violators])
            forecast = Forecast(lead, slope, wanted)
