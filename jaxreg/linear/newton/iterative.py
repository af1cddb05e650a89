"""Steps for any penalty with a prox: ADMM where the Hessian can be inverted, and else FISTA."""

import numpy as np

from jaxreg.linear.forms import Form
from jaxreg.linear.newton.gaps import penalty_gap
from jaxreg.linear.newton.quadratic import Quadratic, Stored, Subproblem

_MEMORY = 5


class _Iterative:
    def __init__(self, model: Quadratic, form: Form, rough_floor: float) -> None:
        self._model, self._form, self._rough_floor = model, form, rough_floor
        self._metric = form.metric(model.diagonal())

    def _check(self, task: Subproblem, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The product of the steps with the Hessian, and their gaps."""
        bend = self._model.times(steps)
        at = task.coef + steps, task.correlation - task.scale * bend
        return bend, penalty_gap(self._form, *at, task.deviance, task.lam, self._rough_floor)


class Accelerated(_Iterative):
    """FISTA with restarts, in NumPy, because every working set would compile anew in JAX."""

    max_checks = 100

    def __init__(self, model: Quadratic, form: Form, rough_floor: float) -> None:
        super().__init__(model, form, rough_floor)
        metric = self._metric
        vector = np.random.default_rng(0).standard_normal((1, len(metric))) / np.sqrt(metric)
        for _ in range(12):
            vector = model.times(vector / np.sqrt(vector**2 @ metric + 1e-300)) / metric
        self._step = 1 / (1.1 * np.sqrt(vector**2 @ metric + 1e-20) * metric)

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        model, form, rows = self._model, self._form, np.arange(len(task.coef))
        result, gaps = np.zeros_like(task.coef), np.full(len(rows), np.inf)
        steps, ahead, age, weights = result.copy(), result.copy(), 0 * task.lam, 1 / self._step
        worst: list[float] = []
        for check in range(self.max_checks):
            step = self._step / task.scale
            pull = step * task.correlation
            for _ in range(10 + min(check, 15)):
                move = ahead + pull - self._step * model.times(ahead)
                if not form.is_convex:
                    move += step * form.relief(task.coef + ahead, task.lam)
                new = form.correction(task.coef, move, step, task.lam)
                velocity = new - steps
                age = (age + 1) * (np.vecdot((new - ahead) * weights, velocity) >= 0)[:, None]
                steps, ahead = new, new + age / (age + 3) * velocity
            result[rows], gaps[rows] = steps, self._check(task, steps)[1]
            worst.append(min(gaps[rows].max(), *worst[-1:], np.inf))
            is_stuck = check >= 40 and worst[-1] > 0.9 * worst[-30]
            if is_stuck or not (is_open := gaps[rows] > task.goal).any():
                break
            task = Subproblem(*(part[is_open] for part in task))
            rows, steps, ahead, age = (part[is_open] for part in (rows, steps, ahead, age))
        return result, gaps


class _Anderson:
    """Extrapolates the iteration s ← s + f(s), for each row, as long as |f| keeps falling."""

    def __init__(self, like: np.ndarray, dtype: type) -> None:
        rows, size = like.shape
        self._moves: np.ndarray = np.zeros((rows, _MEMORY, size), dtype)
        self._changes = self._moves.copy()
        self._products = np.zeros((rows, _MEMORY, _MEMORY))
        self._plain, self._last, self._size, self._count = like, like, np.full(rows, np.inf), 0
        self._damping = float(np.finfo(dtype).eps) ** 0.6 / 10

    def next(self, point: np.ndarray, residual: np.ndarray) -> np.ndarray:
        size, plain, slot = np.vecdot(residual, residual), point + residual, self._count % _MEMORY
        if self._count:
            np.subtract(plain, self._plain, out=self._moves[:, slot])
            np.subtract(residual, self._last, out=self._changes[:, slot])
            products = np.vecdot(self._changes, self._changes[:, slot, None])
            self._products[:, slot] = self._products[:, :, slot] = products
        if (is_worse := size > 1.5 * self._size).any():
            # The plain step from the point before cannot be worse.
            plain[is_worse], residual[is_worse] = self._plain[is_worse], self._last[is_worse]
            size[is_worse] = np.inf
            self._moves[is_worse] = self._changes[is_worse] = self._products[is_worse] = 0
        self._plain, self._last, self._size, self._count = plain, residual, size, self._count + 1
        # The second term keeps it from leaping along a direction in which nothing changes.
        ridge = (
            self._damping * self._products.diagonal(0, 1, 2)
            + 1e-5 * np.minimum(size, 1e30)[:, None]
        )
        system = self._products + (ridge[:, None] + 1e-100) * np.eye(_MEMORY)
        mix = np.linalg.solve(
            system, self._changes @ residual[..., None].astype(self._changes.dtype)
        )
        return plain - (mix.swapaxes(1, 2).astype(self._moves.dtype) @ self._moves)[:, 0]


class Splitting(_Iterative):
    """ADMM as Douglas–Rachford splitting. One inverse serves every λ and every Newton step.

    Attributes:
        rho: the weight of the coupling, relative to the Hessian's diagonal. It adapts.
    """

    max_rounds, steps_per_round = 12, 80
    _model: Stored

    def __init__(self, model: Stored, form: Form, rough_floor: float, rho: float) -> None:
        super().__init__(model, form, rough_floor)
        self.rho, self._inverse = rho, model.inverse(rho * self._metric)

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        form, coef, lam, target = self._form, task.coef, task.lam, task.correlation / task.scale
        steps, subgradient, gap = 0 * target, target, np.full(len(coef), np.inf)
        for _ in range(self.max_rounds):
            weights = self.rho * self._metric
            step, roots = 1 / (weights * task.scale), np.sqrt(weights)
            point = (steps + subgradient / weights) * roots
            anderson = _Anderson(target, self._model.dtype)
            anchor, rest, next_check, checked = 0 * target, target, 6, 0
            for count in range(1, self.steps_per_round + 1):
                move = point / roots
                steps = form.correction(coef, move, step, lam)
                subgradient = weights * (move - steps)
                if count >= next_check or count == self.steps_per_round:
                    previous, (bend, gap) = gap, self._check(task, steps)
                    if np.all(gap <= task.goal):
                        return steps, gap
                    # From here the inverse works on a small remainder, so its errors matter little.
                    anchor, rest = steps, target - bend
                    checked, next_check = (
                        count,
                        count + _wait(previous, gap, task.goal, count - checked),
                    )
                if count == self.steps_per_round // 2:
                    halfway = steps, subgradient
                away = steps - anchor
                residual = self._inverse(rest + weights * away - subgradient) - away
                point = anderson.next(point, residual * roots)
            if not self._rebalance(steps - halfway[0], subgradient - halfway[1]):
                break
        return steps, gap

    def _rebalance(self, moved: np.ndarray, pulled: np.ndarray) -> bool:
        """Even out how far the point and its subgradient still move. False if both stand still."""
        primal, dual = np.sum(moved**2 * self._metric), np.sum(pulled**2 / self._metric)
        factor = np.clip((dual / (primal + 1e-300)) ** 0.25 / self.rho**0.5, 0.1, 10)
        if not 0.5 < factor < 2:
            self.rho = float(np.clip(self.rho * factor, 1e-9, 1e3))
            self._inverse = self._model.inverse(self.rho * self._metric)
        return bool(primal + dual > 1e-30)


def _wait(previous: np.ndarray, gap: np.ndarray, goal: np.ndarray, steps: int) -> int:
    """The steps until the goal is met, if the gap goes on falling as it did in the last `steps`."""
    rate = np.log(previous.max() / gap.max()) / steps
    needed = np.log((gap / goal).max()) / rate if 0 < rate < np.inf else 6
    return int(np.clip(np.nan_to_num(needed), 3, 14))


class Ridge:
    """Conjugate gradients, for a penalty that is only a ridge."""

    max_steps = 1000

    def __init__(
        self, model: Quadratic, l2: np.ndarray, lambdas: np.ndarray, is_wide: bool
    ) -> None:
        self._model, self._l2, ridge = model, l2, np.sqrt(lambdas[0] * lambdas[-1]) * l2
        if isinstance(model, Stored):
            self._precondition = model.inverse(ridge)
        else:
            # On wide data the ridge alone keeps the steps within the span of the rows.
            diagonal = ridge if is_wide else ridge + model.diagonal()
            self._precondition = lambda vectors: vectors / diagonal

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        ridge = task.lam * self._l2
        left = task.correlation - ridge * task.coef
        steps, direction, size = 0 * left, 0 * left, np.ones((len(left), 1))
        for _ in range(self.max_steps):
            smoothed = self._precondition(left)
            previous, size = size, np.vecdot(left, smoothed)[:, None] + 1e-300
            direction = smoothed + size / previous * direction
            bend = task.scale * self._model.times(direction) + ridge * direction
            length = size / (np.vecdot(direction, bend)[:, None] + 1e-280)
            steps += length * direction
            left -= length * bend
            if not np.any((gap := np.vecdot(left, left / ridge)) > task.goal):
                break
        return steps, gap
