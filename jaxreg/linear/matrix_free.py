"""The host solver for models with too many active columns for a Gram matrix of them."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxreg.linear.blocks import Block, certify
from jaxreg.linear.from_rows import FromRows
from jaxreg.linear.refinement import (
    BLOCK_SIZE,
    MAX_ROUNDS,
    corrections,
    hessian_of,
    net_correlation,
)
from jaxreg.linear.scaling import Factors


@jax.jit
def _corrections(columns: jax.Array, *arguments: jax.Array) -> jax.Array:
    return corrections(hessian_of(columns), *arguments)


def _float32_columns(loss: FromRows) -> jax.Array:
    n, p = loss.design.shape
    # JAX uses a host array without copying it only if it is aligned to 64 bytes.
    padded = np.empty(n * p + 16, np.float32)
    columns = padded[-padded.ctypes.data % 64 // 4 :][: n * p].reshape(n, p)
    for part, block in loss.design.chunks():
        columns[:, part] = block.T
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
            gap, _ = certify(loss, factors, lams, columns, coef, at)
            if (level >= 2 and np.all(gap <= goal)) or level + 1 == MAX_ROUNDS // 2:
                break
            net = net_correlation(coef, at.correlation, l1, l2)
            single = [array.astype(np.float32) for array in (coef, net, l1, l2)]
            is_open = (gap > goal) | (level < 2)
            delta = np.asarray(_corrections(device_columns, *single, np.float32(level), is_open))
            coef = np.where(delta == -single[0], 0, coef + delta)
        start = coef[-1]
        yield Block(block, columns, coef[: len(block)], gap[: len(block)])
