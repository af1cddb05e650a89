"""Penalties: a value and its proximal operator as one object."""

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.constraints import box, l1_ball, l2_ball, max_norm, non_negative
from jaxreg.penalties.elastic import elastic_net, l1, l2
from jaxreg.penalties.grouped import group_lasso, sparse_group_lasso
from jaxreg.penalties.non_convex import l0, mcp, scad
from jaxreg.penalties.structured import nuclear_norm, slope, total_variation

__all__ = [
    "Penalty",
    "box",
    "elastic_net",
    "group_lasso",
    "l0",
    "l1",
    "l1_ball",
    "l2",
    "l2_ball",
    "max_norm",
    "mcp",
    "non_negative",
    "nuclear_norm",
    "scad",
    "slope",
    "sparse_group_lasso",
    "total_variation",
]
