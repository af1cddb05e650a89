"""Ridge on the host in closed form, for all λ from one eigendecomposition.

What the unpenalised columns can explain is taken out first, and given back to them last.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg

from jaxreg.linear.blocks import Block, certify
from jaxreg.linear.factor import submatrix
from jaxreg.linear.from_rows import FromRows
from jaxreg.linear.loss import Loss
from jaxreg.linear.null_model import NullModel
from jaxreg.linear.scaling import reciprocal

# From some λ to one row each.
Solver = Callable[[np.ndarray], np.ndarray]

_ROWS = 20


def _shifted_solver(matrix: np.ndarray, target: np.ndarray) -> Solver:
    """λ ↦ (matrix + λI)⁻¹ target, without the null space. This overwrites `matrix`."""
    values, vectors = scipy.linalg.eigh(matrix.T, overwrite_a=True, check_finite=False)
    is_real = values > len(values) * np.finfo(float).eps * max(values[-1], 0)
    loadings = target @ vectors * is_real
    return lambda lambdas: loadings * reciprocal(values * is_real + lambdas[:, None]) @ vectors.T


def _by_kernel(loss: FromRows, null: NullModel) -> Solver:
    """Through an n × n matrix, for wide data."""
    design, variances = loss.design, reciprocal(null.factors.l2)
    kernel = np.zeros((loss.num_rows, loss.num_rows))
    for part, columns in design.chunks():
        columns *= np.sqrt(variances[part, None])
        kernel += columns.T @ columns
    free, triangle = np.linalg.qr(design.columns(null.columns).T)
    kernel -= free @ (free.T @ kernel)
    kernel -= (kernel @ free) @ free.T
    duals = _shifted_solver(kernel, loss.y)

    def solve(lambdas: np.ndarray) -> np.ndarray:
        coef = design.correlate(loss.centred(duals(lambdas))) * variances
        if len(null.columns):
            rest = (loss.y - design.combine(coef)) @ free
            coef[:, null.columns] = np.linalg.solve(triangle, rest.T).T
        return coef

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
    scaled = _shifted_solver(rest, null.at.correlation[0] * spreads)

    def solve(lambdas: np.ndarray) -> np.ndarray:
        coef = scaled(lambdas) * spreads
        coef[:, null.columns] = null.coef - coef @ explained.T
        return coef

    return solve


def solve_ridge(loss: Loss, null: NullModel, lambdas: np.ndarray) -> Iterator[Block]:
    solve = _by_kernel(loss, null) if isinstance(loss, FromRows) else _by_gram(loss, null)
    columns = np.arange(len(null.factors.l2))
    for start in range(0, len(lambdas), _ROWS):
        lams = lambdas[start : start + _ROWS]
        coef = solve(lams)
        at = loss.evaluate(loss.states(columns, coef))
        gap, _ = certify(loss, null.factors, lams, columns, coef, at)
        yield Block(start + np.arange(len(lams)), columns, coef, gap)
