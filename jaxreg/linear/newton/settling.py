"""The optimum over the unpenalised variables: the model at λ = ∞, at λ = 0, or a refit."""

import dataclasses

import numpy as np

from jaxreg.linear.blocks import Evaluation
from jaxreg.linear.newton.problem import NewtonProblem

_MAX_FREE = 10_000


@dataclasses.dataclass
class Settled:
    """The optimum over the variables that no λ holds back, with the others at zero."""

    columns: np.ndarray
    coef: np.ndarray
    at: Evaluation
    # Whether the loss only approaches its infimum as the coefficients grow without end.
    has_escaped: bool


def settle(problem: NewtonProblem, start: np.ndarray) -> Settled:
    """By Newton's method, to the last digits."""
    if len(problem.free) > _MAX_FREE:
        raise ValueError(
            f"{len(problem.free):,} coefficients are unpenalised (by a weight or a `lam` of 0), "
            f"but this model can have at most {_MAX_FREE:,}. Give them a small `l2`."
        )
    variables = np.flatnonzero(problem.is_kept & problem.form.is_unpenalised)
    columns = np.concatenate([problem.free, variables])
    coef, decrement = start[None, columns], np.inf
    if not len(columns):
        return Settled(columns, coef, problem.evaluate(problem.states(columns, coef)), False)
    for _ in range(200):
        iterates, descent = problem.descend(
            variables, coef[0], np.ones(len(variables)), np.zeros(1), 0.0, 0, 1
        )
        step, coef = (iterates.coef - coef)[0], iterates.coef
        previous, decrement = decrement, float(descent.decrement[0])
        if not decrement > 1e-20 or 1e-12 > decrement > previous / 10:
            break
    has_escaped = problem.stride(descent.change) > 0.1
    if bounds := problem.form.bounds():
        is_bounded = np.isfinite(np.where(step > 0, bounds[1][columns], bounds[0][columns]))
        has_escaped &= not np.any(is_bounded & (np.abs(step) > 1e-3 * np.abs(step).max()))
    return Settled(columns, coef, problem.evaluate(problem.pack(iterates)), bool(has_escaped))
