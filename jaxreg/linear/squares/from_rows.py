"""The squared loss for wide or square data, which multiplies by X at each evaluation."""

import functools

import numpy as np

from jaxreg.linear.blocks import Evaluation, spread
from jaxreg.linear.cache import ColumnCache, GramCache
from jaxreg.linear.dense import DenseDesign, moments_of
from jaxreg.linear.scaling import Moments, reciprocal
from jaxreg.linear.squares.loss import Loss


class FromRows(Loss):
    """Caches the working set's columns and their Gram matrix from one block of λ to the next."""

    _dtype: type = np.float64

    def __init__(self, design: DenseDesign, y: np.ndarray, intercept: bool, capacity: int) -> None:
        """`capacity` is the expected size of the largest working set."""
        (mean,), (sd,) = moments_of(y[:, None], design.root_weights**2)
        centre, scale = (mean, sd) if intercept else (0.0, np.hypot(mean, sd))
        self.design, self._intercept, self._capacity = design, intercept, capacity
        self.moments = Moments(design.centre, design.scale, design.sd, centre, scale)
        self.y = (y - centre) * reciprocal(scale) * design.root_weights
        self.num_rows = len(y)
        self.forget()

    def forget(self) -> None:
        """Free the cache."""
        fetch = functools.partial(self.design.columns, dtype=self._dtype)
        self._cache = ColumnCache(fetch, self.design.shape, self._capacity, self._dtype)
        self._gram = GramCache(self._cache)

    def hessian(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._cache.load(columns)
        return self._gram.update(), self._cache.slot_of[columns]

    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        slots, values = self._cache.slot_of[columns], self._cache.values
        if np.all(slots >= 0):
            residuals = self.y - spread(coef, slots, len(values)).astype(self._dtype) @ values
        else:
            residuals = self.y - self.design.combine(spread(coef, columns, self.design.shape[1]))
        return self.centred(residuals)

    def centred(self, residuals: np.ndarray) -> np.ndarray:
        """Remove, in place, what rounding has left of the intercept's direction."""
        if self._intercept:
            root_weights = self.design.root_weights
            residuals -= (residuals @ root_weights)[:, None] * root_weights
        return residuals

    def evaluate(self, states: np.ndarray) -> Evaluation:
        return Evaluation(self.design.correlate(states), np.vecdot(states, states))

    def glance(self, states: np.ndarray) -> Evaluation:
        if self.design.X.dtype != np.float32:
            return self.evaluate(states)
        correlation = self.design.correlate(states, rough=self.design.X).astype(float)
        correlation[:, self._cache.held] = states @ self._cache.values.T
        return Evaluation(correlation, np.vecdot(states, states))


class FromSingleRows(FromRows):
    """The same in float32, at twice the speed, for as long as the model is well conditioned.

    The errors of the correlations then move the objective only at second order, by their squares
    times the inverse Hessian, and `inexactness` adds that to the gap.
    """

    _dtype = np.float32
    rounding = 2e-6
    max_inverse = 1e4

    def __init__(self, exact: FromRows) -> None:
        vars(self).update(vars(exact))
        self.forget()
        self._rough = self.design.in_float32()

    def evaluate(self, states: np.ndarray) -> Evaluation:
        return Evaluation(self.design.correlate(states, self._rough), np.vecdot(states, states))

    def glance(self, states: np.ndarray) -> Evaluation:
        return self.evaluate(states)

    def noise(self, coef: np.ndarray, l1: np.ndarray) -> np.ndarray:
        return self.rounding * l1 + self._residual_noise(coef)[:, None]

    def _residual_noise(self, coef: np.ndarray) -> np.ndarray:
        """Rounding in the fitted values points nowhere, so a column sees 1 / √n of it."""
        return self.rounding * np.sqrt(np.vecdot(coef, coef) / self.num_rows)

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        # The noise is a bound for the worst of many columns, and four times a typical error.
        error = np.sqrt(np.count_nonzero(coef, axis=1)) * self._residual_noise(coef) / 4
        return (error + self.rounding / 4) * self.max_inverse**0.5
