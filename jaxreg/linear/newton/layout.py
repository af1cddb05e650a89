"""How to hold a working set's columns and Hessian, within the memory budget."""

import numpy as np

from jaxreg.linear.cache import ColumnCache, GramCache, WholeCache
from jaxreg.linear.dense import DenseDesign
from jaxreg.linear.families import Curvature, Family
from jaxreg.linear.forms import Form
from jaxreg.linear.newton.pivots import suits_pivots
from jaxreg.linear.newton.quadratic import Formed, LowRank, Quadratic
from jaxreg.linear.newton.slabs import DenseSlab, Slab, SparseSlab
from jaxreg.linear.sparse import SparseDesign

Design = DenseDesign | SparseDesign

# What Hessians and a sparse design's dense working columns may take, beyond twice the size of X.
_FIXED_BYTES = 2**28
# Iterative solvers find active bounds slowly, so pivoting keeps those problems for longer.
_MAX_BOUNDED = 2500
# How many dense entries a product gets through in the time of one sparse entry.
_SPARSE_COST = 25


def _is_worth_forming(side: int, cost: int, budget: int) -> bool:
    """Whether factoring a Hessian beats FISTA, at `cost` per product with the columns."""
    return side <= 1200 or (side**3 <= 4000 * cost and 32 * side**2 <= budget)


class Layout:
    """The design with a column of ones after its own, in one dtype."""

    def __init__(self, design: Design, family: Family, dtype: type) -> None:
        self._design, self._family, self._dtype = design, family, dtype
        self._budget, (n, p) = 2 * design.nbytes + _FIXED_BYTES, design.shape
        if dtype is np.float32 and isinstance(design, DenseDesign) and n >= 2 * p:
            columns: np.ndarray = np.empty((p + 1, n), dtype)
            design.transposed(out=columns[:p])
            columns[p] = 1
            self._cache: ColumnCache = WholeCache(columns)
        else:
            capacity = min(p + 1, 4 * n + 500, self._budget // (16 * n))
            self._cache = ColumnCache(self._columns, (n, p + 1), capacity, dtype)
        self._grams = GramCache(self._cache, family.weights) if family.is_quadratic else None

    def _columns(self, index: np.ndarray) -> np.ndarray:
        n, p = self._design.shape
        columns = self._design.columns(index[index < p], self._dtype)
        return np.vstack([columns, np.ones(n, self._dtype)]) if index[-1] == p else columns

    def correlate(self, residuals: np.ndarray) -> np.ndarray:
        """With all of the design's own columns."""
        if isinstance(self._cache, WholeCache):
            return self._cache.correlate(residuals)[:, :-1]
        if isinstance(self._design, DenseDesign) and self._dtype is np.float32:
            return self._design.correlate(residuals, self._design.in_float32())
        return self._design.correlate(residuals)

    def _sizes(self, variables: np.ndarray) -> tuple[int, int]:
        """The dense entries of these variables' columns, and the cost of a product with them."""
        columns = np.unique(variables // self._family.num_responses)
        entries = self._design.shape[0] * len(columns)
        if isinstance(self._design, DenseDesign):
            return entries, entries
        starts = np.pad(self._design.scaled.indptr, (0, 1))
        return entries, _SPARSE_COST * int(
            np.maximum(starts[columns + 1] - starts[columns], 0).sum()
        )

    def slab(self, variables: np.ndarray) -> Slab:
        count, (entries, cost) = self._family.num_responses, self._sizes(variables)
        if isinstance(self._design, SparseDesign) and (
            32 * entries > self._budget or entries > 10 * cost + 2**16
        ):
            return SparseSlab(self._design, variables, count, self._dtype)
        return DenseSlab(self._cache, self._grams, variables, count)

    def _equal_blocks(self, variables: np.ndarray, form: Form) -> int:
        """Least squares has the same Hessian for each response, if they share their variables."""
        count, size = self._family.num_responses, len(variables)
        if not self._family.is_quadratic or size != count * len(np.unique(variables // count)):
            return 1
        shapes = np.stack([form.metric(np.ones(size)), np.ones(size) * getattr(form, "l2", 0)])
        shapes = shapes.reshape(2, -1, count)
        return count if np.allclose(shapes, shapes[..., :1], atol=0) else 1

    def hessian(
        self, slab: Slab, curvature: Curvature, variables: np.ndarray, num_free: int, form: Form
    ) -> Quadratic:
        """`form` is the penalty of the variables after the free ones."""
        count, n, budget = self._family.num_responses, self._design.shape[0], self._budget
        (entries, cost), side, copies = self._sizes(variables), len(variables), 1
        if side == num_free:
            return Formed(slab, curvature, num_free, 1)
        if isinstance(slab, DenseSlab):
            is_exact = suits_pivots(form) and (form.limits.any() or bool(form.bounds()))
            if is_exact and form.bounds() and side <= _MAX_BOUNDED:
                return Formed(slab, curvature, num_free, 1)
            copies = 1 if is_exact or num_free else self._equal_blocks(variables, form)
            side //= copies
            is_plain = copies == count and self._family.has_plain_curvature
            is_wide = side > (max(2 * n, 1000) if is_exact else 1.3 * n)
            if is_plain and is_wide and n <= 2000 and 8 * entries <= budget:
                return LowRank(slab, curvature, num_free, copies)
        if _is_worth_forming(side, count * cost, budget):
            return Formed(slab, curvature, num_free, copies)
        return Quadratic(slab, curvature, num_free)
