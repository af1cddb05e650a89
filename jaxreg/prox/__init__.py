"""Proximal operators on single arrays.

Each returns the minimiser of `h(w) + |w - x|² / 2` for its function `h`. All keep the shape and
floating-point dtype of `x`, and work under `jit`, `vmap` and `grad`.
"""

from jaxreg.prox.elementwise import (
    elastic_net,
    hard_threshold,
    mcp,
    project_box,
    scad,
    shrink,
    soft_threshold,
)
from jaxreg.prox.norms import group_soft_threshold, project_l1_ball, project_l2_ball
from jaxreg.prox.ordered import sorted_l1, total_variation
from jaxreg.prox.spectral import singular_value_threshold

__all__ = [
    "elastic_net",
    "group_soft_threshold",
    "hard_threshold",
    "mcp",
    "project_box",
    "project_l1_ball",
    "project_l2_ball",
    "scad",
    "shrink",
    "singular_value_threshold",
    "soft_threshold",
    "sorted_l1",
    "total_variation",
]
