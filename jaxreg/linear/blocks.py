"""Solutions for several λ on a working set, and their check against all columns."""

from typing import NamedTuple

import numpy as np

from jaxreg.linear.certificate import duality_gap
from jaxreg.linear.loss import Evaluation, Loss, float64_noise
from jaxreg.linear.scaling import Factors


class Block(NamedTuple):
    """Solutions at some positions of the λ grid, which are zero outside `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    coef: np.ndarray
    gap: np.ndarray

    def part(self, which: np.ndarray | slice) -> "Block":
        return Block(self.rows[which], self.columns, self.coef[which], self.gap[which])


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
