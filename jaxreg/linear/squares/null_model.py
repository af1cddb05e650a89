"""The model at λ = ∞."""

import numpy as np

from jaxreg.linear import pivoting
from jaxreg.linear.blocks import Block
from jaxreg.linear.factor import basis_among, submatrix
from jaxreg.linear.scaling import Factors, largest_lambda
from jaxreg.linear.squares.loss import Loss, certify


class NullModel:
    """Least squares on the unpenalised columns, where every path starts."""

    def __init__(self, loss: Loss, factors: Factors) -> None:
        def gram_of(columns: np.ndarray) -> np.ndarray:
            gram, positions = loss.hessian(columns)
            return submatrix(gram, positions, positions)

        is_free = (factors.l1 == 0) & (factors.l2 == 0) & (loss.moments.x_scale > 0)
        rank = loss.num_rows - bool(np.any(loss.moments.x_centre))
        basis = basis_among(np.flatnonzero(is_free), gram_of, rank)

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
        self.top = float(largest_lambda(at.correlation[0], factors.l1))

    def block(self, rows: np.ndarray, smallest_lam: float) -> Block:
        """This model for several λ. Its gap only grows as λ falls."""
        lambdas = np.array([smallest_lam])
        gap, _ = certify(self._loss, self.factors, lambdas, self.columns, self.coef, self.at)
        return Block(rows, self.columns, self.coef.repeat(len(rows), 0), gap.repeat(len(rows)))
