"""Ridge on the host in closed form, for all λ from one eigendecomposition.

What the unpenalised columns can explain is taken out first, and given back to them last.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg

from jaxreg.linear.blocks import Block
from jaxreg.linear.factor import submatrix
from jaxreg.linear.scaling import reciprocal
from jaxreg.linear.squares.from_rows import FromRows
from jaxreg.linear.squares.loss import Loss, certify
from jaxreg.linear.squares.null_model import NullModel

# From some λ to one row each.
Solver = Callable[[np.ndarray], np.ndarray]


class FreeColumns:
    """The span of the unpenalised columns, among the n residuals."""

    def __init__(self, loss: FromRows, null: NullModel) -> None:
        self._loss, self._columns = loss, null.columns
        self._basis, self._triangle = np.linalg.qr(loss.design.columns(null.columns).T)

    def part_of(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self._basis @ self._basis.T

    def without(self, kernel: np.ndarray) -> np.ndarray:
        """Project the span out of both sides of a symmetric matrix, in place."""
        if len(self._columns):
            kernel -= self.part_of(kernel)
            kernel -= self.part_of(kernel.T).T
        return kernel

    def fill_in(self, coef: np.ndarray) -> np.ndarray:
        """Set their coefficients, in place, by least squares on what the others leave."""
        if len(self._columns):
            rest = (self._loss.y - self._loss.design.combine(coef)) @ self._basis
            coef[:, self._columns] = np.linalg.solve(self._triangle, rest.T).T
        return coef


def _shifted_solver(matrix: np.ndarray, target: np.ndarray, size: float) -> Solver:
    """λ ↦ (matrix + λI)⁻¹ target, without the null space. This overwrites `matrix`.

    `size` is its trace before anything was projected out, which sets its rounding.
    """
    values, vectors = scipy.linalg.eigh(matrix.T, overwrite_a=True, check_finite=False)
    is_real = values > 16 * np.finfo(float).eps * size
    loadings = target @ vectors * is_real
    return lambda lambdas: loadings * reciprocal(values * is_real + lambdas[:, None]) @ vectors.T


def _by_kernel(loss: FromRows, null: NullModel) -> Solver:
    """Through an n × n matrix, for wide data."""
    design, variances = loss.design, reciprocal(null.factors.l2)
    kernel = np.zeros((loss.num_rows, loss.num_rows))
    for part, columns in design.chunks():
        columns *= np.sqrt(variances[part, None])
        kernel += columns.T @ columns
    free = FreeColumns(loss, null)
    size = kernel.trace()
    duals = _shifted_solver(free.without(kernel), loss.y - free.part_of(loss.y), size)

    def solve(lambdas: np.ndarray) -> np.ndarray:
        dual = duals(lambdas)
        dual = loss.centred(dual - free.part_of(dual))
        return free.fill_in(design.correlate(dual) * variances)

    return solve


def _by_gram(loss: Loss, null: NullModel) -> Solver:
    """Through a p × p matrix, for tall data."""
    spreads = np.sqrt(reciprocal(null.factors.l2))
    gram, positions = loss.hessian(np.arange(len(spreads)))
    free = positions[null.columns]
    cross = submatrix(gram, free, positions)
    explained = np.linalg.solve(submatrix(gram, free, free), cross)
    rest = submatrix(gram, positions, positions)
    rest -= cross.T @ explained
    rest *= spreads
    rest *= spreads[:, None]
    scaled = _shifted_solver(rest, null.at.correlation[0] * spreads, spreads @ spreads)

    def solve(lambdas: np.ndarray) -> np.ndarray:
        coef = scaled(lambdas) * spreads
        coef[:, null.columns] = null.coef - coef @ explained.T
        return coef

    return solve


def certify_dense(
    loss: Loss, null: NullModel, lambdas: np.ndarray, rows: np.ndarray, solve: Solver
) -> Iterator[Block]:
    """Solve and certify these rows of the grid on all columns, a few at a time."""
    # The gap takes many temporaries of a row's size.
    columns, size = np.arange(len(null.factors.l2)), loss.rows_at_once(copies=8)
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        coef = solve(lambdas[block])
        at = loss.evaluate(loss.states(columns, coef))
        gap, _ = certify(loss, null.factors, lambdas[block], columns, coef, at)
        yield Block(block, columns, coef, gap)


def solve_ridge(loss: Loss, null: NullModel, lambdas: np.ndarray) -> Iterator[Block]:
    solve = _by_kernel(loss, null) if isinstance(loss, FromRows) else _by_gram(loss, null)
    return certify_dense(loss, null, lambdas, np.arange(len(lambdas)), solve)
