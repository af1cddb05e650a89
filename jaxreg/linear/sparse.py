"""A sparse design matrix on the host. Centring is a correction, so X stays sparse."""

import copy
from typing import Self

import numpy as np
import scipy.sparse

from jaxreg.linear.dense import clean_sd
from jaxreg.linear.inputs import check_finite
from jaxreg.linear.scaling import reciprocal


def _like(X: scipy.sparse.csc_array, values: np.ndarray) -> scipy.sparse.csc_array:
    """The pattern of X, with other values."""
    return scipy.sparse.csc_array((values, X.indices, X.indptr), X.shape)


class SparseDesign:
    """Z = (X − centre) / scale, with moments that are weighted and rows that are not."""

    def __init__(self, X: scipy.sparse.csc_array, weights: np.ndarray, intercept: bool) -> None:
        self.shape, counts = X.shape, np.diff(X.indptr)
        values, pattern = X.data.astype(float, copy=False), _like(X, np.ones(X.nnz))
        mean = weights @ _like(X, values)
        # Counted, because a sum of weights would miss 1 by a rounding error for a full column.
        has_zeros = (weights > 0) @ pattern < np.count_nonzero(weights)
        of_zeros = np.where(has_zeros, np.maximum(1 - weights @ pattern, 0), 0)
        shifted = values - mean.repeat(counts)
        drift = weights @ _like(X, shifted) - of_zeros * mean
        variance = weights @ _like(X, shifted * shifted) + of_zeros * mean**2 - drift**2
        check_finite("X", X, summary=variance)
        self.sd = clean_sd(variance, mean)
        self.centre = mean + drift if intercept else np.zeros_like(mean)
        self.scale = self.sd if intercept else np.hypot(self.sd, mean)
        # A column without zeros is centred in place, since it can lie far from zero.
        inverse, origin = reciprocal(self.scale), np.where(counts == len(weights), self.centre, 0)
        self.scaled = _like(X, (values - origin.repeat(counts)) * inverse.repeat(counts))
        self.shift = (self.centre - origin) * inverse

    @property
    def nbytes(self) -> int:
        return self.scaled.data.nbytes + self.scaled.indices.nbytes

    def part(self, index: np.ndarray, dtype: type) -> Self:
        """Some columns, for products only."""
        part = copy.copy(self)
        part.scaled = self.scaled[:, index].astype(dtype, copy=False)
        part.shift, part.shape = self.shift[index].astype(dtype), part.scaled.shape
        return part

    def columns(self, index: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Some columns of Z, as the rows of a dense array."""
        block = self.scaled[:, index].astype(dtype, copy=False).T.toarray()
        block -= self.shift[index, None].astype(dtype)
        return block

    def correlate(self, residuals: np.ndarray) -> np.ndarray:
        """residuals · Z."""
        return residuals @ self.scaled - residuals.sum(1, keepdims=True) * self.shift

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """coef · Zᵀ."""
        return np.subtract((self.scaled @ coef.T).T, (coef @ self.shift)[:, None], order="C")

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """weights · Z², entry by entry."""
        plain = weights @ _like(self.scaled, self.scaled.data**2)
        return plain - self.shift * (weights @ self.scaled + self.correlate(weights))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Zᵀ·diag(weights)·Z."""
        weighted = _like(self.scaled, self.scaled.data * weights[self.scaled.indices])
        gram, sums = (self.scaled.T @ weighted).toarray(), weighted.sum(0)
        gram -= np.outer(sums, self.shift)
        gram -= np.outer(self.shift, sums - weights.sum() * self.shift)
        return gram
