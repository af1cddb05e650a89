"""The model with intercepts only, whose deviance is the unit of every objective and gap."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.linear.families.base import Family
from jaxreg.linear.scaling import Array

_STEPS = 30


class NullFit(NamedTuple):
    intercepts: Array
    deviance: Array
    # The curvature along a normalised column, over the deviance. For least squares it is 1.
    stiffness: Array


def null_fit(family: Family, offset: Array, intercept: bool) -> NullFit:
    """`offset` has a row per response."""
    xp = family.xp

    def step(intercepts: Array) -> Array:
        return family.intercept_step(offset + intercepts[:, None])

    intercepts: Any = xp.zeros(len(offset), offset.dtype)
    if intercept and family.has_intercept and not family.is_quadratic:
        intercepts = family.first_intercepts(offset)
        if xp is np:
            for _ in range(_STEPS):
                intercepts = intercepts + (change := step(intercepts))
                if np.abs(change).max() < 1e-9:
                    break
        else:
            intercepts = jax.lax.fori_loop(0, _STEPS, lambda _, x: x + step(x), intercepts)
    eta = offset + intercepts[:, None]
    deviance, bend = 2 * family.loss(eta), family.curvature(eta).diagonal.sum(-1).mean()
    # A constant y leaves only rounding.
    is_perfect = deviance <= (1e3 * xp.finfo(offset.dtype).eps) ** 2 * bend
    deviance = xp.where(is_perfect, bend + (bend == 0), deviance)
    return NullFit(intercepts, deviance, bend / deviance)
