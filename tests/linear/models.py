"""Every family and penalty in plain NumPy and SciPy, sharing no code with jaxreg's solvers."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax, xlogy

from tests.linear.referee import problem

FAMILIES = ["gaussian", "binomial", "multinomial", "poisson", "cox", "huber", "several"]
DELTA = 0.7


def data(name, n=80, p=12, seed=0):
    """X, y and the keywords of a family. "several" is Gaussian with three responses."""
    X, signal = problem(n, p, seed=seed)
    rng, signal = np.random.default_rng(seed + 1), (signal - signal.mean()) / signal.std()
    y = {
        "gaussian": signal,
        "binomial": (signal + rng.logistic(size=n) > 0.3).astype(int),
        "multinomial": (np.outer(signal, [1, 0, -1]) + rng.gumbel(size=(n, 3))).argmax(1),
        "poisson": rng.poisson(np.exp(0.7 * signal)),
        "cox": np.column_stack(
            [np.ceil(8 * rng.exponential(np.exp(-signal))), rng.random(n) < 0.7]
        ),
        "huber": signal + rng.standard_t(2, n) / 3,
        "several": np.column_stack([signal, 3 * X[:, 1] + signal, rng.normal(size=n) + 5]),
    }[name]
    y = y.astype("f").astype(y.dtype)
    options = {"family": "gaussian" if name == "several" else name}
    return X, y, options | ({"delta": DELTA} if name == "huber" else {})


def loss_and_slope(family, y, eta, weights=None):
    """Half the weighted mean deviance, and its gradient in `eta`."""
    w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    w = w / w.sum()
    if family == "gaussian":
        error = (eta - y).T
        return np.sum(w * error**2) / 2, (w * error).T
    if family == "huber":
        size = np.abs(eta - y)
        values = np.where(size < DELTA, size**2 / 2, DELTA * size - DELTA**2 / 2)
        return w @ values, w * np.clip(eta - y, -DELTA, DELTA)
    if family == "binomial":
        return w @ (np.logaddexp(0, eta) - y * eta), w * (expit(eta) - y)
    if family == "poisson":
        return w @ (np.exp(eta) - y * eta + xlogy(y, y) - y), w * (np.exp(eta) - y)
    if family == "multinomial":
        chosen = y[:, None] == np.arange(eta.shape[1])
        return w @ (logsumexp(eta, 1) - eta[chosen]), w[:, None] * (softmax(eta, 1) - chosen)
    (times, events), value = y.T, 0.0
    slope = -w * events
    for time in np.unique(times[events * w > 0]):
        dead, at_risk = (times == time) * events * w, (times >= time) * w
        total = logsumexp(eta, b=at_risk)
        value += dead.sum() * (total - np.log(dead.sum())) - dead @ eta
        slope += dead.sum() * at_risk * np.exp(np.minimum(eta - total, 50))
    return value, slope


def null_loss(family, y, shape, weights=None, offset=0.0):
    def function(intercept):
        eta = np.zeros((len(y), *shape[1:])) + intercept + offset
        value, slope = loss_and_slope(family, y, eta, weights)
        return value, np.atleast_1d(slope.sum(0))

    return minimize(function, np.zeros(shape[1:] or 1), jac=True, tol=1e-12).fun


def objective(X, y, family, penalty, coef, intercept, weights=None, offset=0.0, sd=1.0):
    coef = np.asarray(coef, float)
    loss, _ = loss_and_slope(family, y, X @ coef + np.asarray(intercept, float) + offset, weights)
    with jax.enable_x64():
        return loss + float(penalty.value(jnp.asarray((coef.T * sd).T)))


def polished(X, y, family, penalty, coef, intercept, weights=None, offset=0.0, steps=300):
    """The objective after plain FISTA from this fit. It falls unless the fit is a minimum."""
    centre = X.mean(0)
    coef = np.asarray(coef, float)
    point = np.concatenate([coef, [np.asarray(intercept, float) + centre @ coef]])
    design = np.column_stack([X - centre, np.ones(len(X))])
    bound = np.max(y) if family == "poisson" else 3
    step, ahead = len(X) / (bound * np.linalg.norm(design, 2) ** 2), point
    with jax.enable_x64():
        prox = jax.jit(lambda penalty, coef: penalty.prox(coef, step))
        for k in range(steps):
            new = (
                ahead
                - step * design.T @ loss_and_slope(family, y, design @ ahead + offset, weights)[1]
            )
            new[:-1] = prox(penalty, new[:-1])
            point, ahead = new, new + k / (k + 3) * (new - point)
    return objective(X - centre, y, family, penalty, point[:-1], point[-1], weights, offset)


def check_optimal(X, y, family, penalty, fit, weights=None, offset=0.0, tol=1e-6):
    """The fit says that it converged, and no more can be gained than its gap allows."""
    assert fit.converged
    assert 0 <= fit.gap <= tol
    with jax.enable_x64():
        # This moves nothing but a float32 bound that lies just outside its float64 twin.
        coef = penalty.prox(jnp.asarray(fit.coef, float), 1e-30)
    np.testing.assert_allclose(coef, fit.coef, atol=1e-7)
    arguments = X, y, family, penalty, coef, fit.intercept, weights, offset
    gain = objective(*arguments) - polished(*arguments)
    allowed = float(fit.gap) if fit.measure == "duality gap" else tol
    assert gain <= (allowed + 1e-13) * null_loss(family, y, fit.coef.shape, weights, offset)
