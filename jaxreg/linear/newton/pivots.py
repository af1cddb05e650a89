"""Exact steps for the elastic net within bounds, from one tableau for the whole block.

The tableau knows one kink per variable, its anchor, and the side of it that the variable is on. A
variable has up to three: its bounds and zero. One that crosses another kink is given a new anchor
or side, and the tableau follows the change that this makes to the linear term.
"""

import numpy as np

from jaxreg.linear.forms import Form, Separable
from jaxreg.linear.newton.quadratic import Formed, Subproblem
from jaxreg.linear.pivoting import Tableau

_MAX_TABLEAUS, _MAX_CROSSINGS = 4, 20


def suits_pivots(form: Form) -> bool:
    return type(form) is Separable and (form.low is None or bool(np.all(form.low < form.high)))


class _Kinked:
    """A tableau, and the kinks of its variables. All arrays are in the tableau's `order`."""

    def __init__(
        self,
        gram: np.ndarray,
        ridge: np.ndarray,
        form: Separable,
        coef: np.ndarray,
        sides: np.ndarray,
        slack: np.ndarray,
    ) -> None:
        """At `coef`. Its zeros lean to these `sides`, and are this far from entering."""
        low, high, margin = form.low, form.high, 1e-12 * np.abs(coef)
        is_low, is_high = coef - margin <= low, coef + margin >= high
        anchors = np.where(is_low, low, np.where(is_high, high, np.clip(0, low, high)))
        is_smooth = (form.l1 == 0) & np.isinf(low) & np.isinf(high)
        is_active = (coef != anchors) & ~is_low & ~is_high | is_smooth
        sides = np.where(is_active, np.sign(coef - anchors), np.copysign(1, sides))
        sides = np.where(is_low, 1.0, np.where(is_high, -1.0, sides)) * ~is_smooth
        state = np.where(is_active, anchors - coef, sides * (np.abs(slack) + 1e-14))
        self.order = order = np.argsort(2 * ~is_active + ~is_smooth, kind="stable")
        self.places, self._gram, self._ridge = np.argsort(order), gram, ridge
        self.tableau = Tableau(
            gram, order, ridge[order], sides[order], state[order], int(is_active.sum())
        )
        self._form, self._anchors = form.restrict(order), anchors[order]
        self._has_far_kinks = bool(np.any(np.isfinite([low, high]) & (np.array([low, high]) != 0)))
        self._update()

    def _update(self) -> None:
        """Per variable: its slope, the next kink, and the jump of the slope at its anchor."""
        form, anchors, sides = self._form, self._anchors, self.tableau.signs
        has_zero = (form.low < 0) & (form.high > 0) & (sides != 0)
        self._slopes = form.l1 * np.where(anchors == 0, sides, np.sign(anchors))
        self._jumps = np.where(has_zero & (anchors == 0), 2 * form.l1, np.inf)
        self._ends = np.where(
            has_zero & (anchors != 0), 0, np.where(sides > 0, form.high, form.low)
        )

    @property
    def coef(self) -> np.ndarray:
        return self.tableau.coef + self._anchors

    def _cross(self, lam: float) -> bool:
        """Move on the variables that are beyond a kink. False if there are none."""
        tableau, sides = self.tableau, self.tableau.signs
        beyond = tableau.state * sides - lam * self._jumps - 1e-13
        if beyond.max() > 0:
            change, crossed = -sides * np.maximum(beyond, 0), beyond > 0
            sides[crossed] *= -1
            tableau.state[crossed] = 1e-14 * sides[crossed]
        elif self._has_far_kinks and (crossed := (self.coef - self._ends) * sides > 0).any():
            excess, variables = (self.coef - self._ends)[crossed], self.order[crossed]
            change = (excess @ self._gram[variables])[self.order]
            change[crossed] += excess * self._ridge[variables]
            self._anchors[crossed] = self._ends[crossed]
            sides[crossed] *= -1
            tableau.state[crossed] = -1e-30 * sides[crossed]
        else:
            return False
        self._update()
        tableau.follow(change, [1.0])
        return True

    def sweep(self, coef: np.ndarray, net: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """The optima for all rows, or until the tableau is spent. Its drift is measured anew."""
        tableau, moves, changes = self.tableau, coef.copy(), net.copy()
        moves[0] -= self.coef[self.places]
        moves[1:] -= coef[:-1]
        changes[1:] -= net[:-1]
        changes = (changes + moves @ self._gram + moves * self._ridge).take(self.order, 1)
        changes[0] += tableau.state * ~tableau.is_active
        found, previous = [], 0.0
        for change, lam in zip(changes, lams.tolist(), strict=True):
            tableau.follow(change + (previous - lam) * self._slopes, [1.0])
            for count in range(_MAX_CROSSINGS + 1):
                tableau.is_spent |= count == _MAX_CROSSINGS
                if tableau.is_spent or not self._cross(max(lam, 1e-300)):
                    break
            found.append(self.coef)
            previous = lam
            if tableau.is_spent:
                break
        return np.clip(found, self._form.low, self._form.high).take(self.places, 1)


class Pivots:
    """The rows differ only in their linear terms, so the tableau follows one to the next."""

    def __init__(
        self, model: Formed, form: Separable, signs: np.ndarray, lambdas: np.ndarray, damping: float
    ) -> None:
        """`signs` are the likeliest for the variables that are zero."""
        self._l2, self._shared = form.l2, float(np.sqrt(lambdas[0] * lambdas[-1]))
        self.ridge_lam = self._shared if form.l2.any() else None
        # The tableau's thresholds assume a unit diagonal.
        ridge = self._shared * form.l2
        self._units = units = (model.diagonal() + ridge) ** -0.5
        low, high = form.bounds() or (-np.inf, np.inf)
        self._form = Separable(form.l1 * units, 0 * units, low / units, high / units)
        gram = model.matrix * units
        gram *= units[:, None]
        self._arguments, self._signs = (gram, ridge * units**2 + damping, self._form), signs
        self._kinked: _Kinked | None = None
        self._is_backwards = False

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        net = (task.correlation - task.lam * self._l2 * task.coef) / task.scale
        # Going back and forth saves the pivots of the way to the other end.
        way = slice(None, None, -1 if self._is_backwards else 1)
        self._is_backwards ^= True
        coef, net = (task.coef / self._units)[way], (net * self._units)[way]
        lams = (task.lam / task.scale)[way, 0]
        solutions, done, kinked = coef.copy(), 0, self._kinked
        if kinked is None:
            slack = net[0] - lams[0] * self._form.l1 * self._signs
            kinked = _Kinked(*self._arguments, coef[0], self._signs, slack)
        for _ in range(_MAX_TABLEAUS):
            found = kinked.sweep(coef[done:], net[done:], lams[done:])
            solutions[done : done + len(found)] = found
            done += len(found) - kinked.tableau.is_spent
            if done == len(coef):
                break
            reached = (part[kinked.places] for part in (kinked.tableau.signs, kinked.tableau.state))
            kinked = _Kinked(*self._arguments, solutions[done], *reached)
        self._kinked, steps = kinked, solutions[way] * self._units - task.coef
        steps[~np.isfinite(steps).all(1)] = 0
        # The tableau's ridge stands in for each row's own, which leaves an error of second order.
        errors = (task.scale * self._shared - task.lam) ** 2 / np.maximum(task.lam, 1e-300)
        gap = errors[:, 0] * (steps**2 @ self._l2)
        gap[way][done:] = np.inf
        return steps, gap
