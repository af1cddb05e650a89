"""The linear models without peers: growth with the data, other features, and huge sparse X."""

import argparse
import multiprocessing
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxreg
from benchmarks import problems
from benchmarks.measure import duration, header, race, row
from benchmarks.path_solvers import jaxreg_penalty
from benchmarks.path_worker import peak_megabytes

Work = Callable[[], Any]


def _path(name: str, n: int, p: int) -> Work:
    family = name if name in ("binomial", "poisson", "multinomial", "cox") else "gaussian"
    problem = problems.simulated(family, n, p, 0.6, 5 * (name == "group lasso"))
    X, solve = problem.X, jaxreg.cross_validate if name == "cross-validation" else jaxreg.path
    if name == "sparse X":
        X = scipy.sparse.csr_array(X * (np.abs(X) > 2))
    return lambda: solve(X, problem.y, jaxreg_penalty(problem), family=family)


def _time_and_memory(work: Work) -> tuple[float, float]:
    _, (warm,) = race(work, repeats=3)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return warm, peak


def _huge_sparse_path(family: str) -> tuple[float, float, int, bool]:
    rng, (n, p, count) = np.random.default_rng(0), (100_000, 1_000_000, 10**7)
    columns, starts = rng.integers(0, p, count, np.int32), np.arange(0, count + 1, count // n)
    X = scipy.sparse.csr_array((rng.normal(size=count), columns, starts), (n, p))
    y = X[:, :2000] @ rng.normal(0, 3, 2000) + rng.normal(0, 0.5, n)
    start, y = time.perf_counter(), y if family == "gaussian" else y > 0
    fits = jaxreg.path(X, y, jaxreg.l1(), family=family, standardize=True)
    seconds = time.perf_counter() - start
    return seconds, peak_megabytes(), np.count_nonzero(fits.coef[-1]), fits.converged.all()


def run(options: argparse.Namespace) -> None:
    print("Time and the peak of allocated memory, the result included; then their growth.\n")
    header("path", "4,000 × 200", "10× the rows", "200 × 4,000", "10× the columns")
    families = "gaussian", "binomial", "poisson", "multinomial", "cox"
    for name in (*families, "group lasso", "sparse X", "cross-validation"):
        cells = []
        for small, large in (((4000, 200), (40_000, 200)), ((200, 4000), (200, 40_000))):
            (seconds, peak), more = (_time_and_memory(_path(name, *s)) for s in (small, large))
            cells.append(f"{duration(seconds)}, {peak / 1e6:.0f} MB")
            cells.append(f"{more[0] / seconds:.1f}×, {more[1] / peak:.1f}×")
        row(name, *cells)


def run_huge(options: argparse.Namespace) -> None:
    print("100 λ on 100,000 × 1,000,000 with 10⁷ entries, standardised, in a process each.\n")
    header("family", "time", "peak memory of the process", "last model's size", "converged")
    for family in ("gaussian", "binomial"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak, size, converged = pool.submit(_huge_sparse_path, family).result()
        row(family, duration(seconds), f"{peak / 1e3:.1f} GB", f"{size:,}", converged)


def _features(n: int, p: int) -> dict[str, Work]:
    X, y = problems.synthetic(n, p, 0.6)
    y, groups = y / y.std(), np.arange(p) // 5
    labels = y + np.random.default_rng(0).logistic(size=n) / 2 > 0
    several, arrays = np.column_stack([y, y + X[:, 0], X[:, 1] - y]), jax.device_put((X, y, labels))

    def logistic(lam: float, X: jax.Array, _: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.sum(jaxreg.fit(X, labels, jaxreg.l1(lam), family="binomial").coef ** 2)

    def by_fista(lam: float, X: jax.Array, y: jax.Array, _: jax.Array) -> jax.Array:
        solution = jaxreg.fista(lambda w: jnp.mean((X @ w - y) ** 2) / 2, 0 * X[0], jaxreg.l1(lam))
        return jnp.sum(solution.params**2)

    def path(penalty: jaxreg.Penalty, y: np.ndarray = y, **options: Any) -> Work:
        return lambda: jaxreg.path(X, y, penalty, **options)

    def jitted(function: Callable[..., jax.Array]) -> Work:
        compiled = jax.jit(function)
        return lambda: compiled(0.03, *arrays)

    return {
        "Huber lasso path": path(jaxreg.l1(), family="huber"),
        "logistic ridge path": path(jaxreg.l2(), labels, family="binomial"),
        "three responses, grouped": path(jaxreg.group_lasso(group_axis=0), several),
        "sparse group lasso path": path(jaxreg.sparse_group_lasso(groups=groups)),
        "SLOPE path": path(jaxreg.slope()),
        "MCP path": path(jaxreg.mcp()),
        "non-negative lasso path": path(jaxreg.l1() + jaxreg.non_negative()),
        "bounded lasso path": path(jaxreg.l1() + jaxreg.box(-0.05, 0.05)),
        "relaxed lasso path": path(jaxreg.l1(), relax=1),
        "total variation, one `fit`": lambda: jaxreg.fit(X, y, jaxreg.total_variation(0.03)),
        "logistic `fit`": lambda: jaxreg.fit(X, labels, jaxreg.l1(0.03), family="binomial"),
        "the same under `jit`": jitted(logistic),
        "the same under `jit(grad)`": jitted(jax.grad(logistic)),
        "lasso by `fista` under `jit(grad)`": jitted(jax.grad(by_fista)),
    }


def run_features(options: argparse.Namespace) -> None:
    print("Warm time (first call).\n")
    shapes = (200, 50), (10_000, 300), (200, 5000)
    header("call", *(f"{n:,} × {p:,}" for n, p in shapes))
    features = [_features(*shape) for shape in shapes]
    for name in features[0]:
        with warnings.catch_warnings(action="error", category=jaxreg.ConvergenceWarning):
            timings = [race(works[name], repeats=3) for works in features]
        row(name, *(f"{duration(warm)} ({duration(first)})" for (first,), (warm,) in timings))
