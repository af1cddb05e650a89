"""What the host solver needs from a loss on some data. A new family implements this."""

import abc
from typing import NamedTuple

import numpy as np

from jaxreg.linear.scaling import Moments


class Evaluation(NamedTuple):
    """For each row b of coefficients, Aᵀ(y − A b) over all columns and |y − A b|²."""

    correlation: np.ndarray
    residual: np.ndarray


class Loss(abc.ABC):
    moments: Moments
    num_rows: int
    # The relative error of the correlations, if it is more than float64 rounding.
    rounding = 0.0
    # The largest entry of an inverse Hessian for which its precision can be trusted.
    max_inverse = np.inf

    @abc.abstractmethod
    def hessian(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that holds the Hessian for these columns, and their positions in it."""

    @abc.abstractmethod
    def states(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """What `evaluate` needs to know of each row of coefficients, zero outside `columns`."""

    @abc.abstractmethod
    def evaluate(self, states: np.ndarray) -> Evaluation:
        """The one pass over all columns. Many rows cost little more than one."""

    def glance(self, states: np.ndarray) -> Evaluation:
        """Like `evaluate`, but may be rough outside the columns of the last `hessian`."""
        return self.evaluate(states)

    def rows_at_once(self, copies: int = 1) -> int:
        """How many λ may hold this many arrays over all columns: half of X's size, or 16 MB."""
        p = len(self.moments.x_scale)
        return min(max(max(self.num_rows * p * 2, 2**24) // (8 * p * copies), 1), 128)

    def noise(self, coef: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """By how much rounding can make a correlation exceed its limit `l1`."""
        return float64_noise(coef)

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        """How far `rounding` can move the fitted values of the optimum."""
        return 0.0


def float64_noise(coef: np.ndarray) -> np.ndarray:
    return 8 * np.finfo(float).eps * (1 + np.sqrt(np.vecdot(coef, coef)))[:, None]


def spread(coef: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """Rows of length `size`, with `coef` in `columns` and zeros elsewhere."""
    full = np.zeros((*coef.shape[:-1], size))
    full[..., columns] = coef
    return full
