"""Exact solutions on a working set, by following the optimum as the problem changes.

With a sign fixed for each coefficient, the lasso is a quadratic programme whose optimum is
piecewise linear in the linear term. Each kink is one pivot of Goodnight's sweep operator, at a
cost linear in the working set, and the number of kinks does not depend on the conditioning.
"""

import numpy as np
from scipy.linalg import blas

from jaxreg.linear.blocks import spread
from jaxreg.linear.factor import inverse_factor, submatrix

# A pivot is a column's squared distance from the span of the active ones. Below this, the
# tableau's rounding may matter, and it is measured again from the Gram matrix.
_DOUBTFUL = 1e-5
_TINY = 1e-30
_MAX_PIVOTS = 1000


class Tableau:
    """The optimum of bᵀ(G + diag(ridge))b / 2 − uᵀb, where each b_j keeps its sign or is 0.

    `state` holds −b_j for an active column, and for an inactive one the gradient that keeps it at
    zero. Either way, the next kink is where an entry of it reaches zero. The swept matrix is that
    of the start, computed a column at a time, minus one outer product per pivot.
    """

    def __init__(
        self,
        gram: np.ndarray,
        positions: np.ndarray,
        ridge: np.ndarray,
        signs: np.ndarray,
        state: np.ndarray,
        num_active: int,
    ) -> None:
        """The first `num_active` columns are active. Those with sign 0 are free, and come first."""
        k, size = num_active, len(positions)
        self.state, self.signs = state, signs
        self.is_active = np.arange(size) < k
        self.pivots = 0
        # Set when space or accuracy has run out, so that a new tableau must take over.
        self.is_spent = False
        self._gram, self._positions, self._ridge = gram, positions, ridge
        self._num_free, self._num_start = int(np.count_nonzero(signs == 0)), k
        self._entering = submatrix(gram, positions[k:], positions)
        self._entering.flat[k :: size + 1] += ridge[k:]
        self._root = inverse_factor(gram, positions[:k], ridge[:k]) if k else gram[:0, :0]
        half = self._entering[:, :k] @ self._root.T
        self._entering[:, k:] -= half @ half.T
        np.matmul(half, self._root, out=self._entering[:, :k])
        self._capacity = min(4 * size + 16, _MAX_PIVOTS + size // 2)
        self._vectors = np.empty((self._capacity + 2, size), gram.dtype)
        self._inverse_pivots = np.empty(self._capacity + 2, gram.dtype)
        self._diagonal = np.zeros(size)

    @property
    def coef(self) -> np.ndarray:
        return np.where(self.is_active, -self.state, 0)

    @property
    def largest_inverse(self) -> float:
        """About the largest diagonal entry that the active columns' inverse Hessian has had."""
        at_start = np.einsum("ij,ij->j", self._root, self._root)
        return max(at_start.max(initial=0), self._inverse_pivots[: self.pivots].max(initial=0))

    def curvature(self, directions: np.ndarray) -> np.ndarray:
        """vᵀ(G + diag(ridge))v for each v, straight from the Gram matrix."""
        size = self._positions.max(initial=0) + 1
        full = spread(directions, self._positions, size).astype(self._gram.dtype)
        return np.vecdot(full @ self._gram[:size, :size], full) + directions**2 @ self._ridge

    def _column(self, j: int) -> np.ndarray:
        k, vectors = self._num_start, self._vectors[: self.pivots]
        if j >= k:
            start = self._entering[j - k]
        else:
            start = np.concatenate([-self._root[j:, j] @ self._root[j:], self._entering[:, j]])
        column = start - (vectors[:, j] * self._inverse_pivots[: self.pivots]) @ vectors
        column[j] += self._diagonal[j]
        return column

    def _response(self, change: np.ndarray) -> np.ndarray:
        """How `state` moves with the linear term, while the active set stays."""
        k, vectors = self._num_start, self._vectors[: self.pivots]
        active = (change * self.is_active).astype(vectors.dtype)
        response = active[k:] @ self._entering + self._diagonal * active - change * ~self.is_active
        response[:k] -= (self._root @ active[:k]) @ self._root
        response[k:] += self._entering[:, :k] @ active[:k]
        return response - (vectors @ active * self._inverse_pivots[: self.pivots]) @ vectors

    def _pivot(self, j: int, column: np.ndarray, velocity: np.ndarray) -> None:
        """Move column j, whose state is zero, into or out of the active set."""
        side = 1.0 if self.is_active[j] else -1.0
        inverse = 1 / column[j]
        column[j] += side
        blas.daxpy(column, velocity, a=-velocity[j] * inverse)
        self._vectors[self.pivots], self._inverse_pivots[self.pivots] = column, inverse
        self._diagonal[j] += 2 * side
        self.is_active[j] = side < 0
        self.state[j] = side * _TINY * self.signs[j]
        self.pivots += 1

    def _enter_with_care(self, j: int, column: np.ndarray, velocity: np.ndarray) -> None:
        direction = -column * self.is_active
        direction[j] = 1
        pivot = self.curvature(direction)
        if pivot <= 1e-14 * np.abs(direction).sum() ** 2:
            self._exchange(j, column, velocity)
        elif abs(column[j] - pivot) <= pivot / 100 or (column[j] > 0 and not self.pivots):
            self._pivot(j, column, velocity)
        else:
            self.is_spent = True

    def _exchange(self, j: int, column: np.ndarray, velocity: np.ndarray) -> None:
        """Let in a column that lies in the span of the active ones, in place of one of them."""
        free = self._num_free
        movable = self.is_active[free:] & (np.abs(column[free:]) > 1e-6)
        rates = np.where(movable, self.signs[j] * column[free:] / self.state[free:], 0)
        i = int(rates.argmin())
        if rates[i] == 0 or abs(velocity[j]) < 1e-11:
            # It only ties, as a duplicate does, and can stay out.
            self.state[j], velocity[j] = self.signs[j] * 1e-13, 0
            return
        amount = -self.signs[j] * (1 - 1e-12) / rates[i]
        self.state += amount * column * self.is_active
        self._pivot(i + free, self._column(i + free), velocity)
        self._pivot(j, self._column(j), velocity)
        self.state[j] = -amount

    def follow(self, change: np.ndarray, stops: list[float]) -> list[np.ndarray]:
        """Add `change` to the linear term, and return the optimum at these fractions of the way.

        If the tableau is spent, the list ends early, with the point that was reached.
        """
        state, velocity, free = self.state, self._response(change), self._num_free
        bounded_state, bounded_velocity = state[free:], velocity[free:]
        found: list[np.ndarray] = []
        position = 0.0
        for stop in stops:
            while len(bounded_state):
                rates = bounded_velocity / bounded_state
                j = int(rates.argmin())
                rate = rates.item(j)
                if not rate * (stop - position) < -1:
                    break
                if self.is_spent or self.pivots >= self._capacity:
                    self.is_spent = True
                    return [*found, self.coef]
                # Stopping just short keeps entries that tie on their own side of zero.
                length = (1e-12 - 1) / rate
                blas.daxpy(velocity, state, a=length)
                position += length
                j += free
                column = self._column(j)
                if self.is_active[j] or column[j] > _DOUBTFUL:
                    self._pivot(j, column, velocity)
                else:
                    self._enter_with_care(j, column, velocity)
            blas.daxpy(velocity, state, a=(stop - position) * (1 - 1e-15))
            position = stop
            found.append(self.coef)
        return found
