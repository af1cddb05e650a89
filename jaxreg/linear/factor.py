"""Dense linear algebra: thin products, and factorisations of Gram matrices."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack


def thin_product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix for a few rows, arranged as OpenBLAS's float32 kernels like it."""
    count = len(rows)
    if matrix.dtype != np.float32 or matrix.size < 2**17 or count == 1:
        return rows @ matrix
    # 16 rows take less time than 13.
    if padding := -count % (8 if count > 4 else 4):
        rows = np.concatenate([rows, np.zeros((padding, rows.shape[1]), rows.dtype)])
    if matrix.flags.f_contiguous and matrix.size < 2**22:
        return np.ascontiguousarray((matrix.T @ rows.T).T[:count])
    return (rows @ matrix)[:count]


def submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[:, : columns.max(initial=0) + 1][rows].take(columns, 1)


def independent(gram: np.ndarray) -> np.ndarray:
    """The positions of a basis among unit columns with this Gram matrix."""
    _, order, rank, _ = lapack.dpstrf(gram, tol=1e-14 * max(len(gram) ** 0.5, 4))
    return np.sort(order[:rank] - 1)


def basis_among(
    columns: np.ndarray, gram_of: Callable[[np.ndarray], np.ndarray], max_rank: int
) -> np.ndarray:
    """A basis of these columns, found without a Gram matrix of them all, which may be very many."""
    basis = columns[:0]
    for start in range(0, len(columns), 1024):
        basis = np.concatenate([basis, columns[start : start + 1024]])
        basis = basis[independent(gram_of(basis))]
        if len(basis) >= max_rank:
            break
    return basis


def invert_factor(matrix: np.ndarray) -> bool:
    """Overwrite a matrix with the inverse of its Cholesky factor. False if it has none.

    SciPy has this, but brings a second BLAS whose idle threads spin against NumPy's, which makes
    a path three times slower. So this recursion leaves all large work to NumPy's products.
    """
    half = len(matrix) // 2
    if half <= 32:
        factor, info = lapack.dpotrf(matrix, lower=True)
        matrix[:] = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        return bool(info == 0)
    head, tail = matrix[:half, :half], matrix[half:, half:]
    if not invert_factor(head):
        return False
    below = matrix[half:, :half] @ head.T
    tail -= below @ below.T
    if not invert_factor(tail):
        return False
    matrix[half:, :half], matrix[:half, half:] = tail @ (-below @ head), 0
    return True


def inverse_factor(gram: np.ndarray, positions: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """R with RᵀR = (a submatrix of `gram` + diag(ridge))⁻¹."""
    # Rounding can make a nearly singular matrix indefinite. The next round corrects the jitter.
    for jitter in (0, 1e-13, 1e-11, 1e-8, 1e-4):
        matrix = submatrix(gram, positions, positions)
        matrix.flat[:: len(matrix) + 1] += ridge + jitter
        if invert_factor(matrix):
            break
    return matrix
