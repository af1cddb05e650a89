"""Choosing λ by cross-validation."""

from jaxreg.linear.validation.result import CrossValidation
from jaxreg.linear.validation.run import cross_validate

__all__ = ["CrossValidation", "cross_validate"]
