"""The lasso problems of the race, and the referee that judges every solver on them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

Data = tuple[np.ndarray, np.ndarray]

REFEREE_TOL = 1e-6


def synthetic(n: int, p: int, correlation: float, seed: int = 0) -> Data:
    """AR(1) columns, 50 true coefficients, and noise with a third of the signal's spread."""
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    X = np.ascontiguousarray(columns.T)
    signal = X[:, rng.choice(p, 50, replace=False)] @ rng.standard_normal(50)
    return X, signal + signal.std() / 3 * rng.standard_normal(n)


def stored(file: Path) -> Data:
    with np.load(file) as arrays:
        return np.ascontiguousarray(arrays["X"], float), arrays["y"].astype(float)


def pixels(file: Path) -> Data:
    """The class number of 5,000 images from their 663 most varied pixels."""
    with np.load(file) as arrays:
        X, y = arrays["X"][:5000].reshape(5000, -1) / 255, arrays["y"][:5000].astype(float)
    return np.ascontiguousarray(X[:, np.sort(np.argsort(-X.std(0))[:663])]), y


def available(folder: Path | None) -> dict[str, Callable[[], Data]]:
    """The synthetic problems, and the real ones whose file is in `folder`."""
    problems: dict[str, Callable[[], Data]] = {
        "wide": partial(synthetic, 500, 20_000, 0.6),
        "square": partial(synthetic, 3_000, 3_000, 0.7),
        "tall": partial(synthetic, 50_000, 1_000, 0.8),
    }
    for name, file, load in [
        ("pixels", "fashion_mnist.npz", pixels),
        ("riboflavin", "riboflavin.npz", stored),
        ("spectra", "gasoline.npz", stored),
    ]:
        if folder and (folder / file).exists():
            problems[name] = partial(load, folder / file)
    return problems


def grid(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    n, p = X.shape
    top = np.abs((y - y.mean()) @ X).max() / n
    return np.geomspace(top, top / (1000 if n > p else 100), 100)


def objectives(
    X: np.ndarray, y: np.ndarray, lambdas: np.ndarray, coef: np.ndarray, intercept: np.ndarray
) -> np.ndarray:
    """The float64 lasso objective at each λ, over half the variance of y."""
    coef = np.asarray(coef, float)
    residual = y - coef @ X.T - np.asarray(intercept, float)[:, None]
    return ((residual**2).mean(1) / 2 + lambdas * np.abs(coef).sum(1)) / (y.var() / 2)
