"""Each library's call for one path, and for its cross-validation. Imports wait until it is used."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.problems import Problem

Array = np.ndarray
# From a problem, the λ grid and a tolerance, to coefficients (λ, column[, class]) and intercepts.
Solver = Callable[[Problem, Array, float], tuple[Array, Array]]


def jaxreg_penalty(problem: Problem) -> Any:
    import jaxreg

    if problem.groups is None:
        return jaxreg.l1()
    weights = 1.0 if problem.family == "multinomial" else None
    return jaxreg.group_lasso(groups=problem.groups, weights=weights)


def load_jaxreg(threads: int) -> Solver:
    import jaxreg

    def solve(problem: Problem, lambdas: Array, tol: float) -> tuple[Array, Array]:
        arguments = problem.X, problem.y, jaxreg_penalty(problem)
        options = {"lambdas": lambdas, "family": problem.family}
        if problem.folds is None:
            fits = jaxreg.path(*arguments, **options)
        else:
            fits = jaxreg.cross_validate(*arguments, folds=problem.folds, **options).path
        return fits.coef, fits.intercept

    return solve


def load_adelie(threads: int) -> Solver:
    import adelie

    def path(problem: Problem, lambdas: Array, tol: float, weights: Any) -> Any:
        X, y, classes = problem.X, problem.y.astype(problem.X.dtype), 1
        if problem.family == "multinomial":
            if problem.groups is None:
                raise NotImplementedError("adelie always groups a column across the classes.")
            y = (y[:, None] == np.arange(classes := int(y.max()) + 1)).astype(X.dtype)
        if problem.family == "cox":
            times, events = np.ascontiguousarray(y.T)
            glm = adelie.glm.cox(0 * times, times, events, tie_method="breslow")
        else:
            glm = getattr(adelie.glm, problem.family)(y, weights=weights)
        is_sparse, options = scipy.sparse.issparse(X), {}
        matrix = adelie.matrix.sparse if is_sparse else adelie.matrix.dense
        if classes > 1:
            options["penalty"] = np.ones(X.shape[1], X.dtype)
        elif problem.groups is not None:
            options["groups"] = np.unique(problem.groups, return_index=True)[1]
        return adelie.grpnet(
            matrix(scipy.sparse.csc_matrix(X) if is_sparse else X, n_threads=threads),
            glm,
            lmda_path=(lambdas / classes).astype(X.dtype),
            tol=tol,
            irls_tol=min(10 * tol, 1e-4),
            early_exit=False,
            n_threads=threads,
            progress_bar=False,
            **options,
        )

    def solve(problem: Problem, lambdas: Array, tol: float) -> tuple[Array, Array]:
        # `cv_grpnet` does the same with weights of 0, but cannot be given folds or a grid.
        for fold in () if problem.folds is None else np.unique(problem.folds):
            weights = (problem.folds != fold).astype(problem.X.dtype)
            state = path(problem, lambdas, tol, weights / weights.sum())
            state.betas @ problem.X[weights == 0].T
        state = path(problem, lambdas, tol, None)
        return state.betas.toarray(), state.intercepts

    return solve


def with_centring(path: Callable[[Array, Array, Array, float], Array]) -> Solver:
    """Give an intercept to a lasso solver that fits none."""

    def solve(problem: Problem, lambdas: Array, tol: float) -> tuple[Array, Array]:
        if problem.family != "gaussian" or problem.groups is not None or problem.folds is not None:
            raise NotImplementedError("This peer runs only the lasso path.")
        X, y = problem.X, problem.y.astype(problem.X.dtype)
        x_mean, y_mean = X.mean(0), y.mean()
        coef = path(X - x_mean, y - y_mean, lambdas, tol).T
        return coef, y_mean - coef @ x_mean

    return solve


def load_sklearn(threads: int) -> Solver:
    from sklearn import linear_model
    from sklearn.model_selection import PredefinedSplit

    lasso = with_centring(
        lambda X, y, lambdas, tol: linear_model.lasso_path(
            X, y, alphas=lambdas, tol=tol, max_iter=100_000, copy_X=False
        )[1]
    )

    def solve(problem: Problem, lambdas: Array, tol: float) -> tuple[Array, Array]:
        X, y = problem.X, problem.y.astype(problem.X.dtype)
        if problem.folds is not None:
            options = {"cv": PredefinedSplit(problem.folds), "n_jobs": threads, "max_iter": 100_000}
            linear_model.LassoCV(alphas=lambdas, tol=tol, **options).fit(X, y)
            return np.empty(0), np.empty(0)
        if problem.family in ("gaussian", "cox") or problem.groups is not None:
            return lasso(problem, lambdas, tol)
        is_counts = problem.family == "poisson"
        kind = linear_model.PoissonRegressor if is_counts else linear_model.LogisticRegression
        model, fits = kind(l1_ratio=1, tol=tol, warm_start=True), []
        for lam in lambdas:
            model.set_params(alpha=lam if is_counts else lam * len(y)).fit(X, y)
            fits.append((model.coef_.T.copy(), np.copy(model.intercept_)))
        coef, intercept = zip(*fits, strict=True)
        return np.array(coef), np.array(intercept)

    return solve


def load_celer(threads: int) -> Solver:
    from celer import celer_path

    return with_centring(
        lambda X, y, lambdas, tol: celer_path(X, y, "lasso", alphas=lambdas, tol=tol, prune=True)[1]
    )


def load_skglm(threads: int) -> Solver:
    from skglm import Lasso

    return with_centring(
        lambda X, y, lambdas, tol: Lasso(tol=tol, fit_intercept=False).path(X, y, lambdas)[1]
    )


LOADERS = {
    "jaxreg": load_jaxreg,
    "adelie": load_adelie,
    "scikit-learn": load_sklearn,
    "celer": load_celer,
    "skglm": load_skglm,
}


def in_layout(problem: Problem, dtype: str, order: str) -> Problem:
    """Sparse data is CSR for the order "C", and CSC for "F"."""
    if scipy.sparse.issparse(problem.X):
        X = problem.X.asformat("csr" if order == "C" else "csc").astype(dtype)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return dataclasses.replace(problem, X=X)
    return dataclasses.replace(problem, X=np.asarray(problem.X, dtype, order))
