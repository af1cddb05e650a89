"""Full-batch proximal-gradient solvers."""

from jaxreg.solvers.solve import Solution, fista, ista

__all__ = ["Solution", "fista", "ista"]
