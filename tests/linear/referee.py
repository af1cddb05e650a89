"""Objectives in float64, and optima from solvers that share no code with jaxreg."""

import warnings

import jax
import numpy as np
from sklearn.linear_model import ElasticNet

import jaxreg as jr


def problem(n, p, correlation=0.6, seed=0):
    """Data that float32 holds exactly, so that both engines see the same problem."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    y = X[:, :: max(p // 5, 1)].sum(1) + rng.normal(size=n) + 2
    return (X + 1).astype("f").astype(float), y.astype("f").astype(float)


def objective(X, y, coef, intercept, lam, l1_ratio=1.0, weights=1.0):
    """Over half the variance of y, like `gap`."""
    coef = np.asarray(coef, float)
    residual = y - X @ coef - float(intercept)
    penalty = np.sum(weights * (l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2))
    return (np.mean(residual**2) / 2 + float(lam) * penalty) / (np.var(y) / 2)


def optimum(X, y, lam, l1_ratio=1.0):
    """scikit-learn's coefficients and intercept. Any point will do as an upper bound."""
    if l1_ratio == 0 or lam == 0:
        ridge = np.sqrt(len(y) * float(lam)) * np.eye(X.shape[1])
        stacked = np.vstack([X - X.mean(0), ridge]), np.append(y - y.mean(), 0 * ridge[0])
        coef = np.linalg.lstsq(*stacked)[0]
        return coef, y.mean() - X.mean(0) @ coef
    with warnings.catch_warnings(action="ignore"):
        model = ElasticNet(float(lam), l1_ratio=l1_ratio, tol=1e-12, max_iter=20_000).fit(X, y)
    return model.coef_, model.intercept_


def check_certified(X, y, fit, lam, l1_ratio=1.0, tol=1e-6):
    excess = objective(X, y, fit.coef, fit.intercept, lam, l1_ratio)
    excess -= objective(X, y, *optimum(X, y, lam, l1_ratio), lam, l1_ratio)
    assert fit.converged
    assert 0 <= fit.gap <= tol
    # The slack is this function's own rounding.
    assert excess <= fit.gap + 1e-14 * (1 + abs(fit.intercept) / np.std(y))


_JITTED = {
    function: jax.jit(function, static_argnames=("family", "intercept", "standardize"))
    for function in (jr.fit, jr.path, jr.lambda_max)
}


def call(engine, function, *args, **options):
    """Under `jit`, the functions run on the engine for accelerators."""
    return (_JITTED[function] if engine == "device" else function)(*args, **options)
