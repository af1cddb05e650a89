"""The squared loss for tall data, which reads X once and then needs only AᵀA and Aᵀy."""

import functools

import numpy as np

from jaxreg.linear.dense import clean_sd, moments_of
from jaxreg.linear.factor import invert_factor
from jaxreg.linear.inputs import check_finite
from jaxreg.linear.loss import Evaluation, Loss, spread
from jaxreg.linear.scaling import Moments, reciprocal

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
    """ZᵀWZ up to a factor, for Z = [X − origin, y − origin, 1], by chunks of rows."""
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
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool, dtype: type
    ) -> None:
        """With a float32 `dtype`, the result may be used only if `is_reliable()`."""
        self.num_rows, p = X.shape
        origin = _origin(X, y, weights, dtype)
        products = _products(X, y, weights, origin, dtype)
        if dtype is np.float64:
            check_finite("X", X, summary=products.diagonal())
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


def from_gram(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool, allow_single: bool
) -> FromGram:
    """The loss from float32 products if that pays and can be certified, else from float64."""
    n, p = X.shape
    if allow_single and n >= 16 * p and n * p * p >= _SINGLE_FROM_PRODUCTS:
        # A cheap look at some rows and columns turns most collinear data away.
        rows, columns = slice(0, n, max(n // 2048, 1)), slice(0, 256)
        if (total := weights[rows].sum()) > 0:
            pilot = FromGram(
                X[rows, columns], y[rows], weights[rows] / total, intercept, np.float32
            )
            if (
                pilot.is_reliable()
                and (loss := FromGram(X, y, weights, intercept, np.float32)).is_reliable()
            ):
                return loss
    return FromGram(X, y, weights, intercept, np.float64)
