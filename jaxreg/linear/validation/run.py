"""`cross_validate`: one path on all rows, and one without each fold."""

import dataclasses
from typing import Any

import numpy as np

from jaxreg.checks import Scalar, check_range, is_traced, positive_integer, scalar
from jaxreg.linear import host
from jaxreg.linear.engines import deliver, relaxed, solve_path, warn_unless_converged
from jaxreg.linear.forms import read_penalty
from jaxreg.linear.inputs import as_array, read_lambdas
from jaxreg.linear.job import Job, read_job
from jaxreg.linear.models import DEFAULT_TOL
from jaxreg.linear.validation.folds import read_folds
from jaxreg.linear.validation.metrics import Scorer
from jaxreg.linear.validation.result import CrossValidation
from jaxreg.penalties.base import Penalty, field_values, map_field
from jaxreg.progress import progress_bar
from jaxreg.tables import Table


def _read_grid(name: str, values: Any) -> list[float]:
    grid = np.asarray(as_array(name, values), float)
    if grid.ndim > 1 or not grid.size:
        raise ValueError(f"`{name}` must be a number or a non-empty list of numbers.")
    check_range(name, grid, high=1)
    return grid.ravel().tolist()


def _per_ratio(job: Job, penalty: Penalty, l1_ratio: Any) -> list[tuple[float | None, Job]]:
    if l1_ratio is None:
        return [(None, job)]
    if not field_values(penalty, "l1_ratio"):
        raise ValueError("`l1_ratio` needs `elastic_net` or `sparse_group_lasso` as the penalty.")

    def with_ratio(ratio: float) -> Job:
        own = map_field(lambda _: ratio, penalty, "l1_ratio")
        return job._replace(shrinkage=read_penalty(own, job.setting.shape, True)[1])

    return [(ratio, with_ratio(ratio)) for ratio in _read_grid("l1_ratio", l1_ratio)]


def _mean_and_standard_error(
    errors: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Over the folds. A λ whose error overflowed gets an infinite mean, so that it cannot win."""
    is_finite, weights = np.isfinite(errors).all(0), weights / weights.sum()
    errors = np.where(is_finite, errors, 0)
    mean = weights @ errors
    spread = np.sqrt(weights @ np.minimum(np.abs(errors - mean), 1e150) ** 2 / (len(weights) - 1))
    return np.where(is_finite, mean, np.inf), spread


def cross_validate(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    folds: Any = 10,
    metric: str = "deviance",
    seed: int = 0,
    lambdas: Any = None,
    num_lambdas: int = 100,
    l1_ratio: Any = None,
    relax: Any = 0.0,
    family: str = "gaussian",
    intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    delta: Scalar | None = None,
    tol: Scalar = DEFAULT_TOL,
    progress: bool | None = None,
) -> CrossValidation:
    """Choose λ by the error on held-out rows.

    All folds use the λ of the `path` on all rows. Each centres and standardises by its own
    training rows.

    Args:
        folds: their number, for folds that are shuffled and keep the shares of classes or events;
            or one id per row.
        metric: "deviance" (for the Gaussian family, the squared error), "absolute_error",
            "error_rate", "auc" (binomial) or "concordance" (Cox).
        seed: for the shuffle.
        l1_ratio: values to try in place of the penalty's own. The result is for the best.
        relax: as in `fit`, or several values to try.
        progress: whether to show a progress bar. By default it appears after a few seconds.

    The other arguments are those of `path`.

    >>> import jaxreg
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> result = cross_validate(X[:, 1:], 3 * X[:, 1] + X[:, 0], jaxreg.l1())
    >>> np.flatnonzero(result.fit_1se.coef)
    array([0])
    """
    if is_traced(X, y, penalty, folds, lambdas, sample_weight, offset, delta, tol, l1_ratio, relax):
        raise TypeError(
            "`cross_validate` cannot run under `jit`, `vmap` or `grad`. There, call `path` with a "
            "`sample_weight` of 0 on the held-out rows."
        )
    lambdas = None if lambdas is None else read_lambdas(lambdas)
    num_lambdas = positive_integer("num_lambdas", num_lambdas)
    tol, shares = scalar("tol", tol), _read_grid("relax", relax)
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
    ids, held_out = read_folds(folds, job, seed)
    scorer, jobs = Scorer(job, metric, held_out), _per_ratio(job, penalty, l1_ratio)
    lanes = host.Lanes(job, held_out) if job.on_host else None
    fold_weights = np.array([job.data.weights[rows].sum() for rows in held_out])

    best, settings, worst_fold = None, Table(), None
    with progress_bar(len(jobs) * (len(held_out) + 1), "cross_validate", "path", progress) as bar:
        for ratio, job in jobs:
            whole = solve_path(job, lambdas, num_lambdas, tol, any(shares), lanes)
            bar.update()
            errors = np.empty((len(shares), len(held_out), len(whole[0].lambdas)))
            for fold, rows in enumerate(held_out):
                part = solve_path(
                    job.without(rows), whole[0].lambdas, 0, tol, any(shares), lanes, fold
                )
                etas = [scorer.predictors(fits, rows) for fits in part if fits is not None]
                for index, share in enumerate(shares):
                    errors[index, fold] = scorer.errors(
                        etas[0] + share * (etas[-1] - etas[0]), rows
                    )
                gap = np.max([fits.gap for fits in part if fits is not None], axis=0)
                if worst_fold is None or not gap.max() <= worst_fold[0].max():
                    worst_fold = gap, whole[0].lambdas
                del part
                bar.update()
            for share, table in zip(shares, errors, strict=True):
                path = relaxed(job, *whole, share or None, tol)
                curves = _mean_and_standard_error(table, fold_weights)
                result = CrossValidation(path, *curves, metric, ids, ratio, share, settings)
                settings.append(_summary(result))
                if best is None or result.mean_error.min() < best.mean_error.min():
                    best = result
    assert best is not None and worst_fold is not None
    if not warn_unless_converged(best.path.gap, best.lambdas, best.path.measure, tol):
        warn_unless_converged(*worst_fold, best.path.measure, tol, " in a fold")
    return dataclasses.replace(best, path=deliver(job, best.path))


def _summary(result: CrossValidation) -> dict[str, Any]:
    return {
        "l1_ratio": result.l1_ratio,
        "relax": result.relax,
        "lambda_min": result.lambda_min,
        "mean_error": result.mean_error[result.index_min],
        "standard_error": result.standard_error[result.index_min],
    }
