"""`fit`, `path` and `lambda_max`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.checks import Scalar, is_traced, positive_integer, scalar
from jaxreg.linear import host, traced
from jaxreg.linear.engines import deliver, read_relax, relaxed, solve_path, warn_unless_converged
from jaxreg.linear.inputs import read_lambdas
from jaxreg.linear.job import read_job
from jaxreg.linear.results import LinearFit, LinearPath
from jaxreg.linear.scaling import Array
from jaxreg.penalties.base import Penalty

DEFAULT_TOL = 1e-6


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
    delta: Scalar | None = None,
    relax: Scalar = 0.0,
    tol: Scalar = DEFAULT_TOL,
) -> LinearFit:
    """Minimise the weighted mean loss of offset + intercept + X·coef, plus the penalty.

    It works under `jit`, `vmap` and `grad`. The result holds JAX arrays if `X` is one, else NumPy
    arrays.

    Args:
        X: a matrix with one row per sample: dense, a DataFrame, or SciPy sparse.
        y: one response per row. "gaussian" also takes a column per response, "multinomial" a
            column of counts per class, and "cox" needs `(time, event)`.
        penalty: any `Penalty` with a prox. A vector of weights, groups or bounds has one entry
            per column of `X`.
        family: the loss. "gaussian" is half the squared error; "binomial", "multinomial",
            "poisson" and "cox" (with Breslow's rule for ties) are negative log-likelihoods;
            "huber" is half the squared error up to `delta`, and linear beyond.
        intercept: whether to fit an unpenalised intercept. The Cox model has none.
        standardize: whether to penalise each coefficient times its column's weighted standard
            deviation (ddof 0). Coefficients and their bounds are on the caller's scale either way.
        sample_weight: a non-negative weight per row. Only their ratios matter.
        offset: a known term of the linear predictor, per row.
        delta: for "huber", in the units of y. The default is 1.345 robust standard deviations of y.
        relax: how far to move towards the unpenalised fit on the chosen columns, from 0 to 1.
        tol: the duality gap to reach, over half the mean null deviance.

    >>> import jaxreg
    >>> model = fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], jaxreg.l1(0.1))
    >>> model.coef.round(6), model.predict([[1.0]]).round(6)
    (array([0.85]), array([1.]))
    >>> model = fit([[0], [1], [2]], ["ham", "ham", "spam"], jaxreg.l2(0.01), family="binomial")
    >>> model.predict([[0], [3]], kind="label")
    array(['ham', 'spam'], dtype='<U4')
    """
    tol, relax = scalar("tol", tol), read_relax(relax)
    job = read_job(
        X,
        y,
        penalty,
        family=family,
        intercept=intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        offset=offset,
        delta=delta,
        is_path=False,
        others=(tol, relax),
    )
    lambdas = (np if job.on_host else jnp).asarray([job.lam])
    fits = relaxed(job, *solve_path(job, lambdas, 1, tol, relax is not None), relax, tol)
    warn_unless_converged(fits.gap, fits.lambdas, fits.measure, tol)
    return deliver(job, fits[0])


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
    delta: Scalar | None = None,
    relax: Scalar = 0.0,
    tol: Scalar = DEFAULT_TOL,
) -> LinearPath:
    """`fit` at many λ, each in place of the penalty's `lam`, for little more than the last costs.

    Args:
        lambdas: non-negative values in any order, which the result keeps. By default they are
            log-spaced from `lambda_max` down to 1/100 of it, or 1/1000 with more rows than
            columns. For ridge they run from almost no fit to almost no penalty.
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
    tol, relax = scalar("tol", tol), read_relax(relax)
    job = read_job(
        X,
        y,
        penalty,
        family=family,
        intercept=intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        offset=offset,
        delta=delta,
        is_path=True,
        others=(lambdas, tol, relax),
    )
    fits = relaxed(job, *solve_path(job, lambdas, num_lambdas, tol, relax is not None), relax, tol)
    warn_unless_converged(fits.gap, fits.lambdas, fits.measure, tol)
    return deliver(job, fits)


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
    delta: Scalar | None = None,
) -> Array:
    """The smallest λ at which every penalised coefficient is zero, with the arguments of `fit`.

    >>> import jaxreg
    >>> float(lambda_max([[-1.0], [1.0]], [0.0, 4.0], jaxreg.l1()).round(6))
    2.0
    """
    job = read_job(
        X,
        y,
        penalty,
        family=family,
        intercept=intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        offset=offset,
        delta=delta,
        is_path=True,
    )
    if not is_traced(job.shrinkage):
        job.shrinkage.check_can_be_empty(job.setting.shape)
    top = host.lambda_max(job) if job.on_host else traced.lambda_max(job)
    if not is_traced(top) and top == np.inf:
        raise ValueError(
            "This penalty has no `lambda_max`: no finite λ makes the coefficients zero. `path` "
            "picks a grid for it."
        )
    return deliver(job, top)
