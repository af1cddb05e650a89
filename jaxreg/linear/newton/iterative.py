"""Steps for any penalty with a prox: ADMM where the Hessian can be inverted, and else FISTA."""

import numpy as np

from jaxreg.linear.blocks import float64_noise
from jaxreg.linear.factor import inverse_factor
from jaxreg.linear.forms import Form
from jaxreg.linear.newton.quadratic import Quadratic, Subproblem

_MEMORY = 6


def _gap(model: Quadratic, form: Form, task: Subproblem, steps: np.ndarray) -> np.ndarray:
    coef, correlation = task.coef + steps, task.correlation - task.scale * model.times(steps)
    return form.gap(coef, correlation, task.deviance, task.lam, float64_noise(coef))


def _rows(task: Subproblem, which: np.ndarray) -> Subproblem:
    return Subproblem(*(part[which] for part in task))


class Accelerated:
    """FISTA with restarts, in NumPy, because every working set would compile anew in JAX."""

    max_steps, check_every = 2000, 10

    def __init__(self, model: Quadratic, form: Form) -> None:
        self._model, self._form = model, form
        metric = form.metric(model.diagonal())
        vector = np.random.default_rng(0).standard_normal((1, len(metric))) / np.sqrt(metric)
        for _ in range(12):
            vector = model.times(vector / np.sqrt(vector**2 @ metric + 1e-300)) / metric
        self._step = 1 / (1.1 * np.sqrt(vector**2 @ metric + 1e-20) * metric)

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        model, form = self._model, self._form
        result, gaps = np.zeros_like(task.coef), np.full(len(task.coef), np.inf)
        rows, steps, ahead, age = np.arange(len(result)), result.copy(), result.copy(), 0 * task.lam
        for _ in range(self.max_steps // self.check_every):
            step = self._step / task.scale
            for _ in range(self.check_every):
                push = task.correlation - task.scale * model.times(ahead)
                if not form.is_convex:
                    push += form.relief(task.coef + ahead, task.lam)
                new = form.correction(task.coef, ahead + step * push, step, task.lam)
                velocity = new - steps
                age = (age + 1) * (np.vecdot((new - ahead) / step, velocity) >= 0)[:, None]
                steps, ahead = new, new + age / (age + 3) * velocity
            result[rows], gaps[rows] = steps, _gap(model, form, task, steps)
            if not (is_open := gaps[rows] > task.goal).any():
                break
            task = _rows(task, is_open)
            rows, steps, ahead, age = (part[is_open] for part in (rows, steps, ahead, age))
        return result, gaps


class _Anderson:
    """Extrapolates the iteration s ← s + f(s), for each row, as long as |f| keeps falling."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        rows, size = shape
        self._moves, self._changes = np.zeros((2, rows, _MEMORY, size))
        self._products = np.zeros((rows, _MEMORY, _MEMORY))
        self._plain, self._last = np.zeros((2, rows, size))
        self._size, self._count = np.full(rows, np.inf), 0

    def next(self, point: np.ndarray, residual: np.ndarray) -> np.ndarray:
        size, plain, slot = np.vecdot(residual, residual), point + residual, self._count % _MEMORY
        if self._count:
            self._moves[:, slot], self._changes[:, slot] = (
                plain - self._plain,
                residual - self._last,
            )
            products = np.vecdot(self._changes, self._changes[:, slot, None])
            self._products[:, slot] = self._products[:, :, slot] = products
        if (is_worse := size > 1.5 * self._size).any():
            # The plain step from the point before cannot be worse.
            plain[is_worse], residual[is_worse] = self._plain[is_worse], self._last[is_worse]
            size[is_worse] = np.inf
            self._moves[is_worse] = self._changes[is_worse] = self._products[is_worse] = 0
        self._plain, self._last, self._size, self._count = plain, residual, size, self._count + 1
        ridge = 1e-8 * self._products.trace(0, 1, 2) + 1e-6 * np.minimum(size, 1e100) + 1e-300
        system = self._products + ridge[:, None, None] * np.eye(_MEMORY)
        mix = np.linalg.solve(system, np.vecdot(self._changes, residual[:, None])[..., None])
        return plain - (mix.swapaxes(1, 2) @ self._moves)[:, 0]


class Splitting:
    """ADMM as Douglas–Rachford splitting. One inverse serves every λ and every Newton step.

    Attributes:
        rho: the weight of the coupling, relative to the Hessian's diagonal. It adapts.
    """

    max_rounds, checks_per_round, check_every = 12, 16, 5

    def __init__(self, model: Quadratic, form: Form, rho: float) -> None:
        self._model, self._form, self.rho = model, form, rho
        self._metric = form.metric(model.diagonal())
        self._invert()

    def _invert(self) -> None:
        matrix, ridge = self._model.matrix, self.rho * self._metric[:: self._model.copies]
        assert matrix is not None
        root = inverse_factor(matrix, np.arange(len(matrix)), ridge)
        self._inverse = root.T @ root

    def solve(self, task: Subproblem) -> tuple[np.ndarray, np.ndarray]:
        model, form = self._model, self._form
        target = task.correlation / task.scale
        steps, subgradient = np.zeros_like(target), target
        for _ in range(self.max_rounds):
            weights = self.rho * self._metric
            roots, step = np.sqrt(weights), 1 / (weights * task.scale)
            point, anderson = steps + subgradient / weights, _Anderson(target.shape)
            for check in range(self.checks_per_round):
                for _ in range(self.check_every):
                    steps = form.correction(task.coef, point, step, task.lam)
                    subgradient = weights * (point - steps)
                    smooth = model.product(target + weights * steps - subgradient, self._inverse)
                    point = anderson.next(point * roots, (smooth - steps) * roots) / roots
                gap = _gap(model, form, task, steps)
                if np.all(gap <= task.goal):
                    return steps, gap
                if check == self.checks_per_round // 2:
                    halfway = steps, subgradient
            # Balance how far the point and the subgradient have still moved.
            primal = np.sum((steps - halfway[0]) ** 2 * self._metric)
            dual = np.sum((subgradient - halfway[1]) ** 2 / self._metric)
            if primal + dual < 1e-30:
                break
            factor = np.clip((dual / (primal + 1e-300)) ** 0.25 / self.rho**0.5, 0.1, 10)
            if not 0.5 < factor < 2:
                self.rho = float(np.clip(self.rho * factor, 1e-9, 1e3))
                self._invert()
        return steps, gap
