"""Penalised linear models with a duality gap at every λ."""

from jaxreg.linear.models import fit, lambda_max, path
from jaxreg.linear.results import LinearFit, LinearPath
from jaxreg.linear.validation import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "LinearFit",
    "LinearPath",
    "cross_validate",
    "fit",
    "lambda_max",
    "path",
]
