"""`fit`, `path` and `lambda_max`: read the arguments, and pick the engine by where the data is."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import ConvergenceWarning, Scalar, is_traced, positive_integer, scalar
from jaxreg.linear import device, host
from jaxreg.linear.device_data import place
from jaxreg.linear.inputs import (
    as_matrix,
    column_names,
    read_data,
    read_lambdas,
    read_penalty,
)
from jaxreg.linear.results import LinearFit, LinearPath
from jaxreg.linear.scaling import Array, Factors
from jaxreg.penalties.base import Penalty

DEFAULT_TOL = 1e-6


class _Job(NamedTuple):
    # `Data` for the host engine, and `DeviceData` for the other.
    data: Any
    lam: Any
    factors: Factors
    on_host: bool
    # Results follow `X`: its kind of array, and its dtype if that is float32 or float64.
    is_jax: bool
    dtype: np.dtype
    feature_names: tuple[str, ...] | None


def _read(
    X: Any,
    y: Any,
    penalty: Penalty,
    family: str,
    intercept: bool,
    sample_weight: Any,
    offset: Any,
    others: Any,
    needs_one_lam: bool,
) -> _Job:
    if family != "gaussian":
        raise ValueError(f'`family` must be "gaussian", but got {family!r}.')
    names, X = column_names(X), as_matrix(X)
    with jax.ensure_compile_time_eval():
        lam, factors = read_penalty(penalty, X.shape[1], needs_one_lam)
    is_jax = isinstance(X, jax.Array)
    on_host = not is_traced(X, y, lam, factors, sample_weight, offset, others) and (
        not is_jax or [place.platform for place in X.devices()] == ["cpu"]
    )
    is_single = jnp.issubdtype(X.dtype, jnp.floating) and X.dtype.itemsize <= 4
    dtype = np.dtype(np.float32 if is_single else float)
    # Inside `jit`, this keeps the arrays that are not traced concrete, so that they can be checked.
    with jax.ensure_compile_time_eval():
        data = read_data(X, y, sample_weight, offset, on_host)
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if is_jax else dtype
    return _Job(
        data if on_host else place(data, bool(intercept)),
        lam,
        factors,
        on_host,
        is_jax,
        dtype,
        names,
    )


def _solve(
    job: _Job, lambdas: Array, tol: Any, intercept: bool, standardize: bool, num_lambdas: int
) -> LinearPath:
    tol = scalar("tol", tol)
    arguments = job.data, job.factors, lambdas, tol, bool(intercept), bool(standardize), num_lambdas
    lambdas, coef, constant, gap = (
        host.solve_path(*arguments, job.dtype) if job.on_host else device.solve_path(*arguments)
    )
    result = LinearPath(coef, constant, gap, gap <= tol, job.feature_names, lambdas)
    if not is_traced(result) and not np.asarray(result.converged).all():
        worst = np.argmax(gap)
        warnings.warn(
            f"{np.sum(~result.converged)} of {len(gap)} fits have a duality gap above tol={tol:g}, "
            f"up to {gap[worst]:.2g} at lam={lambdas[worst]:.3g}. Usually the columns are almost "
            "collinear for so small a `lam`, or `tol` is too small for the dtype. Raise either, or "
            "pass `X` as a float64 NumPy array.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result


def _deliver(job: _Job, result: Any) -> Any:
    return jax.device_put(result) if job.on_host and job.is_jax else result


def fit(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    family: str = "gaussian",
    intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    tol: Scalar = DEFAULT_TOL,
) -> LinearFit:
    """Minimise the weighted mean of (y − offset − intercept − X·coef)² / 2, plus the penalty.

    It works under `jit` and `vmap`. The result holds JAX arrays if `X` is one, else NumPy arrays.

    Args:
        X: a dense matrix or DataFrame with one row per sample.
        y: one response per row.
        penalty: `l1`, `l2`, `elastic_net` or a sum of them. Their `weights` are one per column.
        family: the loss. "gaussian" is the only one.
        intercept: whether to fit an unpenalised intercept.
        standardize: whether to penalise each coefficient times its column's weighted standard
            deviation (ddof 0). Coefficients come back on the caller's scale either way.
        sample_weight: a non-negative weight per row. Only their ratios matter.
        offset: a known term per row.
        tol: the duality gap to reach, over half the mean null deviance.

    >>> import jaxreg
    >>> model = fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], jaxreg.l1(0.1))
    >>> model.coef.round(6), model.predict([[1.0]]).round(6)
    (array([0.85]), array([1.]))
    """
    job = _read(X, y, penalty, family, intercept, sample_weight, offset, tol, needs_one_lam=False)
    lambdas = (np if job.on_host else jnp).asarray([job.lam])
    return _deliver(job, _solve(job, lambdas, tol, intercept, standardize, 1)[0])


def path(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    lambdas: Any = None,
    num_lambdas: int = 100,
    family: str = "gaussian",
    intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    tol: Scalar = DEFAULT_TOL,
) -> LinearPath:
    """`fit` at many λ, each in place of the penalty's `lam`, for little more than the last costs.

    Args:
        lambdas: non-negative values in any order, which the result keeps. By default they are
            log-spaced from `lambda_max` down to 1/100 of it, or 1/1000 with more rows than
            columns. For ridge they run from almost no fit to almost least squares.
        num_lambdas: the length of the default grid.

    The other arguments are those of `fit`.

    >>> import jaxreg
    >>> fits = path([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], jaxreg.l1(), lambdas=[1.0, 0.1])
    >>> fits.coef.round(6)
    array([[0.  ],
           [0.85]])
    """
    lambdas = None if lambdas is None else read_lambdas(lambdas)
    num_lambdas = positive_integer("num_lambdas", num_lambdas)
    job = _read(
        X, y, penalty, family, intercept, sample_weight, offset, (lambdas, tol), needs_one_lam=True
    )
    return _deliver(job, _solve(job, lambdas, tol, intercept, standardize, num_lambdas))


def lambda_max(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    family: str = "gaussian",
    intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
) -> Array:
    """The smallest λ at which every penalised coefficient is zero, with the arguments of `fit`.

    >>> import jaxreg
    >>> float(lambda_max([[-1.0], [1.0]], [0.0, 4.0], jaxreg.l1()).round(6))
    2.0
    """
    job = _read(X, y, penalty, family, intercept, sample_weight, offset, None, needs_one_lam=True)
    l1, l2 = job.factors
    if not is_traced(l1, l2) and np.asarray(l2).any() and not np.asarray(l1).any():
        raise ValueError(
            "Ridge has no `lambda_max`: no finite λ makes its coefficients zero. `path` picks a "
            "grid for it."
        )
    arguments = job.data, job.factors, bool(intercept), bool(standardize)
    return _deliver(
        job,
        host.lambda_max(*arguments, job.dtype) if job.on_host else device.lambda_max(*arguments),
    )
