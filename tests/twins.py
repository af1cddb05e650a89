"""Naive NumPy and SciPy versions of the operators, which share no code with jaxreg."""

import numpy as np
from scipy import optimize


def by_search(value):
    """The prox of a separable function, by a dense search for each entry."""

    def prox(x, step):
        grid = x[..., None] * np.linspace(0, 1, 200_001)
        cost = value(np.abs(grid)) + (grid - x[..., None]) ** 2 / (2 * np.asarray(step)[..., None])
        return np.take_along_axis(grid, cost.argmin(-1)[..., None], -1)[..., 0]

    return prox


def mcp(size, lam, gamma):
    return np.where(size <= gamma * lam, lam * size - size**2 / (2 * gamma), gamma * lam**2 / 2)


def scad(size, lam, gamma):
    middle = (2 * gamma * lam * size - size**2 - lam**2) / (2 * (gamma - 1))
    flat = lam**2 * (gamma + 1) / 2
    return np.where(size <= lam, lam * size, np.where(size <= gamma * lam, middle, flat))


def soft(x, threshold):
    return np.sign(x) * np.maximum(np.abs(x) - threshold, 0)


def shorten(x, threshold, axis=None):
    norms = np.sqrt((x**2).sum(axis, keepdims=True))
    return x * np.maximum(1 - threshold / np.maximum(norms, 1e-300), 0)


def l2_ball(x, radius, axis=None):
    return x - shorten(x, radius, axis)


def l1_ball(x, radius):
    if np.abs(x).sum() <= radius:
        return x
    return soft(x, optimize.brentq(lambda t: np.abs(soft(x, t)).sum() - radius, 0, np.abs(x).max()))


def total_variation(x, threshold):
    """Through the dual, a least-squares problem with bounds."""
    differences = np.diff(np.eye(len(x)), axis=0)
    dual = optimize.lsq_linear(differences.T, x, (-threshold, threshold), method="bvls", tol=1e-14)
    return x - differences.T @ dual.x


def sorted_l1(x, thresholds):
    order = np.argsort(-np.abs(x).ravel())
    pooled = optimize.isotonic_regression(np.abs(x).ravel()[order] - thresholds, increasing=False).x
    return np.sign(x) * np.maximum(pooled, 0)[np.argsort(order)].reshape(x.shape)


def nuclear(x, threshold):
    """From the eigenvectors of xᵀx, without an SVD."""
    values, vectors = np.linalg.eigh(x.T @ x)
    factors = np.maximum(1 - threshold / np.sqrt(np.maximum(values, 1e-300)), 0)
    return x @ (vectors * factors) @ vectors.T


def dykstra(x, first, second):
    """The prox of a sum from those of its two convex parts, in no special order."""
    p = q = np.zeros_like(x)
    for _ in range(3000):
        y = first(x + p)
        p = x + p - y
        x = second(y + q)
        q = y + q - x
    return x
