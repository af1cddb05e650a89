"""The penalty's share of the gap, with an allowance for the rounding of the correlations."""

import numpy as np

from jaxreg.linear.blocks import float64_noise
from jaxreg.linear.forms import Form
from jaxreg.linear.forms.base import clip


def penalty_gap(
    form: Form,
    coef: np.ndarray,
    correlation: np.ndarray,
    deviance: np.ndarray,
    lam: np.ndarray,
    rough_floor: float,
) -> np.ndarray:
    """`rough_floor` is 0 in float64, and in float32 the size of a correlation by chance."""
    noise = 4 * float64_noise(coef)
    # Rounding errors point nowhere, so their costs add up in squares.
    allowance = np.linalg.norm(noise * coef, axis=1)
    if rough_floor:
        # What is within rounding of the optimality conditions counts as meeting them.
        step, limit = 1e-6 * form.safe_step(), 4e-6 * (np.abs(correlation) + rough_floor)
        # A plain ridge needs none of this, since its gap is quadratic in the errors.
        limit *= (form.limits > 0) | form.is_unpenalised
        error = clip(form.correction(coef, step * correlation, step, lam) / step, -limit, limit)
        correlation, noise = correlation - error, noise + 1e-3 * limit
        allowance = np.linalg.norm(error * (np.abs(coef) + 0.05), axis=1) + 2e-8
    return form.gap(coef, correlation, deviance, lam, noise) + allowance
