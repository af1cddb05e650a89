"""Which host solver takes which λ: the fastest first, and the next for what it leaves."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxreg.linear.blocks import Block
from jaxreg.linear.certificate import after_rounding
from jaxreg.linear.dual_newton import dual_newton
from jaxreg.linear.from_rows import FromRows, FromSingleRows
from jaxreg.linear.loss import Loss, spread
from jaxreg.linear.matrix_free import matrix_free
from jaxreg.linear.null_model import NullModel
from jaxreg.linear.ridge import solve_ridge
from jaxreg.linear.scaling import Factors
from jaxreg.linear.screening import Point
from jaxreg.linear.working_sets import PathSolver

# With fewer entries in X than this, float32 saves too little time.
_SINGLE_FROM_ENTRIES = 2**21


def _with_waypoints(lambdas: np.ndarray, top: float) -> np.ndarray:
    """Distinct λ in decreasing order, with more in each long jump, where forecasts would fail."""
    stops = np.unique(np.append(lambdas[lambdas < top], top))
    ratios = stops[1:] / stops[:-1]
    extra = [
        np.geomspace(stops[i], stops[i + 1], min(int(5 * np.log(ratios[i])), 60) + 2)[1:-1]
        for i in np.flatnonzero(ratios > 1.25)
    ]
    return np.unique(np.concatenate([lambdas, *extra]))[::-1]


class Stages:
    """Tracks which λ are still open. Each solver starts from the solutions of those before."""

    def __init__(
        self, loss: Loss, null: NullModel, lambdas: np.ndarray, tol: float, max_columns: int
    ) -> None:
        self.loss, self.null, self.tol, self.max_columns = loss, null, tol, max_columns
        self._positive = _with_waypoints(lambdas[lambdas > 0], null.top)
        self.grid = self._positive if lambdas.all() else np.append(self._positive, 0.0)
        # For each of the caller's λ, its row in the grid.
        self.rows = np.searchsorted(-self.grid, -lambdas)
        self._is_missing = np.bincount(self.rows, minlength=len(self.grid)) > 0
        self._solved: list[Block] = []
        # The rest of `tol` is kept for rounding the result.
        self._goal = tol / 4
        l1, l2 = (factor[loss.moments.x_scale > 0] for factor in null.factors)
        self._is_ridge, n = l2.any() and not l1.any(), loss.num_rows
        is_elastic = l1.any() and np.all(l2[l1 > 0] > 0)
        self._suits_dual = isinstance(loss, FromRows) and is_elastic and n <= max_columns
        if self._suits_dual:
            # From about here on, n × n systems are cheaper than the working set's.
            self.max_columns = min(max_columns, 2 * n + 300)

    def _record(self, loss: Loss, blocks: Iterable[Block], is_final: bool) -> Iterator[Block]:
        """Pass blocks on. Unless this stage `is_final`, those above `tol` stay open."""
        for block in blocks:
            if len(block.rows):
                gap = after_rounding(block.gap, loss.inexactness(block.columns, block.coef))
                self._is_missing[block.rows] &= not is_final and ~(gap <= 0.9 * self.tol)
                # Dense rows would add up to a second copy of the result.
                if len(block.columns) <= self.max_columns:
                    self._solved.append(block.part(np.array([-1])))
                yield block._replace(gap=gap)

    def _start(self) -> Point:
        """The nearest solution above the first open λ."""
        null, p = self.null, len(self.null.factors.l1)
        earlier = [block for block in self._solved if block.rows[0] < self._is_missing.argmax()]
        if not earlier:
            return Point(null.top, spread(null.coef[0], null.columns, p), null.at.correlation[0])
        (row,), columns, coef, _ = max(earlier, key=lambda block: block.rows[0])
        at = self.loss.evaluate(self.loss.states(columns, coef))
        return Point(self.grid[row], spread(coef[0], columns, p), at.correlation[0])

    def _open_rows(self) -> np.ndarray:
        return np.flatnonzero(self._is_missing[: len(self._positive)])

    def _pivot(self, loss: Loss, is_final: bool) -> Iterator[Block]:
        if len(self._open_rows()):
            solver = PathSolver(loss, self.null, self._positive, self._goal, self.max_columns)
            blocks = solver.solve(self._start(), self._is_missing[: len(self._positive)].copy())
            yield from self._record(loss, blocks, is_final)

    def solve(self) -> Iterator[Block]:
        """Blocks that cover all the caller's λ. A λ may appear in several."""
        loss, null, (l1, l2) = self.loss, self.null, self.null.factors
        is_alive = loss.moments.x_scale > 0
        # A λ_max that was rounded to float32 still gives an empty model.
        empty = np.flatnonzero(self._positive >= null.top * (1 - max(2e-7, 2 * loss.rounding)))
        if len(empty) and not np.any((l1 == 0) & (l2 > 0) & is_alive):
            yield from self._record(loss, [null.block(empty, self.grid[empty[-1]])], True)
            self._solved.clear()

        # For a few λ on tall data, a Cholesky factor each is cheaper than the eigenvectors.
        if self._is_ridge and (isinstance(loss, FromRows) or self._is_missing.sum() > 4):
            yield from self._record(loss, solve_ridge(loss, null, self.grid), False)
        elif isinstance(loss, FromRows) and self._suits_float32(loss):
            yield from self._pivot(FromSingleRows(loss), False)
        yield from self._pivot(loss, True)
        if isinstance(loss, FromRows) and self._suits_dual and len(rows := self._open_rows()):
            blocks = dual_newton(loss, null, self.grid, rows, self._start().coef)
            yield from self._record(loss, blocks, False)
        if isinstance(loss, FromRows) and len(rows := self._open_rows()):
            start = self._start().coef
            yield from matrix_free(loss, null.factors, self.grid, rows, start, self._goal)

        if self.grid[-1] == 0 and self._is_missing[-1]:
            least_squares = NullModel(loss, Factors(np.zeros_like(l1), np.zeros_like(l2)))
            yield from self._record(
                loss, [least_squares.block(np.array([len(self._positive)]), 0.0)], True
            )

    def _suits_float32(self, loss: FromRows) -> bool:
        scale = loss.moments.x_scale
        return (
            self.tol >= 1e-6
            and loss.design.X.size >= _SINGLE_FROM_ENTRIES
            and len(self._open_rows()) > 0
            and bool(np.all((scale == 0) | ((scale > 1e-15) & (scale < 1e15))))
        )
