"""Any other penalty, through its own prox."""

import dataclasses
import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.linear.forms.base import Form
from jaxreg.linear.forms.norms import uniform_metric
from jaxreg.linear.scaling import Array, reciprocal
from jaxreg.penalties.base import Penalty, atoms, map_field


@functools.partial(jax.jit, static_argnames="shape")
def _prox(
    penalty: Penalty, points: jax.Array, steps: jax.Array, lambdas: jax.Array, shape: Any
) -> jax.Array:
    def one(point: jax.Array, step: jax.Array, lam: jax.Array) -> jax.Array:
        scaled = map_field(lambda own: own * lam, penalty, "lam")
        return scaled.prox(point.reshape(shape), step).ravel().astype(point.dtype)

    return jax.vmap(one)(points, steps, lambdas)


@dataclasses.dataclass
class General(Form):
    """strength·penalty(unit·b), with λ times its `lam`. Its first variables fill `shape`."""

    unit: Array
    penalty: Penalty
    shape: tuple[int, ...]
    strength: Array
    # Where each variable is in the flattened `shape`, or beyond it.
    places: np.ndarray

    has_dual = False

    @property
    def is_convex(self) -> bool:
        return all(atom.is_convex for atom in atoms(self.penalty))

    @property
    def is_free(self) -> Array:
        return self.unit == 0

    @property
    def limits(self) -> Array:
        return 0 * self.unit

    def restrict(self, variables: np.ndarray) -> Self:
        return dataclasses.replace(self, unit=self.unit[variables], places=self.places[variables])

    def metric(self, diagonal: Array) -> Array:
        return uniform_metric(diagonal, self.unit)

    def safe_step(self) -> Array:
        # At a long one, a non-convex prox can jump away from a local minimum.
        return super().safe_step() / (1 if self.is_convex else math.prod(self.shape))

    def rounding(self, coef: Array, correlation: Array) -> Array:
        return coef

    def correction(self, coef: Array, move: Array, step: Array, lam: Array) -> Array:
        size, point = math.prod(self.shape), (coef + move) * self.unit
        rows = point.reshape(-1, point.shape[-1])
        xp, inside = coef.__array_namespace__(), np.flatnonzero(self.places < size)
        steps = xp.broadcast_to((step * self.unit**2).max(-1) * self.strength, len(rows))
        lambdas = xp.broadcast_to(xp.ravel(lam), len(rows))
        if isinstance(point, jax.Array):
            shrunk = _prox(self.penalty, rows[:, :size], steps, lambdas, self.shape)
            shrunk = jnp.concatenate([shrunk, rows[:, size:]], axis=1)
        else:
            # Padding to 1 row or a multiple of 8 keeps the number of compiled programs small.
            padded = np.minimum(
                np.arange(1 if len(rows) == 1 else -len(rows) // 8 * -8), len(rows) - 1
            )
            full = np.zeros((len(padded), size))
            full[: len(rows), self.places[inside]] = rows[:, inside]
            with jax.enable_x64():
                full = np.asarray(
                    _prox(self.penalty, full, steps[padded], lambdas[padded], self.shape)
                )
            shrunk = full[: len(rows), np.minimum(self.places, size - 1)]
        moved = shrunk.reshape(point.shape) * reciprocal(self.unit) - coef
        return xp.where(self.is_free, move, moved)

    def gap(
        self, coef: Array, correlation: Array, deviance: Array, lam: Array, noise: Array
    ) -> Array:
        xp, step = coef.__array_namespace__(), self.safe_step()
        move = abs(self.correction(coef, step * correlation, step, lam))
        return (xp.maximum(move - 4 * xp.finfo(coef.dtype).eps * abs(coef), 0) / step).max(-1)

    def is_flat_beyond(self, coef: np.ndarray, lam: float) -> bool:
        """Whether doubling these variables, which are all of them, leaves the penalty as it is."""
        point = (coef * self.unit)[: math.prod(self.shape)].reshape(self.shape)
        penalty = map_field(lambda own: own * lam, self.penalty, "lam")
        with jax.enable_x64():
            return float(penalty.value(2 * point) - penalty.value(point)) * self.strength < 1e-9

    def landmarks(self, correlation: Array, is_tall: bool) -> tuple[Array, Array]:
        """λ_max or inf, and the ends of a grid, by bisection on one step from zero.

        Without a λ_max, the grid runs from where the prox stops changing to where it hardly acts.
        """
        xp, step = correlation.__array_namespace__(), 1 / self.metric(1 + 0 * self.unit)
        move = xp.where(self.is_free, 0, step * correlation)[None]
        size = (abs(correlation) * reciprocal(self.unit)).max() / self.strength

        def result(exponents: Array) -> Array:
            lambdas = size * 2.0 ** exponents[:, None]
            return self.correction(0 * (move + lambdas), move + 0 * lambdas, step, lambdas)

        def halve(_: Any, ends: Array) -> Array:
            middle = ends.mean(0)
            trial = result(middle)
            is_settled = abs(trial[1] - limit).max() <= 1e-3 * reach
            has_effect = abs(trial[2] - move).max() >= (1e-4 if is_tall else 1e-2) * reach
            is_past = xp.stack([~trial[0].any(), is_settled, has_effect])
            return xp.where(is_past, xp.stack([ends[0], middle]), xp.stack([middle, ends[1]]))

        ends = xp.asarray([[-30] * 3, [30] * 3], dtype=correlation.dtype)
        limit = result(ends[1])[0]
        reach = abs(move - limit).max()
        if isinstance(correlation, jax.Array):
            ends = jax.lax.fori_loop(0, 32, halve, ends)
        else:
            ends = functools.reduce(lambda ends, _: halve(_, ends), range(56), ends)
        empty, settled, light = size * 2.0 ** ends[1]
        ends = xp.stack([settled, xp.minimum(light, settled / 100)])
        return xp.where(limit.any(), xp.inf, empty), ends
