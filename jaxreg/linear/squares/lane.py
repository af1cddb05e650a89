"""Which of the elastic net's solvers takes which λ."""

from collections.abc import Iterator

import numpy as np

from jaxreg.linear.blocks import Block, Evaluation, spread
from jaxreg.linear.dense import DenseDesign
from jaxreg.linear.scaling import Factors, grid_ends, normalise
from jaxreg.linear.screening import Forecast, Point, next_block
from jaxreg.linear.squares.dual_newton import dual_newton
from jaxreg.linear.squares.from_rows import FromRows, FromSingleRows
from jaxreg.linear.squares.loss import Loss, certify
from jaxreg.linear.squares.null_model import NullModel
from jaxreg.linear.squares.ridge import solve_ridge
from jaxreg.linear.squares.subproblem import solve_block
from jaxreg.linear.stages import Lane, Stages
from jaxreg.linear.working_sets import Attempt, Problem

_FIXED_BYTES = 2**26
_MIN_CANDIDATES = 16
# With fewer entries in X than this, float32 saves too little time.
_SINGLE_FROM_ENTRIES = 2**21


def _max_columns(design: DenseDesign) -> int:
    """The largest working set whose m columns and three m × m matrices fit in the budget."""
    n, entries = design.shape[0], (1.75 * design.nbytes + _FIXED_BYTES) / 8
    return int((np.sqrt(n * n + 12 * entries) - n) / 6)


def from_rows(design: DenseDesign, y: np.ndarray, intercept: bool) -> FromRows:
    n, p = design.shape
    return FromRows(design, y, intercept, min(p, _max_columns(design), n * 3 // 2 + 300))


class _Pivoting(Problem):
    def __init__(self, loss: Loss, null: NullModel, goal: float, max_columns: int) -> None:
        self.loss, self.factors, self.goal = loss, null.factors, goal
        self.is_rough = loss.max_inverse < np.inf
        (l1, l2), is_alive = null.factors, loss.moments.x_scale > 0
        self._is_signed = (l1 > 0) & is_alive
        self._unsigned = np.append(null.columns, np.flatnonzero((l1 == 0) & (l2 > 0) & is_alive))
        self._room = max_columns - len(self._unsigned)

    def attempt(
        self, start: Point, forecast: Forecast, lambdas: np.ndarray, stalls: int
    ) -> Attempt | None:
        if np.count_nonzero(start.coef[self._is_signed]) + _MIN_CANDIDATES > self._room:
            return None
        count, signed, signs = next_block(
            start, forecast, self.factors, self._is_signed, lambdas, self._room
        )
        columns = np.concatenate([self._unsigned, signed])
        coef, inverse = solve_block(
            *self.loss.hessian(columns),
            np.concatenate([np.zeros(len(self._unsigned)), signs]),
            Point(start.lam, start.coef[columns], start.correlation[columns]),
            lambdas[:count],
            Factors(*(factor[columns] for factor in self.factors)),
            self.goal,
            damping=1e-15 * 100**stalls if stalls else 0,
        )
        if inverse > self.loss.max_inverse:
            return None
        return Attempt(columns, coef, self.states(columns, coef))

    def certify(
        self, lambdas: np.ndarray, columns: np.ndarray, coef: np.ndarray, at: Evaluation
    ) -> tuple[np.ndarray, np.ndarray]:
        return certify(self.loss, self.factors, lambdas, columns, coef, at)

    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self.loss.states(columns, coef)

    def evaluate(self, states: np.ndarray) -> Evaluation:
        return self.loss.evaluate(states)

    def glance(self, states: np.ndarray) -> Evaluation:
        return self.loss.glance(states)

    def rows_at_once(self) -> int:
        return self.loss.rows_at_once()

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        return self.loss.inexactness(columns, coef)


class SquaresLane(Lane):
    def __init__(self, loss: Loss, factors: Factors, standardize: bool) -> None:
        p = len(loss.moments.x_scale)
        factors = Factors(*(np.broadcast_to(np.asarray(part, float), p) for part in factors))
        self.loss, self.moments = loss, loss.moments
        self.null = NullModel(loss, normalise(factors, loss.moments, standardize))
        self.top, self.l2 = self.null.top, self.null.factors.l2
        self.is_rough, self._has_l1 = loss.rounding > 0, factors.l1.any()

    def grid_ends(self, is_tall: bool) -> np.ndarray:
        return grid_ends(np.float64(self.top), self.l2, not self._has_l1, is_tall)

    def stages(self, lambdas: np.ndarray, tol: float) -> Stages:
        return _SquaresStages(self.loss, self.null, lambdas, tol)

    def refit(self, is_chosen: np.ndarray) -> Block:
        return _least_squares(self.loss, is_chosen, 0)


def _least_squares(loss: Loss, is_chosen: np.ndarray, row: int) -> Block:
    # No normalised correlation reaches 2.
    factors = Factors(2.0 * ~is_chosen, np.zeros(len(is_chosen)))
    return NullModel(loss, factors).block(np.array([row]), 1.0)


class _SquaresStages(Stages):
    def __init__(self, loss: Loss, null: NullModel, lambdas: np.ndarray, tol: float) -> None:
        self.loss, self.null = loss, null
        p, n = len(null.factors.l1), loss.num_rows
        self.max_columns = _max_columns(loss.design) if isinstance(loss, FromRows) else 2 * p + 1000
        l1, l2 = (factor[loss.moments.x_scale > 0] for factor in null.factors)
        self._is_ridge, is_elastic = l2.any() and not l1.any(), l1.any() and np.all(l2[l1 > 0] > 0)
        self._suits_dual = isinstance(loss, FromRows) and is_elastic and n <= self.max_columns
        if self._suits_dual:
            # From about here on, n × n systems are cheaper than the working set's.
            self.max_columns = min(self.max_columns, 2 * n + 300)
        exact = _Pivoting(loss, null, tol / 4, self.max_columns)
        start = Point(null.top, spread(null.coef[0], null.columns, p), null.at.correlation[0])
        super().__init__(exact, start, lambdas, tol, tol / 4)

    def solve(self) -> Iterator[Block]:
        loss, null, exact, (l1, l2) = self.loss, self.null, self.exact, self.null.factors
        empty = self.empty_rows(loss.rounding)
        if len(empty) and not np.any((l1 == 0) & (l2 > 0) & (loss.moments.x_scale > 0)):
            yield from self.record(exact, [null.block(empty, self.grid[empty[-1]])], True)

        # For a few λ on tall data, a Cholesky factor each is cheaper than the eigenvectors.
        if self._is_ridge and (isinstance(loss, FromRows) or self.is_missing.sum() > 4):
            yield from self.record(exact, solve_ridge(loss, null, self.grid), False)
        elif isinstance(loss, FromRows) and self._suits_float32(loss):
            yield from self.walk(
                _Pivoting(FromSingleRows(loss), null, self.goal, self.max_columns), False
            )
        yield from self.walk(exact, True)
        if isinstance(loss, FromRows) and self._suits_dual and len(rows := self.open_rows()):
            blocks = dual_newton(loss, null, self.grid, rows, self.start().coef)
            yield from self.record(exact, blocks, False)

        if self.grid[-1] == 0 and self.is_missing[-1]:
            block = _least_squares(loss, np.ones(len(l1), bool), len(self.positive))
            yield from self.record(exact, [block], True)

    def _suits_float32(self, loss: FromRows) -> bool:
        return (
            self.tol >= 1e-6
            and loss.design.X.size >= _SINGLE_FROM_ENTRIES
            and len(self.open_rows()) > 0
            and loss.moments.suit_float32()
        )
