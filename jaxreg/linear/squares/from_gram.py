"""The squared loss for tall data, which reads X once and then needs only AᵀA and Aᵀy."""

import functools
from collections.abc import Sequence

import numpy as np

from jaxreg.linear.blocks import Evaluation, spread
from jaxreg.linear.dense import clean_sd, moments_of
from jaxreg.linear.factor import invert_factor
from jaxreg.linear.inputs import check_finite
from jaxreg.linear.scaling import Moments, reciprocal
from jaxreg.linear.squares.loss import Loss

# Float32 products take half the time, and their error moves the objective only at second order,
# by error² / smallest eigenvalue. So they are used where that eigenvalue is proven to be at least:
_CONVEXITY = 0.02
# The error of such a product relative to its size. BLAS adds some hundred terms in sequence, and
# this allows for all their roundings going one way, as they can on discrete data.
_SINGLE_ROUNDING = 1e-5
# With fewer multiplications than this, there is too little time to save.
_SINGLE_FROM_PRODUCTS = 2**32


def _products(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, origin: np.ndarray, dtype: type
) -> np.ndarray:
    """ZᵀWZ for Z = [X − origin, y − origin, 1], by chunks of rows."""
    n, p = X.shape
    root_weights = np.sqrt(weights / weights.max()) if np.ptp(weights) > 0 else None
    is_in_place = (
        X.dtype == dtype and X.flags.forc and root_weights is None and not origin[:p].any()
    )
    rows = min(n, max(2**23 // p, p) if is_in_place else max(min(2**22 // p, n // 2), p))
    buffer = np.empty((0 if is_in_place else rows, p), dtype, "F" if X.flags.f_contiguous else "C")
    x_origin = origin[:p].astype(np.result_type(X, dtype))
    side = np.stack([y - origin[p], np.ones(n)]) * (1 if root_weights is None else root_weights)
    products = np.zeros((p + 2, p + 2))
    scratch: np.ndarray = np.empty((p, p), dtype)
    for start in range(0, n, rows):
        part = slice(start, start + rows)
        block = X[part] if is_in_place else np.subtract(X[part], x_origin, out=buffer[: n - start])
        if root_weights is not None:
            block *= root_weights[part, None]
        products[:p, :p] += np.matmul(block.T, block, out=scratch)
        products[p:, :p] += side[:, part].astype(dtype) @ block
    products[:p, p:], products[p:, p:] = products[p:, :p].T, side @ side.T
    products *= weights.max()
    return products


def _origin(X: np.ndarray, y: np.ndarray, weights: np.ndarray, dtype: type) -> np.ndarray:
    """A rough centre, which keeps the exact one, applied afterwards, from cancelling."""
    rows = np.flatnonzero(weights)
    rows = np.append(rows[:: max(len(rows) // 128, 1)], weights.argmax())
    mean, sd = moments_of(np.column_stack([X[rows], y[rows]]), weights[rows] / weights[rows].sum())
    if np.all(np.abs(mean[:-1]) <= (4 if dtype is np.float64 else 0.5) * sd[:-1]):
        mean[:-1] = 0
    # It must be the same number in the dtype in which it is subtracted.
    mean[:-1] = mean[:-1].astype(np.result_type(X, dtype))
    return mean


class FromGram(Loss):
    def __init__(
        self, products: np.ndarray, origin: np.ndarray, num_rows: int, intercept: bool, dtype: type
    ) -> None:
        """This overwrites `products`. If they are float32's, check `is_reliable()` before use."""
        self.num_rows, p = num_rows, len(origin) - 1
        products /= products[-1, -1]
        shift, gram = products[-1, :-1], products[:-1, :-1]
        gram -= shift[:, None] * shift
        mean = origin + shift
        sd = clean_sd(gram.diagonal(), mean)
        if not intercept:
            gram += mean[:, None] * mean
        centre, scale = (mean, sd) if intercept else (np.zeros_like(mean), np.hypot(sd, mean))
        gram *= reciprocal(scale)
        gram *= reciprocal(scale)[:, None]
        self.moments = Moments(centre[:p], scale[:p], sd[:p], centre[p], scale[p])
        self.rounding = 0.0 if dtype is np.float64 else _SINGLE_ROUNDING
        self._gram, self._offsets = products, np.abs(shift) * reciprocal(scale)

    def is_reliable(self) -> bool:
        """Whether the columns are far enough from collinear, and from float32's limits."""
        scale = self.moments.x_scale
        if not np.all((scale > 1e-15) & (scale < 1e15)) or not 1e-15 < self.moments.y_scale < 1e15:
            return False
        shifted = self._gram[:-2, :-2].astype(np.float32)
        shifted.flat[:: len(shifted) + 1] -= _CONVEXITY
        return invert_factor(shifted)

    def hessian(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._gram, columns

    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """The residual as a combination of the columns and y."""
        states = spread(-coef, columns, len(self._gram) - 1)
        states[:, -1] = 1
        return states

    def evaluate(self, states: np.ndarray) -> Evaluation:
        products = states @ self._gram[:-1, :-1]
        return Evaluation(products[:, :-1], np.maximum(np.vecdot(states, products), 0))

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        if not self.rounding:
            return 0.0
        sizes = np.abs(self.states(columns, coef))
        products = sizes @ self._magnitudes + 2 * (sizes @ self._offsets)[:, None] * self._offsets
        return self.rounding * np.linalg.norm(products, axis=1) / _CONVEXITY**0.5

    @functools.cached_property
    def _magnitudes(self) -> np.ndarray:
        return np.abs(self._gram[:-1, :-1])


class Grams:
    """The loss on all rows, and without each fold: its products are the whole less the fold's."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        intercept: bool,
        held_out: Sequence[np.ndarray] = (),
    ) -> None:
        self._data, self._intercept, self._held_out = (X, y, weights), intercept, held_out
        # Per dtype: the origin, the products of all rows, and those of the folds if they fit.
        self._products: dict[type, tuple[np.ndarray, np.ndarray, list[np.ndarray]]] = {}

    @functools.cached_property
    def _suits_single(self) -> bool:
        X, y, weights = self._data
        (n, p), rows = X.shape, slice(0, None, max(len(X) // 2048, 1))
        if n < 16 * p or n * p * p < _SINGLE_FROM_PRODUCTS or not weights[rows].any():
            return False
        # A cheap look at some rows and columns turns most collinear data away.
        pilot = Grams(X[rows, :256], y[rows], weights[rows], self._intercept)
        return pilot._in_dtype(None, np.float32).is_reliable()

    def _of_fold(self, fold: int, origin: np.ndarray, dtype: type) -> np.ndarray:
        X, y, weights = (part[self._held_out[fold]] for part in self._data)
        return _products(X, y, weights, origin, dtype)

    def _in_dtype(self, fold: int | None, dtype: type) -> FromGram:
        (X, y, weights), count = self._data, len(self._held_out)
        if dtype not in self._products:
            origin, parts = _origin(X, y, weights, dtype), []
            if 0 < count * (X.shape[1] + 2) ** 2 * 8 <= X.nbytes:
                parts = [self._of_fold(index, origin, dtype) for index in range(count)]
            whole = np.sum(parts, axis=0) if parts else _products(X, y, weights, origin, dtype)
            if dtype is np.float64:
                check_finite("X", X, summary=whole.diagonal())
            if parts:
                # Rows without weight are in no fold.
                check_finite("X", X, summary=X[weights == 0].sum())
            self._products[dtype] = origin, whole, parts
        origin, whole, parts = self._products[dtype] if count else self._products.pop(dtype)
        if fold is None:
            return FromGram(
                whole.copy() if count else whole, origin, len(X), self._intercept, dtype
            )

        products = whole - (parts[fold] if parts else self._of_fold(fold, origin, dtype))
        weights = weights.copy()
        weights[self._held_out[fold]] = 0
        # Where the fold held nearly all of a column's spread, the difference is mostly rounding.
        spreads = products.diagonal()[:-1] - products[-1, :-1] ** 2 / products[-1, -1]
        origin, is_kept = origin.copy(), weights > 0
        for column in np.flatnonzero(~(spreads > 1e-3 * whole.diagonal()[:-1])):
            values = (X[:, column] if column < X.shape[1] else y)[is_kept]
            if values.max() > values.min():
                return Grams(X, y, weights, self._intercept)._in_dtype(None, np.float64)
            origin[column], products[column], products[:, column] = values[0], 0, 0
        return FromGram(products, origin, len(X), self._intercept, dtype)

    def loss(self, fold: int | None, allow_single: bool) -> FromGram:
        """From float32 products if that pays and can be certified, else from float64."""
        if allow_single and self._suits_single:
            loss = self._in_dtype(fold, np.float32)
            if not loss.rounding or loss.is_reliable():
                return loss
            self._suits_single = False
        return self._in_dtype(fold, np.float64)
