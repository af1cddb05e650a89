"""The quadratic model of the loss that a block of λ shares, up to a factor for each."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jaxreg.linear.factor import independent, inverse_factor, thin_product
from jaxreg.linear.families import Curvature
from jaxreg.linear.newton.slabs import DenseSlab, Slab
from jaxreg.linear.scaling import reciprocal

Operator = Callable[[np.ndarray], np.ndarray]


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


def _inverse(matrix: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    root = inverse_factor(matrix, np.arange(len(matrix)), ridge)
    return root.T @ root


class Quadratic:
    """The Hessian H of the penalised variables, with the free ones (which come first) solved out.

    This class applies it through the columns. Its subclasses store it, and can invert it.
    """

    def __init__(self, slab: Slab, curvature: Curvature, num_free: int) -> None:
        self._slab, self._curvature, self.dtype = slab, curvature, slab.dtype
        self._eliminate(slab.hessian_rows(curvature, num_free))

    def _eliminate(self, free_rows: np.ndarray) -> None:
        self._free, free_rows = len(free_rows), free_rows.astype(float, copy=False)
        self._root = _inverse_root(free_rows[:, : self._free])
        self._cross = self._root @ free_rows[:, self._free :]

    def _diagonal(self) -> np.ndarray:
        return self._slab.diagonal(self._curvature)[self._free :]

    def diagonal(self) -> np.ndarray:
        """About that of H, and positive."""
        diagonal = self._diagonal().astype(float)
        return np.maximum(diagonal, 1e-8 * diagonal.max() + 1e-30)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self._free:
            vectors = self.complete(vectors, np.zeros((len(vectors), self._free)))
        bend = self._curvature.times(self._slab.predict(vectors))
        return self._slab.correlate(bend, self.dtype)[:, self._free :]

    def reduce(self, correlation: np.ndarray) -> np.ndarray:
        """The correlations of the penalised variables once the free ones have taken their step."""
        explained = correlation[:, : self._free] @ self._root.T
        return correlation[:, self._free :] - np.dot(explained, self._cross)

    def complete(self, steps: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """Put before the steps of the penalised variables those that the free ones then take."""
        rest = correlation[:, : self._free] @ self._root.T - steps @ self._cross.T
        return np.concatenate([rest @ self._root, steps], axis=1)


class Stored(Quadratic):
    """If `copies` is above 1, H is the Kronecker product of what is stored and that identity."""

    copies: int

    def _apply(self, vectors: np.ndarray, operator: Operator) -> np.ndarray:
        vectors = vectors.astype(self.dtype, copy=False)
        if self.copies == 1:
            return operator(vectors)
        apart = vectors.reshape(len(vectors), -1, self.copies).swapaxes(1, 2)
        result = operator(apart.reshape(-1, apart.shape[2])).reshape(apart.shape)
        return result.swapaxes(1, 2).reshape(vectors.shape)

    def inverse(self, ridge: np.ndarray) -> Operator:
        """The product with (H + diag(ridge))⁻¹."""
        raise NotImplementedError


class Formed(Stored):
    """H as a matrix."""

    def __init__(self, slab: Slab, curvature: Curvature, num_free: int, copies: int) -> None:
        self.copies, self.dtype = copies, slab.dtype
        if copies > 1 and isinstance(slab, DenseSlab):
            self.matrix = slab.gram(slab.slots[::copies], curvature.diagonal[0])
            self._eliminate(np.empty((0, len(slab.slots))))
            return
        hessian = slab.hessian(curvature)
        self._eliminate(hessian[:num_free])
        self.matrix = hessian[num_free:, num_free:]
        if num_free:
            cross = self._cross.astype(hessian.dtype)
            explained = np.dot(cross.T, cross)
            self.matrix = np.subtract(self.matrix, explained, out=explained)

    def _diagonal(self) -> np.ndarray:
        return self.matrix.diagonal().repeat(self.copies)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self._apply(vectors, lambda rows: thin_product(rows, self.matrix.T))

    def inverse(self, ridge: np.ndarray) -> Operator:
        inverse = _inverse(self.matrix, ridge[:: self.copies])
        return lambda vectors: self._apply(vectors, lambda rows: thin_product(rows, inverse.T))


class LowRank(Stored):
    """H = BBᵀ for a diagonal curvature, which is smaller than H with more variables than rows."""

    def __init__(self, slab: DenseSlab, curvature: Curvature, num_free: int, copies: int) -> None:
        self.copies, self.dtype = copies, slab.dtype
        factor = slab.weighted(slab.slots[::copies], curvature.diagonal[0])
        free, self._factor = factor[:num_free], factor[num_free:]
        self._eliminate(free @ factor.T if num_free else np.empty((0, len(slab.slots))))
        if num_free:
            self._factor -= np.dot(
                self._cross.T.astype(self.dtype), (self._root @ free).astype(self.dtype)
            )

    def _diagonal(self) -> np.ndarray:
        return np.vecdot(self._factor, self._factor).repeat(self.copies)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self._apply(
            vectors, lambda rows: thin_product(thin_product(rows, self._factor), self._factor.T)
        )

    def inverse(self, ridge: np.ndarray) -> Operator:
        # By Woodbury's identity.
        units = (ridge[:: self.copies] ** -0.5).astype(self.dtype)
        scaled = self._factor * units[:, None]
        core = _inverse(scaled.T @ scaled, np.ones(scaled.shape[1]))

        def solve(rows: np.ndarray) -> np.ndarray:
            rows = rows * units
            weights = thin_product(thin_product(rows, scaled), core.T)
            return (rows - thin_product(weights, scaled.T)) * units

        return lambda vectors: self._apply(vectors, solve)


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
