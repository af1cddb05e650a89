"""Running a function over a grid of settings as one compiled program."""

from jaxreg.sweeps.result import Best, SweepResult
from jaxreg.sweeps.run import sweep

__all__ = ["Best", "SweepResult", "sweep"]
