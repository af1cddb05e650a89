"""A dense design matrix on the host: A in float64, without ever storing it."""

from collections.abc import Iterator

import numpy as np

from jaxreg.linear.inputs import check_finite
from jaxreg.linear.scaling import reciprocal

_EPS = float(np.finfo(float).eps)
_CHUNK_ENTRIES = 2**17


def clean_sd(variance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The standard deviation, or exactly 0 where only rounding separates the values."""
    sd = np.sqrt(np.maximum(variance, 0))
    return np.where(sd <= 4 * _EPS * np.abs(mean), 0, sd)


def moments_of(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and standard deviation along axis 0, accurate under any offset."""
    origin = columns[weights.argmax()].astype(float)
    shifted = columns - origin
    mean = weights @ shifted
    shifted -= mean
    return origin + mean, clean_sd(weights @ np.square(shifted, out=shifted), origin)


class DenseDesign:
    """A = diag(√w) · (X − centre) / scale, for X of any dtype and layout.

    The solvers use `columns`, `correlate`, `combine` and `chunks`, which a sparse design can
    provide as well.
    """

    def __init__(self, X: np.ndarray, weights: np.ndarray, intercept: bool) -> None:
        self.X, self.shape, self.root_weights = X, X.shape, np.sqrt(weights)
        n, p = X.shape
        mean, squares = np.empty(p), np.empty(p)
        self._is_weighted = is_weighted = np.ptp(weights) > 0
        for part, tile in self._tiles(in_place=not is_weighted):
            mean[part] = weights @ tile
            squares[part] = (
                weights @ tile**2 if is_weighted else np.einsum("ij,ij->j", tile, tile) / n
            )
        variance = squares - mean**2
        sd = np.sqrt(np.maximum(variance, 0))
        # Centring as a correction loses digits if a column lies far from zero, or is constant.
        self._far = np.flatnonzero(~(mean**2 <= 1e3 * variance))
        for index in self._far_parts():
            mean[index], sd[index] = moments_of(X[:, index], weights)
        check_finite("X", X, summary=mean + sd)
        self.centre = mean if intercept else np.zeros_like(mean)
        self.sd, self.scale = sd, sd if intercept else np.hypot(sd, mean)
        self._inverse_scale = reciprocal(self.scale)

    def _slices(self, count: int) -> Iterator[slice]:
        """Runs of columns that fit in cache or, for tall data, fill whole cache lines."""
        n, p = self.shape
        width = max(_CHUNK_ENTRIES // n, min(64, p // 16), 1)
        return (slice(start, start + width) for start in range(0, count, width))

    def _far_parts(self) -> Iterator[np.ndarray]:
        return (self._far[part] for part in self._slices(len(self._far)))

    def _tiles(self, in_place: bool = True) -> Iterator[tuple[slice, np.ndarray]]:
        """X in float64: all at once if BLAS can read it where it is."""
        if in_place and self.X.dtype == float and self.X.flags.forc:
            return iter([(slice(None), self.X)])
        return ((part, self.X[:, part].astype(float)) for part in self._slices(self.shape[1]))

    def columns(self, index: np.ndarray | slice) -> np.ndarray:
        """Some columns of A, as the rows of a new array."""
        block = self.X[:, index].T - self.centre[index, None]
        if self._is_weighted:
            block *= self.root_weights
        block *= self._inverse_scale[index, None] * (
            1 if self._is_weighted else self.root_weights[0]
        )
        return block

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """All columns of A, a few at a time."""
        return ((part, self.columns(part)) for part in self._slices(self.shape[1]))

    def correlate(self, residuals: np.ndarray, rough: bool = False) -> np.ndarray:
        """residuals · A. With an intercept they must sum to zero, so that the centres drop out.

        If `rough`, float32 data is multiplied in float32, which spares converting it.
        """
        weighted = residuals * self.root_weights
        if rough and self.X.dtype == np.float32:
            result = (weighted.astype(np.float32) @ self.X).astype(float)
        else:
            result = np.empty((len(residuals), self.shape[1]))
            for part, tile in self._tiles():
                np.matmul(weighted, tile, out=result[:, part])
        result *= self._inverse_scale
        for index in self._far_parts():
            result[:, index] = residuals @ self.columns(index).T
        return result

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """coef · Aᵀ."""
        return np.asarray(sum(coef[:, part] @ block for part, block in self.chunks()))
