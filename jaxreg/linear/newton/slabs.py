"""The design restricted to a working set. Variable j·K + k is column j in response k of K."""

import abc
import functools
import operator

import numpy as np

from jaxreg.linear.cache import ColumnCache, GramCache
from jaxreg.linear.factor import submatrix, thin_product
from jaxreg.linear.families import Curvature
from jaxreg.linear.sparse import SparseDesign

_CHUNK_ENTRIES = 2**21


class Slab(abc.ABC):
    def __init__(
        self, slots: np.ndarray, responses: np.ndarray, width: int, count: int, dtype: type
    ) -> None:
        """`slots` place each variable among `width` columns, and there are `count` responses."""
        self.slots, self.responses, self.dtype = slots, responses, dtype
        self._shape, self._places = (count, width), responses * width + slots

    @abc.abstractmethod
    def _combine(self, coef: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _correlate(self, residuals: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _squares(self, weights: np.ndarray) -> np.ndarray: ...

    def _variables(self, per_column: np.ndarray) -> np.ndarray:
        return per_column.reshape(-1, self._shape[0] * self._shape[1]).take(self._places, 1)

    def predict(self, coef: np.ndarray) -> np.ndarray:
        count, width = self._shape
        full: np.ndarray = np.zeros((len(coef), count * width), self.dtype)
        full[:, self._places] = coef
        return self._combine(full.reshape(len(coef) * count, width)).reshape(len(coef), count, -1)

    def correlate(self, residuals: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        products = self._correlate(residuals.reshape(-1, residuals.shape[-1]))
        return self._variables(products).astype(dtype, copy=False)

    def diagonal(self, curvature: Curvature) -> np.ndarray:
        """At least the Hessian's diagonal."""
        return self._variables(self._squares(curvature.diagonal))[0]

    def hessian_rows(self, curvature: Curvature, count: int) -> np.ndarray:
        """The first `count` rows of the Hessian."""
        size, step = len(self.slots), max(_CHUNK_ENTRIES // curvature.diagonal.size, 1)
        rows: np.ndarray = np.empty((count, size), self.dtype)
        for start in range(0, count, step):
            units = np.eye(min(step, count - start), size, start)
            rows[start : start + step] = self.correlate(curvature.times(self.predict(units)))
        return rows

    def hessian(self, curvature: Curvature) -> np.ndarray:
        return self.hessian_rows(curvature, len(self.slots))


class DenseSlab(Slab):
    def __init__(
        self, cache: ColumnCache, grams: GramCache | None, variables: np.ndarray, count: int
    ) -> None:
        """`grams` has the products of the cache's columns, if their weights never change."""
        self._grams = grams
        columns, responses = np.divmod(variables, count)
        cache.load(np.unique(columns))
        self._values = cache.values
        slots, dtype = cache.slot_of[columns], self._values.dtype.type
        super().__init__(slots, responses, len(self._values), count, dtype)

    def _combine(self, coef: np.ndarray) -> np.ndarray:
        return thin_product(coef, self._values)

    def _correlate(self, residuals: np.ndarray) -> np.ndarray:
        return thin_product(residuals, self._values.T)

    def _squares(self, weights: np.ndarray) -> np.ndarray:
        return np.stack([np.einsum("jn,jn,n->j", self._values, self._values, w) for w in weights])

    def weighted(
        self, slots: np.ndarray, weights: np.ndarray, part: slice = slice(None)
    ) -> np.ndarray:
        """Columns times the roots of the weights."""
        block = self._values[slots, part]
        block *= np.sqrt(weights[part])
        return block

    def gram(self, slots: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self._grams:
            return submatrix(self._grams.update(), slots, slots)
        blocks = (self.weighted(slots, weights, part) for part in self._parts(len(slots)))
        return functools.reduce(operator.iadd, (block @ block.T for block in blocks))

    def _parts(self, size: int) -> list[slice]:
        step = max(_CHUNK_ENTRIES // max(size, 1), 1024)
        return [slice(start, start + step) for start in range(0, self._values.shape[1], step)]

    def hessian(self, curvature: Curvature) -> np.ndarray:
        size = len(self.slots)
        if len(curvature.diagonal) == 1:
            hessian = self.gram(self.slots, curvature.diagonal[0])
        else:
            hessian = np.zeros((size, size), self.dtype)
            for response, weights in enumerate(curvature.diagonal):
                own = np.flatnonzero(self.responses == response)
                hessian[np.ix_(own, own)] = self.gram(self.slots[own], weights)
        if curvature.is_coupled:
            for part in [slice(None)] if curvature.couples_rows else self._parts(size):
                block = curvature.coupling(self._values[self.slots, part], self.responses, part)
                hessian -= block @ block.T
        return hessian


class SparseSlab(Slab):
    """The intercept's column of ones comes after the design's own."""

    def __init__(
        self, design: SparseDesign, variables: np.ndarray, count: int, dtype: type
    ) -> None:
        columns, slots = np.unique(variables // count, return_inverse=True)
        self._design = design.part(columns[columns < design.shape[1]], dtype)
        super().__init__(slots, variables % count, self._design.shape[1] + 1, count, dtype)

    def _combine(self, coef: np.ndarray) -> np.ndarray:
        eta = self._design.combine(coef[:, :-1])
        eta += coef[:, -1:]
        return eta

    def _correlate(self, residuals: np.ndarray) -> np.ndarray:
        return np.column_stack([self._design.correlate(residuals), residuals.sum(1)])

    def _squares(self, weights: np.ndarray) -> np.ndarray:
        return np.column_stack([self._design.squares(weights), weights.sum(1)])

    def hessian(self, curvature: Curvature) -> np.ndarray:
        if curvature.is_coupled or len(curvature.diagonal) > 1:
            return super().hessian(curvature)
        full: np.ndarray = np.empty((self._shape[1], self._shape[1]), self.dtype)
        full[:-1, :-1] = self._design.gram(curvature.diagonal[0])
        full[-1] = full[:, -1] = self._correlate(curvature.diagonal)[0]
        return full[np.ix_(self.slots, self.slots)]
