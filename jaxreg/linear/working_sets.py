"""The path on the host: solve a block of λ on a few columns, then check it on all."""

from collections.abc import Iterator

import numpy as np

from jaxreg.linear.blocks import Block, certify
from jaxreg.linear.loss import Evaluation, Loss, spread
from jaxreg.linear.null_model import NullModel
from jaxreg.linear.scaling import Factors
from jaxreg.linear.screening import Forecast, Point, next_block
from jaxreg.linear.subproblem import solve_block

_MIN_CANDIDATES = 16
# Rounds at one λ before it is given up: in all, and in a row without halving the gap.
_MAX_ROUNDS, _MAX_STALLS = 100, 6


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

    def solve(self, start: Point, is_wanted: np.ndarray) -> Iterator[Block]:
        """Blocks that cover the wanted rows, some of them twice.

        They end early if the working set outgrows `max_columns`, or the loss's precision.
        """
        wanted = np.flatnonzero(is_wanted).tolist()
        # Waypoints between `start` and the first wanted row are solved too.
        begin, end = min(int(np.sum(self.lambdas >= start.lam)), wanted[0]), wanted[-1] + 1

        # A block whose last λ passes is nearly always right throughout, so the others wait to be
        # checked together, in one pass over the data.
        waiting: list[tuple[Block, np.ndarray]] = []
        for block, states in self._march(start, begin, end, is_hopeful=True):
            is_open = np.isnan(block.gap) & is_wanted[block.rows]
            yield block.part(~np.isnan(block.gap))
            if is_open.any():
                waiting.append((block.part(is_open), states[is_open]))
            if sum(len(states) for _, states in waiting) >= self.loss.rows_at_once():
                yield from self._check(waiting)
                waiting = []
        if waiting:
            yield from self._check(waiting)

    def _point(
        self, lam: float, columns: np.ndarray, coef: np.ndarray, correlation: np.ndarray
    ) -> Point:
        return Point(lam, spread(coef, columns, len(correlation)), correlation.astype(float))

    def _check(self, waiting: list[tuple[Block, np.ndarray]]) -> Iterator[Block]:
        everything = self.loss.evaluate(np.concatenate([states for _, states in waiting]))
        end = 0
        for (rows, columns, coef, _), states in waiting:
            begin, end = end, end + len(states)
            at = Evaluation(everything.correlation[begin:end], everything.residual[begin:end])
            gap, _ = certify(self.loss, self.factors, self.lambdas[rows], columns, coef, at)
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
            pending = self.lambdas[done:end][: self.loss.rows_at_once()]
            room = self.max_columns - len(unsigned)
            if np.count_nonzero(start.coef[self._is_signed]) + _MIN_CANDIDATES > room:
                return
            count, signed, signs = next_block(
                start, forecast, self.factors, self._is_signed, pending, room
            )
            columns = np.concatenate([unsigned, signed])
            coef, inverse = solve_block(
                *self.loss.hessian(columns),
                np.concatenate([np.zeros(len(unsigned)), signs]),
                Point(start.lam, start.coef[columns], start.correlation[columns]),
                pending[:count],
                Factors(*(factor[columns] for factor in self.factors)),
                self.goal,
                damping=1e-15 * 100**stalls if stalls else 0,
            )
            if inverse > self.loss.max_inverse:
                return
            count, states = len(coef), self.loss.states(columns, coef)
            gap, first = np.full(count, np.nan), count - 1
            if is_hopeful:
                at = self.loss.glance(states[first:])
                last_gap, violators = certify(
                    self.loss, self.factors, pending[first:count], columns, coef[first:], at
                )
            if is_hopeful and last_gap[0] <= self.goal:
                passed = count
            else:
                at, first = self.loss.evaluate(states), 0
                gap, violators = certify(
                    self.loss, self.factors, pending[:count], columns, coef, at
                )
                passed = int(np.append(gap <= self.goal, False).argmin())

            if not passed:
                # While columns still come and go, the objective falls even if the gap does not.
                has_pivoted = np.any(np.sign(coef[0]) != np.sign(start.coef[columns]))
                is_progress = has_pivoted or gap[0] < min(gaps_here, default=np.inf) / 2
                stalls = 0 if is_progress else stalls + 1
                gaps_here.append(gap[0])
                if stalls and self.loss.max_inverse < np.inf:
                    return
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
