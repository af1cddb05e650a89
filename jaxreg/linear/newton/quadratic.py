"""The quadratic model of the loss that a block of λ shares, up to a factor for each."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxreg.linear.factor import independent, inverse_factor
from jaxreg.linear.families import Curvature
from jaxreg.linear.newton.slabs import DenseSlab, Slab
from jaxreg.linear.scaling import reciprocal


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """R such that RᵀR inverts the matrix on a basis of its columns."""
    units = reciprocal(np.sqrt(np.maximum(matrix.diagonal(), 0)))
    if len(matrix) <= 1:
        return np.diag(units)
    scaled = matrix * units * units[:, None]
    basis = independent(scaled)
    root = np.zeros((len(basis), len(matrix)))
    if len(basis):
        root[:, basis] = inverse_factor(scaled, basis, np.zeros(len(basis))) * units[basis]
    return root


class Quadratic:
    """The Hessian H of the penalised variables, with the free ones (which come first) solved out.

    Attributes:
        matrix: H, or None if it is too large to form.
        copies: if above 1, H is the Kronecker product of `matrix` and that identity.
    """

    def __init__(
        self, slab: Slab, curvature: Curvature, num_free: int, is_formed: bool, copies: int
    ) -> None:
        self._slab, self._curvature, self._free, self.copies = slab, curvature, num_free, copies
        self.matrix: np.ndarray | None = None
        if copies > 1 and isinstance(slab, DenseSlab):
            self.matrix = slab.gram(slab.slots[::copies], curvature.diagonal[0])
            head = np.empty((0, len(slab.slots)))
        elif is_formed:
            hessian = slab.hessian(curvature)
            head, self.matrix = hessian[:num_free], hessian[num_free:, num_free:]
        else:
            head = slab.hessian_rows(curvature, num_free)
        self._root = _inverse_root(head[:, :num_free])
        self._cross = self._root @ head[:, num_free:]
        if self.matrix is not None and num_free:
            self.matrix = self.matrix - np.dot(self._cross.T, self._cross)

    def diagonal(self) -> np.ndarray:
        """About that of H, and positive."""
        if self.matrix is None:
            diagonal = self._slab.diagonal(self._curvature)[self._free :]
        else:
            diagonal = self.matrix.diagonal().repeat(self.copies)
        return np.maximum(diagonal, 1e-8 * diagonal.max() + 1e-30)

    def product(self, vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """With a symmetric matrix that is laid out like `matrix`."""
        vectors = vectors.astype(matrix.dtype, copy=False)
        if self.copies == 1:
            return vectors @ matrix
        apart = vectors.reshape(len(vectors), -1, self.copies).swapaxes(1, 2)
        result = (apart.reshape(-1, len(matrix)) @ matrix).reshape(apart.shape)
        return result.swapaxes(1, 2).reshape(vectors.shape)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.product(vectors, self.matrix)
        change = self._slab.predict(self.complete(vectors, np.zeros((len(vectors), self._free))))
        return self._slab.correlate(self._curvature.times(change))[:, self._free :]

    def reduce(self, correlation: np.ndarray) -> np.ndarray:
        """The correlations of the penalised variables once the free ones have taken their step."""
        explained = correlation[:, : self._free] @ self._root.T
        return correlation[:, self._free :] - np.dot(explained, self._cross)

    def complete(self, steps: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """Put before the steps of the penalised variables those that the free ones then take."""
        rest = correlation[:, : self._free] @ self._root.T - steps @ self._cross.T
        return np.concatenate([rest @ self._root, steps], axis=1)


class Subproblem(NamedTuple):
    """Per row, minimise scale·δᵀHδ / 2 − correlation·δ + penalty(coef + δ), to within `goal`."""

    coef: np.ndarray
    correlation: np.ndarray
    scale: np.ndarray
    lam: np.ndarray
    deviance: np.ndarray
    goal: np.ndarray


class InnerSolver(Protocol):
    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        """The steps δ, and the penalty's share of the gap after them."""
