"""The path on the host: solve a block of λ on a few columns, then check it on all."""

import abc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.linear.blocks import Block, Evaluation, spread
from jaxreg.linear.screening import Forecast, Point

# Rounds at one λ before it is given up: in all, and in a row without halving the gap.
_MAX_ROUNDS, _MAX_STALLS = 100, 6


class Attempt(NamedTuple):
    """Solutions on a working set for the first few of some λ, and their `states`."""

    columns: np.ndarray
    coef: np.ndarray
    states: np.ndarray


class Problem(abc.ABC):
    """A loss and a penalty. `loss.Loss` describes the methods that it has too."""

    # Whether it works in float32, and should hand over to float64 in place of trying harder.
    is_rough: bool

    @abc.abstractmethod
    def attempt(
        self, start: Point, forecast: Forecast, lambdas: np.ndarray, stalls: int
    ) -> Attempt | None:
        """Pick a working set and solve on it. None if this problem can go no further."""

    @abc.abstractmethod
    def certify(
        self, lambdas: np.ndarray, columns: np.ndarray, coef: np.ndarray, at: Evaluation
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gaps, and the other columns that break their dual constraint."""

    @abc.abstractmethod
    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def evaluate(self, states: np.ndarray) -> Evaluation: ...

    @abc.abstractmethod
    def rows_at_once(self) -> int: ...

    def glance(self, states: np.ndarray) -> Evaluation:
        return self.evaluate(states)

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        return 0.0

    def point(
        self, lam: float, columns: np.ndarray, coef: np.ndarray, correlation: np.ndarray
    ) -> Point:
        return Point(lam, spread(coef, columns, len(correlation)), correlation.astype(float))


class PathSolver:
    """Walks down a decreasing grid of positive λ, one working set at a time."""

    def __init__(self, problem: Problem, lambdas: np.ndarray, goal: float) -> None:
        self.problem, self.lambdas, self.goal = problem, lambdas, goal

    def solve(self, start: Point, is_wanted: np.ndarray) -> Iterator[Block]:
        """Blocks that cover the wanted rows, some of them twice.

        They end early if the working set outgrows the problem's memory or precision.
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
            if sum(len(states) for _, states in waiting) >= self.problem.rows_at_once():
                yield from self._check(waiting)
                waiting = []
        if waiting:
            yield from self._check(waiting)

    def _check(self, waiting: list[tuple[Block, np.ndarray]]) -> Iterator[Block]:
        everything = self.problem.evaluate(np.concatenate([states for _, states in waiting]))
        end = 0
        for (rows, columns, coef, _), states in waiting:
            begin, end = end, end + len(states)
            at = Evaluation(everything.correlation[begin:end], everything.residual[begin:end])
            gap, _ = self.problem.certify(self.lambdas[rows], columns, coef, at)
            yield Block(rows, columns, coef, gap)
            if len(failed := np.flatnonzero(~(gap <= self.goal))):
                first, last = rows[failed[[0, -1]]]
                start = self.problem.point(
                    self.lambdas[first], columns, coef[failed[0]], at.correlation[failed[0]]
                )
                yield from (
                    block for block, _ in self._march(start, first, last + 1, is_hopeful=False)
                )

    def _march(
        self, start: Point, done: int, end: int, is_hopeful: bool
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Blocks from row `done` to `end`, with their states. An unchecked gap is NaN."""
        problem = self.problem
        forecast = Forecast(start, np.zeros_like(start.coef), np.empty(0, int))
        gaps_here: list[float] = []
        stalls, patience = 0, _MAX_STALLS
        while done < end:
            pending = self.lambdas[done:end][: problem.rows_at_once()]
            if not (attempt := problem.attempt(start, forecast, pending, stalls)):
                return
            (columns, coef, states), count = attempt, len(attempt.coef)
            gap, first = np.full(count, np.nan), count - 1
            if is_hopeful:
                at = problem.glance(states[first:])
                last_gap, violators = problem.certify(
                    pending[first:count], columns, coef[first:], at
                )
            if is_hopeful and last_gap[0] <= self.goal:
                passed = count
            else:
                at, first = problem.evaluate(states), 0
                gap, violators = problem.certify(pending[:count], columns, coef, at)
                passed = int(np.append(gap <= self.goal, False).argmin())

            if not passed:
                # While columns still come and go, the objective falls even if the gap does not.
                has_pivoted = np.any(np.sign(coef[0]) != np.sign(start.coef[columns]))
                is_progress = has_pivoted or gap[0] < min(gaps_here, default=np.inf) / 2
                stalls = 0 if is_progress else stalls + 1
                gaps_here.append(gap[0])
                if stalls and problem.is_rough:
                    return
                passed = int(
                    stalls >= patience or len(gaps_here) >= _MAX_ROUNDS * patience / _MAX_STALLS
                )
                # What defeats one λ usually defeats the next, which is then given less time.
                patience = 2 if passed else patience
            if passed:
                block = Block(np.arange(done, done + count), columns, coef, gap)
                yield block.part(slice(passed)), states[:passed]
                done, stalls, gaps_here = done + passed, 0, []

            # After a failure, go on from the failed attempt itself: it is the nearest point.
            row, previous = min(passed, count - 1), start
            start = problem.point(pending[row], columns, coef[row], at.correlation[row - first])
            lead = problem.point(pending[count - 1], columns, coef[-1], at.correlation[-1])
            slope = forecast.slope
            if previous.lam > lead.lam * (1 + 1e-3):
                slope = (lead.correlation - previous.correlation) / (lead.lam - previous.lam)
            wanted = np.concatenate([columns[coef[passed:].any(0)], violators])
            forecast = Forecast(lead, slope, wanted)
