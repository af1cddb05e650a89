"""The model at λ = ∞."""

import numpy as np

from jaxreg.linear import pivoting
from jaxreg.linear.blocks import Block, certify
from jaxreg.linear.factor import independent, submatrix
from jaxreg.linear.loss import Loss
from jaxreg.linear.scaling import Factors, largest_lambda


class NullModel:
    """Least squares on the unpenalised columns, where every path starts."""

    def __init__(self, loss: Loss, factors: Factors) -> None:
        # A basis, found without a Gram matrix of all the columns, which may be very many.
        is_free = (factors.l1 == 0) & (factors.l2 == 0) & (loss.moments.x_scale > 0)
        free, basis = np.flatnonzero(is_free), np.empty(0, int)
        for start in range(0, len(free), 1024):
            basis = np.concatenate([basis, free[start : start + 1024]])
            gram, positions = loss.hessian(basis)
            basis = basis[independent(submatrix(gram, positions, positions))]
            if len(basis) >= loss.num_rows - np.any(loss.moments.x_centre):
                break

        coef, zeros = np.zeros((1, len(basis))), np.zeros(len(basis))
        at = loss.evaluate(loss.states(basis, coef))
        if len(basis):
            tableau = pivoting.Tableau(*loss.hessian(basis), zeros, zeros, zeros.copy(), len(basis))
            # The later passes refine away the rounding of the normal equations.
            for _ in range(3):
                coef = np.array(tableau.follow(at.correlation[0, basis], [1.0]))
                at = loss.evaluate(loss.states(basis, coef))
        self.factors, self.columns, self.coef, self.at = factors, basis, coef, at
        self._loss = loss
        self.top = float(largest_lambda(at.correlation[0], factors))

    def block(self, rows: np.ndarray, smallest_lam: float) -> Block:
        """This model for several λ. Its gap only grows as λ falls."""
        lambdas = np.array([smallest_lam])
        gap, _ = certify(self._loss, self.factors, lambdas, self.columns, self.coef, self.at)
        return Block(rows, self.columns, self.coef.repeat(len(rows), 0), gap.repeat(len(rows)))
