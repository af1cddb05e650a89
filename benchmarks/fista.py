"""`jaxreg.fista` against JAXopt's, both jitted, in time to the same accuracy."""

import argparse
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.measure import duration, header, race, row
from benchmarks.problems import REFEREE_TOL, synthetic


def squared(w: Any, X: Any, y: Any) -> Any:
    return ((X @ w - y) ** 2).mean() / 2


def logistic(w: Any, X: Any, y: Any) -> Any:
    return w.__array_namespace__().logaddexp(0, -y * (X @ w)).mean()


PROBLEMS = [
    (squared, 100, 200, 0.6, 20),
    (squared, 500, 5000, 0.6, 30),
    (squared, 5000, 500, 0.9, 300),
    (logistic, 200, 100, 0.6, 30),
    (logistic, 4000, 1000, 0.8, 100),
]


def _compare(loss: Callable[..., Any], n: int, p: int, correlation: float, depth: int) -> None:
    import jaxopt

    X, y = synthetic(n, p, correlation, seed=1)
    data = jnp.asarray(X), jnp.asarray(np.sign(y) if loss is logistic else y)
    exact = [np.asarray(array, float) for array in data]
    start = jnp.zeros(p)
    lam = float(jnp.abs(jax.grad(loss)(start, *data)).max()) / depth
    with jax.enable_x64():
        best = jaxreg.fista(
            loss, np.zeros(p), jaxreg.l1(lam), args=tuple(exact), tol=1e-11
        ).objective.item()

    def excess(w: jax.Array) -> float:
        w64 = np.asarray(w, float)
        return (loss(w64, *exact) + lam * np.abs(w64).sum() - best) / loss(0 * w64, *exact)

    def ours() -> jax.Array:
        return jaxreg.fista(loss, start, jaxreg.l1(lam), args=data).params

    def peer(steps: int) -> Callable[[], jax.Array]:
        solver = jaxopt.ProximalGradient(
            loss, jaxopt.prox.prox_lasso, maxiter=steps, tol=0, implicit_diff=False
        )
        run = jax.jit(lambda *data: solver.run(start, lam, *data).params)
        return lambda: run(*data)

    # The peer is stopped, with hindsight, at the first step that passes the referee.
    solver = jaxopt.ProximalGradient(loss, jaxopt.prox.prox_lasso)
    w, state, update = start, solver.init_state(start, lam, *data), jax.jit(solver.update)
    while excess(w) > REFEREE_TOL and state.iter_num < 20_000:
        w, state = update(w, state, lam, *data)

    tol = next(
        tol
        for tol in 10 ** -np.arange(2, 7, 0.125)
        if excess(jaxreg.fista(loss, start, jaxreg.l1(lam), args=data, tol=tol).params)
        <= REFEREE_TOL
    )

    jitted = jax.jit(
        lambda *data: jaxreg.fista(loss, start, jaxreg.l1(lam), args=data, tol=tol).params
    )
    jax.clear_caches()
    first, warm = race(lambda: jitted(*data), peer(int(state.iter_num)), ours, repeats=31)
    row(
        f"{loss.__name__}, {n:,} × {p:,}",
        f"{duration(warm[1])} ({duration(first[1])})",
        f"{duration(warm[0])} ({duration(first[0])})",
        f"{warm[1] / warm[0]:.1f}×",
        f"{duration(warm[2])}, excess {max(excess(ours()), 0):.0e}",
    )


def run(options: argparse.Namespace) -> None:
    if not importlib.util.find_spec("jaxopt"):
        print("JAXopt is not installed.")
        return
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
    print(f"Warm time (first call) to an excess of {REFEREE_TOL:g} of the starting objective.\n")
    header("L1 problem", "JAXopt", "jaxreg", "speed-up", "jaxreg, eager, default `tol`")
    for problem in PROBLEMS:
        _compare(*problem)
