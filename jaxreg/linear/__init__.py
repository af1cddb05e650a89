"""Penalised linear models with a duality gap at every λ."""

from jaxreg.linear.models import fit, lambda_max, path
from jaxreg.linear.results import LinearFit, LinearPath

__all__ = ["LinearFit", "LinearPath", "fit", "lambda_max", "path"]
