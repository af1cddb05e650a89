"""What the elastic net's own solvers need from the squared loss on dense data."""

import abc

import numpy as np

from jaxreg.linear.blocks import Evaluation, float64_noise, rows_at_once
from jaxreg.linear.certificate import duality_gap
from jaxreg.linear.scaling import Factors, Moments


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
        """How many λ may hold this many arrays over all columns."""
        p = len(self.moments.x_scale)
        return rows_at_once(4 * self.num_rows * p, p * copies)

    def noise(self, coef: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """By how much rounding can make a correlation exceed its limit `l1`."""
        return float64_noise(coef)

    def inexactness(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray | float:
        """How far `rounding` can move the fitted values of the optimum."""
        return 0.0


def certify(
    loss: Loss,
    factors: Factors,
    lambdas: np.ndarray,
    columns: np.ndarray,
    coef: np.ndarray,
    at: Evaluation,
) -> tuple[np.ndarray, np.ndarray]:
    """The gaps, and the other columns that break their dual constraint."""
    largest = np.maximum(at.correlation.max(0), -at.correlation.min(0))
    largest[columns] = 0
    suspects = np.flatnonzero(largest > lambdas.min() * factors.l1)
    limits = lambdas[:, None] * factors.l1[suspects]
    violators = suspects[(np.abs(at.correlation[:, suspects]) > limits).any(0)]

    relevant = np.concatenate([columns, violators])
    padded = np.concatenate([coef, np.zeros((len(coef), len(violators)))], axis=1)
    l1, l2 = (lambdas[:, None] * factor[relevant] for factor in factors)
    correlation = at.correlation[:, relevant].astype(float, copy=False)
    gap = duality_gap(padded, correlation, at.residual, l1, l2, loss.noise(coef, l1))
    allowance = 2 * np.sum(float64_noise(coef) * np.abs(coef), axis=1)
    if np.any(is_lost := allowance > 1e-6):
        # Huge coefficients that cancel leave only the bound that no objective is negative.
        objective = at.residual + np.sum(2 * l1 * np.abs(padded) + l2 * padded**2, axis=1)
        gap = np.where(is_lost, objective, gap)
    return gap + allowance, violators
