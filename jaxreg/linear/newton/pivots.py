"""Exact steps for the elastic net, also with fixed signs, from one tableau for the whole block."""

import numpy as np

from jaxreg.linear.forms import Form, Separable
from jaxreg.linear.newton.quadratic import Quadratic, Subproblem
from jaxreg.linear.pivoting import Tableau

_MAX_TABLEAUS = 4


def suits_pivots(form: Form) -> bool:
    """Whether each variable's only kink is at zero."""
    if type(form) is not Separable:
        return False
    return form.low is None or bool(
        np.all(
            (np.isinf(form.low) | (form.low == 0))
            & (np.isinf(form.high) | (form.high == 0))
            & (form.low < form.high)
        )
    )


class Pivots:
    """The rows differ only in their linear terms, so the tableau follows one to the next."""

    def __init__(
        self,
        model: Quadratic,
        form: Separable,
        signs: np.ndarray,
        lambdas: np.ndarray,
        damping: float,
    ) -> None:
        """`signs` are those that the variables with an L1 penalty may take."""
        assert model.matrix is not None
        self._l2, self._shared = form.l2, float(np.sqrt(lambdas[0] * lambdas[-1]))
        signs = signs * (form.l1 > 0)
        if form.low is not None:
            signs = np.where(form.low == 0, 1.0, np.where(form.high == 0, -1.0, signs))
        self._signs, self._pull = signs, signs * form.l1
        # The tableau's thresholds assume a unit diagonal.
        ridge = self._shared * form.l2
        self._units = (model.diagonal() + ridge) ** -0.5
        self._gram = model.matrix * self._units
        self._gram *= self._units[:, None]
        self._ridge = ridge * self._units**2 + damping
        self._tableau: Tableau | None = None
        self._is_backwards = False

    def _start(self, coef: np.ndarray, slack: np.ndarray) -> Tableau:
        """A tableau at `coef`, whose zeros are this far from entering."""
        is_active = (coef != 0) | (self._signs == 0)
        self._order = order = np.argsort(2 * ~is_active + (self._signs != 0), kind="stable")
        self._places = np.argsort(order)
        state = np.where(is_active, -coef, self._signs * (np.abs(slack) + 1e-14))[order]
        return Tableau(
            self._gram, order, self._ridge[order], self._signs[order], state, int(is_active.sum())
        )

    def _sweep(self, coef: np.ndarray, net: np.ndarray) -> list[np.ndarray]:
        """The optima for the first rows, or for all. Any drift of the tableau is measured anew."""
        if self._tableau is None or self._tableau.is_spent:
            self._tableau = self._start(coef[0], net[0])
        tableau, order = self._tableau, self._order
        moves = np.diff(coef, axis=0, prepend=tableau.coef[None, self._places])
        changes = (moves @ self._gram + moves * self._ridge + np.diff(net, axis=0, prepend=0))[
            :, order
        ]
        changes[0] += tableau.state * ~tableau.is_active
        return [solution[self._places] for solution in tableau.follow_each(changes)]

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        net = (task.correlation - task.lam * (self._pull + self._l2 * task.coef)) / task.scale
        # Going back and forth saves the pivots of the way to the other end.
        way = slice(None, None, -1 if self._is_backwards else 1)
        self._is_backwards ^= True
        coef, net = (task.coef / self._units)[way], (net * self._units)[way]
        solutions, done = coef.copy(), 0
        for _ in range(_MAX_TABLEAUS):
            found = self._sweep(coef[done:], net[done:])
            solutions[done : done + len(found)] = found
            assert self._tableau is not None
            done += len(found) - self._tableau.is_spent
            if done == len(coef):
                break
            reached = self._tableau.state[self._places]
            self._tableau = self._start(solutions[done], reached)
        steps = solutions[way] * self._units - task.coef
        steps[~np.isfinite(steps).all(1)] = 0
        # The tableau's ridge stands in for each row's own, which leaves an error of second order.
        errors = (task.scale * self._shared - task.lam) ** 2 / np.maximum(task.lam, 1e-300)
        gap = errors[:, 0] * (steps**2 @ self._l2)
        gap[way][done:] = np.inf
        return steps, gap
