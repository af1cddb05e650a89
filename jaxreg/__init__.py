"""Regularization for JAX: penalties, Optax transformations, solvers, sweeps and linear models."""

from jaxreg import prox
from jaxreg.checks import ConvergenceWarning
from jaxreg.linear import (
    CrossValidation,
    LinearFit,
    LinearPath,
    cross_validate,
    fit,
    lambda_max,
    path,
)
from jaxreg.penalties import (
    Penalty,
    box,
    elastic_net,
    group_lasso,
    l0,
    l1,
    l1_ball,
    l2,
    l2_ball,
    max_norm,
    mcp,
    non_negative,
    nuclear_norm,
    scad,
    slope,
    sparse_group_lasso,
    total_variation,
)
from jaxreg.solvers import Solution, fista, ista
from jaxreg.sweeps import Best, SweepResult, sweep
from jaxreg.transforms import PenaltyState, ProximalState, add_penalty, apply_prox, proximal
from jaxreg.zeros import SparsityReport, sparsity

__version__ = "0.2.0"

__all__ = [
    "Best",
    "ConvergenceWarning",
    "CrossValidation",
    "LinearFit",
    "LinearPath",
    "Penalty",
    "PenaltyState",
    "ProximalState",
    "Solution",
    "SparsityReport",
    "SweepResult",
    "add_penalty",
    "apply_prox",
    "box",
    "cross_validate",
    "elastic_net",
    "fista",
    "fit",
    "group_lasso",
    "ista",
    "l0",
    "l1",
    "l1_ball",
    "l2",
    "l2_ball",
    "lambda_max",
    "max_norm",
    "mcp",
    "non_negative",
    "nuclear_norm",
    "path",
    "prox",
    "proximal",
    "scad",
    "slope",
    "sparse_group_lasso",
    "sparsity",
    "sweep",
    "total_variation",
]
