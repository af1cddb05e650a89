"""The losses of the linear models, on NumPy or JAX arrays."""

from typing import Any

from jaxreg.linear.families.base import Curvature, Family
from jaxreg.linear.families.classification import Binomial, Multinomial
from jaxreg.linear.families.cox import Cox
from jaxreg.linear.families.null_fit import null_fit
from jaxreg.linear.families.regression import Gaussian, Huber, Poisson
from jaxreg.linear.scaling import Array

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "cox": Cox,
    "huber": Huber,
}


def make_family(name: str, y: Array, weights: Array, delta: Any, y_scale: Any) -> Family:
    """`y` has a row per response. For Huber's loss it has been divided by `y_scale`."""
    return Huber(y, weights, delta / y_scale) if name == "huber" else FAMILIES[name](y, weights)


__all__ = [
    "FAMILIES",
    "Cox",
    "Curvature",
    "Family",
    "Gaussian",
    "Huber",
    "Multinomial",
    "make_family",
    "null_fit",
]
