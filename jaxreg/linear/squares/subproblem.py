"""The elastic net on a working set, for a block of λ, by pivoting."""

import numpy as np

from jaxreg.linear.pivoting import Tableau
from jaxreg.linear.scaling import Factors, reciprocal
from jaxreg.linear.screening import Point

# An inverse Hessian beyond this leaves few digits, so the results are checked.
_SUSPECT_INVERSE = 1e7


def solve_block(
    gram: np.ndarray,
    positions: np.ndarray,
    signs: np.ndarray,
    start: Point,
    lambdas: np.ndarray,
    factors: Factors,
    goal: float,
    damping: float,
) -> tuple[np.ndarray, float]:
    """The optima at the first of `lambdas` (all, as a rule), and the inverse Hessian's size.

    Columns come in the order free, active, inactive. `start` may be any point: working from its
    exact correlation makes each call a step of iterative refinement. `damping` adds a ridge about
    it, which gives safe progress where the Hessian is all but singular.
    """
    (lam, coef, correlation), (l1, l2) = start, factors
    num_active = int(np.count_nonzero((coef != 0) | (signs == 0)))
    # One tableau serves all λ, so the rest of each ridge goes into the linear term.
    shared = (lambdas[0] + lambdas[-1]) / 2
    pull, ridge = signs * l1, shared * l2 + damping

    # The start is the exact optimum of a nearby problem, with some slack for the violators.
    slack = signs * (np.abs(lam * l1 - signs * correlation) + 1e-14)
    slack[:num_active] = 0
    tableau = Tableau(gram, positions, ridge, signs, slack - coef, num_active)
    change = correlation - lambdas[0] * pull + slack - shared * l2 * coef

    if l2.any() and len(lambdas) > 1:
        found = _follow_with_ridges(tableau, change, pull, l2, lambdas, goal)
    else:
        found = tableau.follow(change, [1.0])
        if len(lambdas) > 1 and not tableau.is_spent:
            found += tableau.follow(pull, (lambdas[0] - lambdas[1:]).tolist())
    solutions, inverse = np.array(found), tableau.largest_inverse

    if not inverse <= _SUSPECT_INVERSE or not np.isfinite(solutions).all():
        steps = solutions - coef
        rise = (tableau.curvature(steps) - steps**2 @ ridge) / 2 - steps @ correlation
        penalty = (np.abs(solutions) - np.abs(coef)) @ l1 + (solutions**2 - coef**2) @ l2 / 2
        is_sound = np.append(rise + lambdas[: len(steps)] * penalty <= 1e-14, False)
        solutions = solutions[: is_sound.argmin()] if is_sound[0] else coef[None]
    return solutions, inverse


def _follow_with_ridges(
    tableau: Tableau,
    change: np.ndarray,
    pull: np.ndarray,
    l2: np.ndarray,
    lambdas: np.ndarray,
    goal: float,
) -> list[np.ndarray]:
    """Iterate on the linear term until it stands in for each λ's own ridge.

    That contracts by the ridge's relative difference from the shared one, a third at most.
    """
    shared, inverse_l2 = (lambdas[0] + lambdas[-1]) / 2, reciprocal(l2)
    found, in_tableau = [tableau.coef], np.zeros_like(l2)
    for index, lam in enumerate(lambdas):
        if index:
            change = (lambdas[index - 1] - lam) * pull
        guess = 2 * found[-1] - found[-2] if index > 1 else found[-1]
        for _ in range(50):
            rest = (shared - lam) * l2 * guess
            (solution,) = tableau.follow(change + rest - in_tableau, [1.0])
            error = (shared - lam) * l2 * (solution - guess)
            guess, in_tableau, change = solution, rest, 0 * change
            if error**2 @ inverse_l2 <= 1e-4 * goal * lam or tableau.is_spent:
                break
        found.append(solution)
        if tableau.is_spent:
            break
    return found[1:]
