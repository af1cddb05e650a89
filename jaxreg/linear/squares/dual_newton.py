"""The elastic net on wide data once it has more active columns than rows: Newton on the dual.

A ridge makes the dual smooth in the n residuals θ, with coefficients soft(Aᵀθ, λ·l1) / (λ·l2). So
each step is an n × n system, whatever the size of the model and its conditioning.
"""

from collections.abc import Iterator

import numpy as np

from jaxreg.linear.blocks import Block
from jaxreg.linear.scaling import reciprocal
from jaxreg.linear.squares.from_rows import FromRows
from jaxreg.linear.squares.null_model import NullModel
from jaxreg.linear.squares.ridge import FreeColumns, certify_dense

_MAX_STEPS = 200
_COLUMNS_AT_ONCE = 512


class _Dual:
    def __init__(self, loss: FromRows, null: NullModel, start: np.ndarray) -> None:
        self.loss, self.free = loss, FreeColumns(loss, null)
        self.l1, self.variances = null.factors.l1, reciprocal(null.factors.l2)
        self.theta = loss.states(np.arange(len(start)), start[None])[0]
        self.correlation = loss.design.correlate(self.theta[None])[0]
        # Sums over the active columns a with signs σ: of aaᵀ / l2, and y plus that of aσ·l1 / l2.
        self.signs = np.zeros_like(start)
        self.kernel, self.target = np.zeros((loss.num_rows, loss.num_rows)), loss.y.copy()

    def _excess(self, correlation: np.ndarray, lam: float) -> np.ndarray:
        limit = lam * self.l1
        return (correlation - np.clip(correlation, -limit, limit)) * (self.variances > 0)

    def _activate(self, signs: np.ndarray) -> bool:
        """Bring the sums up to date. False if nothing changed."""
        changed = np.flatnonzero(signs != self.signs)
        for start in range(0, len(changed), _COLUMNS_AT_ONCE):
            part = changed[start : start + _COLUMNS_AT_ONCE]
            columns, new, old = self.loss.design.columns(part), signs[part], self.signs[part]
            self.kernel += columns.T * ((abs(new) - abs(old)) * self.variances[part]) @ columns
            self.target += (new - old) * self.l1[part] * self.variances[part] @ columns
        self.signs = signs
        return len(changed) > 0

    def _slope(self, length: float, step: np.ndarray, change: np.ndarray, lam: float) -> float:
        """The derivative of the negated dual, this far along a step."""
        coef = self._excess(self.correlation + length * change, lam) * self.variances / lam
        return float((self.theta + length * step - self.loss.y) @ step + coef @ change)

    def solve(self, lam: float) -> np.ndarray:
        is_full_step = False
        for _ in range(_MAX_STEPS):
            # The dual is quadratic while the signs stay, so a full step that keeps them is exact.
            if not self._activate(np.sign(self._excess(self.correlation, lam))) and is_full_step:
                break
            system = self.free.without(self.kernel / lam)
            system.flat[:: len(system) + 1] += 1
            goal = np.linalg.solve(system, self.target - self.free.part_of(self.target))
            step = self.loss.centred((goal - self.theta)[None])[0]
            change, length = self.loss.design.correlate(step[None])[0], 1.0
            # Past the minimum along the step, allow half of the slope that it started with.
            allowed = abs(self._slope(0, step, change, lam)) / 2 + 1e-15
            while length > 1e-9 and self._slope(length, step, change, lam) > allowed:
                length /= 2
            self.theta += length * step
            self.correlation += length * change
            is_full_step = length == 1
        return self._excess(self.correlation, lam) * self.variances / lam


def dual_newton(
    loss: FromRows, null: NullModel, lambdas: np.ndarray, rows: np.ndarray, start: np.ndarray
) -> Iterator[Block]:
    """Blocks for these rows of the grid. Every penalised column must have a ridge."""
    loss.forget()
    dual = _Dual(loss, null, start)

    def solve(lams: np.ndarray) -> np.ndarray:
        return dual.free.fill_in(np.array([dual.solve(lam) for lam in lams]))

    return certify_dense(loss, null, lambdas, rows, solve)
