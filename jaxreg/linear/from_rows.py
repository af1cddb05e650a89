"""The squared loss for wide or square data, which multiplies by X at each evaluation."""

import numpy as np

from jaxreg.linear.dense import DenseDesign, moments_of
from jaxreg.linear.loss import Evaluation, Loss, spread
from jaxreg.linear.scaling import Moments, reciprocal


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
        n, p = self.design.shape
        self._slot_of = np.full(p, -1)
        self._cached = np.empty(0, int)
        self._columns: np.ndarray = np.empty((0, n), self._dtype)
        self._gram: np.ndarray = np.empty((0, 0), self._dtype)

    def hessian(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(columns) > len(self._gram):
            # Growing by a copy would hold both caches at once. Unused slots cost no memory.
            self.forget()
            capacity = max(self._capacity, len(columns) * 4 // 3)
            self._columns = np.empty((capacity, self.design.shape[0]), self._dtype)
            self._gram = np.empty((capacity, capacity), self._dtype)
        slots = self._slot_of[columns]
        new = np.sort(columns[slots < 0])
        if len(new):
            # New columns take the slots of those that left the working set.
            used = len(self._cached)
            size = max(used, len(columns))
            is_taken = np.zeros(size, bool)
            is_taken[slots[slots >= 0]] = True
            places = np.flatnonzero(~is_taken)[: len(new)]
            self._slot_of[self._cached[places[places < used]]] = -1
            self._cached = np.concatenate([self._cached, np.empty(size - used, int)])
            self._cached[places], self._slot_of[new] = new, places
            self._columns[places] = block = self.design.columns(new, self._dtype)
            products = block @ self._columns[:size].T
            self._gram[places, :size] = products
            self._gram[:size, places] = products.T
        return self._gram, self._slot_of[columns]

    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        slots = self._slot_of[columns]
        if np.all(slots >= 0):
            size = len(self._cached)
            residuals = (
                self.y - spread(coef, slots, size).astype(self._dtype) @ self._columns[:size]
            )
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
        correlation[:, self._cached] = states @ self._columns[: len(self._cached)].T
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
