"""What the host solvers pass around: solutions for several λ on a working set."""

from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """Solutions at some positions of the λ grid, which are zero outside `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    coef: np.ndarray
    gap: np.ndarray

    def part(self, which: np.ndarray | slice) -> "Block":
        return Block(self.rows[which], self.columns, self.coef[which], self.gap[which])


class Evaluation(NamedTuple):
    """For each solution, its dual point's correlations with all columns, and its deviance."""

    correlation: np.ndarray
    residual: np.ndarray


def rows_at_once(data_bytes: int, row_length: int) -> int:
    """How many float64 rows fit in half the size of the data, or in 16 MB."""
    return min(max(max(data_bytes // 2, 2**24) // (8 * row_length), 1), 128)


def float64_noise(coef: np.ndarray) -> np.ndarray:
    return 8 * np.finfo(float).eps * (1 + np.sqrt(np.vecdot(coef, coef)))[:, None]


def spread(coef: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """Rows of length `size`, with `coef` in `columns` and zeros elsewhere."""
    full = np.zeros((*coef.shape[:-1], size))
    full[..., columns] = coef
    return full
