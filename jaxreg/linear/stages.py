"""Which λ of a path are still open. The fastest solver goes first, and the next takes the rest."""

import abc
from collections.abc import Iterable, Iterator

import numpy as np

from jaxreg.linear.blocks import Block
from jaxreg.linear.certificate import after_rounding
from jaxreg.linear.scaling import Moments
from jaxreg.linear.screening import Point
from jaxreg.linear.working_sets import PathSolver, Problem


def _with_waypoints(lambdas: np.ndarray, top: float, density: float) -> np.ndarray:
    """Distinct λ in decreasing order, with more in each long jump, where forecasts would fail."""
    stops = np.unique(np.append(lambdas[lambdas < top], top))
    ratios = stops[1:] / stops[:-1]
    extra = [
        np.geomspace(stops[i], stops[i + 1], min(int(density * np.log(ratios[i])), 60) + 2)[1:-1]
        for i in np.flatnonzero(ratios > 1.25)
    ]
    return np.unique(np.concatenate([lambdas, *extra]))[::-1]


class Stages(abc.ABC):
    """Each solver starts from the solutions of those before, or from `null`, the model at λ_max."""

    # Waypoints per unit of log λ.
    density = 5.0

    def __init__(
        self, exact: Problem, null: Point, lambdas: np.ndarray, tol: float, goal: float
    ) -> None:
        """The solvers aim at `goal`. The rest of `tol` is kept for rounding the result."""
        self.exact, self.tol, self.goal, self._null_point = exact, tol, goal, null
        self.positive = _with_waypoints(lambdas[lambdas > 0], null.lam, self.density)
        self.grid = self.positive if lambdas.all() else np.append(self.positive, 0.0)
        # For each of the caller's λ, its row in the grid.
        self.rows = np.searchsorted(-self.grid, -lambdas)
        self.is_missing = np.bincount(self.rows, minlength=len(self.grid)) > 0
        self._solved: list[Block] = []

    @abc.abstractmethod
    def solve(self) -> Iterator[Block]:
        """Blocks for the caller's λ. One may be in several, or in none if memory runs out."""

    def record(self, problem: Problem, blocks: Iterable[Block], is_final: bool) -> Iterator[Block]:
        """Pass blocks on. Unless this stage `is_final`, those above `tol` stay open."""
        for block in blocks:
            if len(block.rows):
                gap = after_rounding(block.gap, problem.inexactness(block.columns, block.coef))
                self.is_missing[block.rows] &= not is_final and ~(gap <= 0.9 * self.tol)
                # Dense rows would add up to a second copy of the result.
                if len(block.columns) <= 2**14:
                    self._solved.append(block.part(np.array([-1])))
                yield block._replace(gap=gap)

    def start(self) -> Point:
        """The nearest solution above the first open λ."""
        earlier = [block for block in self._solved if block.rows[0] < self.is_missing.argmax()]
        if not earlier:
            return self._null_point
        (row,), columns, coef, _ = max(earlier, key=lambda block: block.rows[0])
        at = self.exact.evaluate(self.exact.states(columns, coef))
        return self.exact.point(self.grid[row], columns, coef[0], at.correlation[0])

    def open_rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_missing[: len(self.positive)])

    def empty_rows(self, rounding: float = 0.0) -> np.ndarray:
        # A λ_max that was rounded to float32 still gives an empty model.
        return np.flatnonzero(self.positive >= self._null_point.lam * (1 - max(2e-7, 2 * rounding)))

    def walk(self, problem: Problem, is_final: bool) -> Iterator[Block]:
        if len(self.open_rows()):
            solver = PathSolver(problem, self.positive, self.goal)
            blocks = solver.solve(self.start(), self.is_missing[: len(self.positive)].copy())
            yield from self.record(problem, blocks, is_final)


class Lane(abc.ABC):
    """A normalised model, and the host solvers that suit it.

    The columns of its blocks are variables: j·responses + k is column j in response k, and the
    intercepts come after the last column.
    """

    moments: Moments
    # λ_max.
    top: float
    # Per variable, what λ·b² / 2 is multiplied by.
    l2: np.ndarray
    responses = 1
    has_intercept = True
    # The loss's curvature along a variable.
    stiffness = 1.0
    # Whether the loss itself comes from float32 products, so that another lane may do better.
    is_rough = False

    @abc.abstractmethod
    def grid_ends(self, is_tall: bool) -> np.ndarray:
        """The first and last λ of the default path."""

    @abc.abstractmethod
    def stages(self, lambdas: np.ndarray, tol: float) -> Stages: ...

    @abc.abstractmethod
    def refit(self, is_chosen: np.ndarray) -> Block:
        """The unpenalised model on these variables."""

    def tidy(self, block: Block) -> Block:
        """Among solutions that are the same model, the one to report."""
        return block
