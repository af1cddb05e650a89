"""Host solvers for models with too many active columns for a Gram matrix of them."""

from collections.abc import Iterator

import jax
import numpy as np
import scipy.linalg

from jaxreg.linear.from_rows import FromRows
from jaxreg.linear.refinement import (
    BLOCK_SIZE,
    MAX_ROUNDS,
    corrections,
    hessian_of,
    net_correlation,
)
from jaxreg.linear.scaling import Factors, reciprocal
from jaxreg.linear.working_sets import Block, NullModel, certify


def wide_ridge(loss: FromRows, null: NullModel, lambdas: np.ndarray) -> Iterator[Block]:
    """Ridge in closed form, for all λ from one eigendecomposition of the n × n kernel."""
    design, variances = loss.design, reciprocal(null.factors.l2)
    n, p = design.shape
    kernel = np.zeros((n, n))
    for part, columns in design.chunks():
        columns *= np.sqrt(variances[part, None])
        kernel += columns.T @ columns
    # What the unpenalised columns can explain is taken out first, and given back to them last.
    free, triangle = np.linalg.qr(design.columns(null.columns).T)
    kernel -= free @ (free.T @ kernel)
    kernel -= (kernel @ free) @ free.T
    values, vectors = scipy.linalg.eigh(kernel.T, overwrite_a=True, check_finite=False)
    del kernel
    is_real = values > n * np.finfo(float).eps * max(values[-1], 0)
    loadings = loss.y @ vectors * is_real

    for start in range(0, len(lambdas), 2 * BLOCK_SIZE):
        lams = lambdas[start : start + 2 * BLOCK_SIZE]
        dual = loadings * reciprocal(values * is_real + lams[:, None]) @ vectors.T
        coef = design.correlate(loss.centred(dual)) * variances
        if len(null.columns):
            rest = (loss.y - design.combine(coef)) @ free
            coef[:, null.columns] = np.linalg.solve(triangle, rest.T).T
        columns = np.arange(p)
        gap, _ = certify(
            null.factors, lams, columns, coef, loss.evaluate(loss.states(columns, coef))
        )
        yield Block(start + np.arange(len(lams)), columns, coef, gap)


@jax.jit
def _corrections(columns: jax.Array, *arguments: jax.Array) -> jax.Array:
    return corrections(hessian_of(columns), *arguments)


def _float32_columns(loss: FromRows) -> jax.Array:
    n, p = loss.design.shape
    # JAX uses a host array without copying it only if it is aligned to 64 bytes.
    padded = np.empty(n * p + 16, np.float32)
    columns = padded[-padded.ctypes.data % 64 // 4 :][: n * p].reshape(p, n)
    for part, block in loss.design.chunks():
        columns[part] = block
    return jax.device_put(columns, may_alias=True)


def matrix_free(
    loss: FromRows,
    factors: Factors,
    lambdas: np.ndarray,
    rows: np.ndarray,
    start: np.ndarray,
    goal: float,
) -> Iterator[Block]:
    """Solve these rows by float32 FISTA on all columns, refined and certified in float64."""
    loss.forget()
    device_columns, columns = _float32_columns(loss), np.arange(len(start))
    size = min(BLOCK_SIZE, len(rows))
    for first in range(0, len(rows), size):
        block = rows[first : first + size]
        lams = lambdas[np.pad(block, (0, size - len(block)), mode="edge")]
        l1, l2 = (lams[:, None] * factor for factor in factors)
        coef = np.tile(start, (size, 1))
        for level in range(MAX_ROUNDS // 2):
            at = loss.evaluate(loss.states(columns, coef))
            gap, _ = certify(factors, lams, columns, coef, at)
            if (level >= 2 and np.all(gap <= goal)) or level + 1 == MAX_ROUNDS // 2:
                break
            net = net_correlation(coef, at.correlation, l1, l2)
            single = [array.astype(np.float32) for array in (coef, net, l1, l2)]
            is_open = (gap > goal) | (level < 2)
            delta = np.asarray(_corrections(device_columns, *single, np.float32(level), is_open))
            coef = np.where(delta == -single[0], 0, coef + delta)
        start = coef[-1]
        yield Block(block, columns, coef[: len(block)], gap[: len(block)])
