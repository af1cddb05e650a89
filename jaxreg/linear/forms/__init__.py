"""Penalties as the linear solvers see them, on NumPy or JAX arrays."""

from jaxreg.linear.forms.base import Form
from jaxreg.linear.forms.reading import Shrinkage, form_of, read_penalty
from jaxreg.linear.forms.separable import Separable

__all__ = ["Form", "Separable", "Shrinkage", "form_of", "read_penalty"]
