"""Exact steps for the elastic net, also with fixed signs, from one tableau for the whole block."""

import numpy as np

from jaxreg.linear.forms import Form, Separable
from jaxreg.linear.newton.quadratic import Formed, Subproblem
from jaxreg.linear.pivoting import Tableau

_MAX_TABLEAUS, _MAX_FLIPS = 4, 10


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
        model: Formed,
        form: Separable,
        signs: np.ndarray,
        lambdas: np.ndarray,
        damping: float,
    ) -> None:
        """`signs` are the likeliest of the variables with an L1 penalty."""
        self._l2, self._shared = form.l2, float(np.sqrt(lambdas[0] * lambdas[-1]))
        self._signs, self._may_flip = signs * (form.l1 > 0), form.l1 > 0
        if form.low is not None:
            self._signs = np.where(form.low == 0, 1.0, np.where(form.high == 0, -1.0, self._signs))
            self._may_flip &= (form.low < 0) & (form.high > 0)
        # The tableau's thresholds assume a unit diagonal.
        ridge = self._shared * form.l2
        self._units = (model.diagonal() + ridge) ** -0.5
        self._gram, self._l1 = model.matrix * self._units, form.l1 * self._units
        self._gram *= self._units[:, None]
        self._ridge = ridge * self._units**2 + damping
        self._tableau: Tableau | None = None
        self._is_backwards = False

    def _start(self, coef: np.ndarray, slack: np.ndarray) -> Tableau:
        """A tableau at `coef`, whose zeros are this far from entering."""
        signs = np.where(self._may_flip & (coef != 0), np.sign(coef), self._signs)
        is_active = (coef * signs > 0) | (signs == 0)
        self._order = order = np.argsort(2 * ~is_active + (signs != 0), kind="stable")
        self._places = np.argsort(order)
        state = np.where(is_active, -coef, signs * (np.abs(slack) + 1e-14))[order]
        return Tableau(
            self._gram, order, self._ridge[order], signs[order], state, int(is_active.sum())
        )

    def _flip(self, tableau: Tableau, widths: np.ndarray) -> None:
        """Give the other sign to the zeros that are beyond the far end of their interval."""
        for _ in range(_MAX_FLIPS):
            beyond = tableau.state * tableau.signs - widths
            if tableau.is_spent or beyond.max() <= 0:
                return
            change = -tableau.signs * np.maximum(beyond, 0)
            tableau.signs[beyond > 0] *= -1
            tableau.state[beyond > 0] = 1e-14 * tableau.signs[beyond > 0]
            tableau.follow(change, [1.0])

    def _sweep(
        self, tableau: Tableau, coef: np.ndarray, net: np.ndarray, lams: np.ndarray
    ) -> np.ndarray:
        """The optima for the first rows, or for all. Any drift of the tableau is measured anew."""
        order, places = self._order, self._places
        moves, changes = coef.copy(), net.copy()
        moves[0] -= tableau.coef[places]
        moves[1:] -= coef[:-1]
        changes[1:] -= net[:-1]
        changes += moves @ self._gram + moves * self._ridge
        changes = changes.take(order, 1)
        changes[0] += tableau.state * ~tableau.is_active
        l1, found, previous = self._l1[order], [], 0.0
        widths = np.where(self._may_flip[order], 2 * l1, np.inf)
        for change, lam in zip(changes, lams.tolist(), strict=True):
            tableau.follow(change + (previous - lam) * l1 * tableau.signs, [1.0])
            self._flip(tableau, max(lam, 1e-300) * widths + 1e-13)
            found.append(tableau.coef)
            previous = lam
            if tableau.is_spent:
                break
        self._signs = tableau.signs[places]
        return np.take(found, places, 1)

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        net = (task.correlation - task.lam * self._l2 * task.coef) / task.scale
        # Going back and forth saves the pivots of the way to the other end.
        way = slice(None, None, -1 if self._is_backwards else 1)
        self._is_backwards ^= True
        coef, net = (task.coef / self._units)[way], (net * self._units)[way]
        lams = (task.lam / task.scale)[way, 0]
        solutions, done, tableau = coef.copy(), 0, self._tableau
        if tableau is None:
            tableau = self._start(coef[0], net[0] - lams[0] * self._l1 * self._signs)
        for _ in range(_MAX_TABLEAUS):
            found = self._sweep(tableau, coef[done:], net[done:], lams[done:])
            solutions[done : done + len(found)] = found
            done += len(found) - tableau.is_spent
            if done == len(coef):
                break
            tableau = self._start(solutions[done], tableau.state[self._places])
        self._tableau, steps = tableau, solutions[way] * self._units - task.coef
        steps[~np.isfinite(steps).all(1)] = 0
        # The tableau's ridge stands in for each row's own, which leaves an error of second order.
        errors = (task.scale * self._shared - task.lam) ** 2 / np.maximum(task.lam, 1e-300)
        gap = errors[:, 0] * (steps**2 @ self._l2)
        gap[way][done:] = np.inf
        return steps, gap
