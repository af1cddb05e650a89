"""The engine with static shapes: for `jit`, `vmap`, `grad`, and data on an accelerator."""

from jaxreg.linear.traced.paths import lambda_max, solve_path

__all__ = ["lambda_max", "solve_path"]
