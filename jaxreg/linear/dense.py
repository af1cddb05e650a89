"""A dense design matrix on the host: A in float64, without ever storing it."""

import copy
from collections.abc import Iterator

import numpy as np

from jaxreg.linear.factor import thin_product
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
    """A = diag(√w) · (X − centre) / scale, for X of any dtype and layout."""

    def __init__(self, X: np.ndarray, weights: np.ndarray, intercept: bool) -> None:
        self.X, self.shape, self._intercept = X, X.shape, intercept
        # X in float32, once it is made. The copies for the folds share this list.
        self._single: list[np.ndarray] = []
        n, p = X.shape
        mean, squares = np.empty(p), np.empty(p)
        is_weighted = np.ptp(weights) > 0
        for part, tile in self._tiles(in_place=not is_weighted):
            mean[part] = weights @ tile
            squares[part] = (
                weights @ tile**2 if is_weighted else np.einsum("ij,ij->j", tile, tile) / n
            )
        self._sums = weights, mean.copy(), squares
        self._set_moments(weights, mean, squares, squares)

    def _set_moments(
        self, weights: np.ndarray, mean: np.ndarray, squares: np.ndarray, rounded_at: np.ndarray
    ) -> None:
        self.root_weights, self._is_weighted = np.sqrt(weights), np.ptp(weights) > 0
        variance = squares - mean**2
        sd = np.sqrt(np.maximum(variance, 0))
        # Centring as a correction loses digits if a column lies far from zero, or is constant.
        self._far = np.flatnonzero(~(rounded_at <= 1e3 * variance))
        for index in self._far_parts():
            mean[index], sd[index] = moments_of(self.X[:, index], weights)
        check_finite("X", self.X, summary=mean + sd)
        self.centre = mean if self._intercept else np.zeros_like(mean)
        self.sd, self.scale = sd, sd if self._intercept else np.hypot(sd, mean)
        self._inverse_scale = reciprocal(self.scale)
        self._far = self._far[self.scale[self._far] > 0]

    def without(self, rows: np.ndarray, weights: np.ndarray) -> "DenseDesign":
        """The design for `weights` that drop these rows, from a pass over those rows alone."""
        (all_weights, mean, squares), design = self._sums, copy.copy(self)
        part, shares = self.X[rows].astype(float, copy=False), all_weights[rows]
        rest = np.delete(all_weights, rows).sum()
        mean = (mean - shares @ part) / rest
        left = (squares - shares @ np.square(part, out=part)) / rest
        design._set_moments(weights, mean, left, squares / rest)
        return design

    @property
    def nbytes(self) -> int:
        """The size of X, counted as float32 or wider."""
        return self.X.size * max(self.X.itemsize, 4)

    def unweighted(self) -> "DenseDesign":
        """The same without the factor diag(√w)."""
        design = copy.copy(self)
        design.root_weights, design._is_weighted = np.ones(len(self.X)), False
        return design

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

    def columns(self, index: np.ndarray | slice, dtype: type = np.float64) -> np.ndarray:
        """Some columns of A, as the rows of a new array."""
        raw = self.X[:, index].T
        block = np.subtract(raw, self.centre[index, None], out=np.empty_like(raw, dtype))
        factor = self._inverse_scale[index, None]
        if self._is_weighted:
            block *= self.root_weights.astype(dtype)
        block *= (factor if self._is_weighted else factor * self.root_weights[0]).astype(dtype)
        return block

    def transposed(self, out: np.ndarray) -> None:
        """Write all columns of an unweighted A to the rows of `out`, in tiles that fit in cache."""
        step, factor = (
            max(2**16 // self.shape[1], 64),
            self._inverse_scale.astype(out.dtype)[:, None],
        )
        for start in range(0, len(self.X), step):
            part = out[:, start : start + step]
            part[:] = (self.X[start : start + step] - self.centre).T
            part *= factor

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """All columns of A, a few at a time."""
        return ((part, self.columns(part)) for part in self._slices(self.shape[1]))

    def in_float32(self) -> np.ndarray:
        """X for rough products, centred if its offsets would cost digits."""
        if not self._single and np.any(np.abs(self.centre) > self.scale):
            self._single.append(
                np.subtract(self.X, self.centre, out=np.empty_like(self.X, np.float32))
            )
        elif not self._single:
            self._single.append(self.X.astype(np.float32, copy=not self.X.flags.forc))
        return self._single[0]

    def correlate(self, residuals: np.ndarray, rough: np.ndarray | None = None) -> np.ndarray:
        """residuals · A. With an intercept they must sum to zero, so that the centres drop out.

        `rough` is X in float32, to multiply by in place of X in float64.
        """
        weighted = residuals * self.root_weights.astype(residuals.dtype, copy=False)
        if rough is not None:
            result = thin_product(weighted.astype(np.float32, copy=False), rough)
        else:
            result = np.empty((len(residuals), self.shape[1]))
            for part, tile in self._tiles():
                np.matmul(weighted, tile, out=result[:, part])
        result *= self._inverse_scale.astype(result.dtype, copy=False)
        for index in self._far_parts():
            result[:, index] = residuals @ self.columns(index).T
        return result

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """coef · Aᵀ."""
        return np.asarray(sum(coef[:, part] @ block for part, block in self.chunks()))
