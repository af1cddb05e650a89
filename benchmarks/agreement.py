"""Objectives on real data, raw and standardised: jaxreg at its defaults against tight peers."""

import argparse
import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jaxreg
from benchmarks import problems
from benchmarks.measure import header, row
from benchmarks.path_solvers import jaxreg_penalty
from benchmarks.paths import staged, work

# The file, the family, and whether the penalty is the group lasso.
PATHS = [
    ("prostate", "gaussian", False),
    ("riboflavin", "gaussian", False),
    ("ames", "gaussian", False),
    ("ames", "gaussian", True),
    ("leukemia", "binomial", False),
    ("colon", "binomial", False),
    ("imdb_bow", "binomial", False),
    ("polarity_bow", "binomial", False),
    ("khan", "multinomial", False),
    ("khan", "multinomial", True),
    ("bikeshare", "poisson", False),
    ("bikeshare", "poisson", True),
    ("breast_survival", "cox", False),
]


def _versions(options: argparse.Namespace, file: str, *arguments: Any) -> Iterator[tuple[str, Any]]:
    if options.data and (path := options.data / f"{file}.npz").exists():
        yield f"{file}, raw", (problem := problems.stored(path, *arguments))
        if not scipy.sparse.issparse(problem.X):
            yield f"{file}, standardised", problems.standardised(problem)


def _report(data: str, model: str, peer: str, fits: Any, difference: np.ndarray) -> None:
    cells = (f"{max(0, value):.0e}" for value in (difference.max(), -difference.min()))
    row(data, model, peer, *cells, "yes" if fits.converged.all() else "no")


def _other_processes(options: argparse.Namespace) -> None:
    for file, family, is_grouped in PATHS:
        for name, problem in _versions(options, file, family, is_grouped):
            penalty = jaxreg_penalty(problem)
            peer = "adelie" if is_grouped and family != "multinomial" else "glmnet"
            fits = jaxreg.path(problem.X, problem.y, penalty, family=family, num_lambdas=20)
            # Beyond that, the few events are almost separable and the peers do not finish.
            fits = fits[:8] if family == "cox" else fits
            ours = problems.objectives(problem, fits.lambdas, fits.coef, fits.intercept)
            with staged(problem, fits.lambdas, np.inf * fits.lambdas) as folder:
                layout = {"dtype": "float64", "order": "F", "threads": 1}
                report = work(
                    options, folder=folder, solver=peer, tolerances=[1e-12, 1e-9], **layout
                )
            if report:
                model = f"{family}, {'group ' * is_grouped}lasso"
                _report(name, model, peer, fits, ours - report["objectives"])


def _rivals(problem: problems.Problem) -> Iterator[tuple[str, str, Any, dict[str, Any], Any]]:
    """A model's name, the peer's, our penalty and options, and the peer's estimator, given λ."""
    from sklearn.linear_model import Lasso, MultiTaskLasso

    tight = {"tol": 1e-10, "max_iter": 20_000}
    if problem.y.ndim == 2:
        yield (
            "several responses, group lasso",
            "scikit-learn",
            lambda lam: jaxreg.group_lasso(lam, group_axis=0, weights=1),
            {},
            lambda lam: MultiTaskLasso(lam, **tight),
        )
        return
    yield (
        "non-negative lasso",
        "scikit-learn",
        lambda lam: jaxreg.l1(lam) + jaxreg.non_negative(),
        {},
        lambda lam: Lasso(lam, positive=True, precompute=len(problem.y) > 1000, **tight),
    )
    with contextlib.suppress(ImportError):
        from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

        def skglm(datafit: Any, penalty: Any) -> Any:
            solver = solvers.AndersonCD(tol=1e-9, max_epochs=2000, ws_strategy="fixpoint")
            return GeneralizedLinearEstimator(datafit, penalty, solver)

        delta = float(problem.y.std() / 3)
        yield (
            "huber, lasso",
            "skglm",
            jaxreg.l1,
            {"family": "huber", "delta": delta},
            lambda lam: skglm(datafits.Huber(delta), penalties.L1(lam)),
        )
        # With more columns than this, two solvers find different local minima.
        if problem.X.shape[1] < 10:
            yield (
                "MCP",
                "skglm",
                lambda lam: jaxreg.mcp(lam, 30),
                {},
                lambda lam: skglm(datafits.Quadratic(), penalties.MCPenalty(lam, 30)),
            )
    with contextlib.suppress(ImportError):
        from sortedl1 import Slope

        yield "SLOPE", "sortedl1", jaxreg.slope, {}, lambda lam: Slope(alpha=lam, tol=1e-8)


def _objective(
    problem: problems.Problem, penalty: Any, delta: float, coef: Any, intercept: Any
) -> float:
    size = np.abs(problem.y - problem.X @ coef - intercept)
    capped = np.minimum(size, delta)
    with jax.enable_x64():
        return np.sum(capped * (size - capped / 2)) / len(size) + float(penalty.value(coef))


def _this_process(options: argparse.Namespace) -> None:
    for file in ("prostate", "riboflavin", "ames", "khan"):
        for name, problem in _versions(options, file):
            if file == "khan":
                problem = dataclasses.replace(problem, y=np.eye(4)[problem.y.astype(int)])
            for model, peer, make, settings, estimator in _rivals(problem):
                fits = jaxreg.path(problem.X, problem.y, make(1.0), num_lambdas=4, **settings)
                delta, values = settings.get("delta", np.inf), []
                for lam, fit in zip(fits.lambdas.tolist(), fits, strict=True):
                    with warnings.catch_warnings(action="ignore"):
                        rival = estimator(lam).fit(problem.X - problem.X.mean(0), problem.y)
                    coef = rival.coef_.T.reshape(fit.coef.shape)
                    theirs = coef, rival.intercept_ - problem.X.mean(0) @ coef
                    pairs = (fit.coef, fit.intercept), theirs
                    values.append([_objective(problem, make(lam), delta, *pair) for pair in pairs])
                _report(name, model, peer, fits, np.subtract(*np.transpose(values)) / values[0][0])


def run(options: argparse.Namespace) -> None:
    print("The largest differences in the objective along a path, over its null value.\n")
    header("data", "model", "peer", "jaxreg above", "peer above", "converged")
    _other_processes(options)
    _this_process(options)
