import os
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import jaxreg as jr
from jaxreg.linear import pivoting, screening
from jaxreg.linear.certificate import duality_gap
from jaxreg.linear.squares import from_gram, lane
from tests.linear.referee import call, check_certified, objective, optimum, problem


def check_path(X, y, fits, l1_ratio=1.0, every=11):
    assert fits.converged.all()
    for index in range(0, len(fits), every):
        check_certified(X, y, fits[index], fits.lambdas[index], l1_ratio)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("shape", [(200, 30), (40, 600)])
def test_default_paths_are_certified(engine, shape, l1_ratio):
    X, y = problem(*shape)
    fits = call(engine, jr.path, X, y, jr.elastic_net(l1_ratio=l1_ratio))
    assert fits.coef.shape == (100, shape[1])
    check_path(X, y, fits, l1_ratio)
    if l1_ratio:
        assert not fits.coef[0].any()
        assert fits.coef[1].any()
        depth = 1000 if shape[0] > shape[1] else 100
        np.testing.assert_allclose(fits.lambdas[0] / fits.lambdas[-1], depth, rtol=1e-5)
    else:
        least_squares = optimum(X, y, 0)[0]
        assert np.linalg.norm(fits.coef[0]) < 0.01 * np.linalg.norm(least_squares)
        assert np.linalg.norm(fits.coef[-1] - least_squares) < 0.01 * np.linalg.norm(least_squares)


@pytest.mark.parametrize("shape", [(100, 20), (40, 600)])
def test_collinear_columns(engine, shape):
    X, y = problem(*shape, correlation=0.999)
    check_path(X, y, call(engine, jr.path, X, y, jr.l1()))


def test_every_dummy_level_kept(engine, rng):
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=100)] for levels in (2, 3, 5, 10)])
    y = (X @ rng.normal(size=20) + rng.normal(size=100)).astype("f").astype(float)
    check_path(X, y, call(engine, jr.path, X, y, jr.l1()))
    check_certified(X, y, call(engine, jr.fit, X, y, jr.l1(0.0)), 0)


@pytest.mark.parametrize("seed", range(60))
def test_random_awkward_problems_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 40), rng.integers(1, 120)
    # Few distinct values give ties, duplicates and exact dependence.
    X = rng.integers(0, 2, (n, p)).astype(float) if seed % 2 else problem(n, p, 0.9, seed)[0]
    X = X[:, rng.integers(p, size=p)] * rng.choice([1, -1, 2, 100], p)
    y, rows = (
        rng.integers(0, 4, n) + np.arange(n) % 2 / 2,
        rng.integers(0, 3, n) + (np.arange(n) < 2),
    )
    weights, ratio = rng.choice([0, 1, 3], p, p=[0.03, 0.77, 0.2]), rng.choice([1, 1, 0.7])
    options = {"intercept": seed % 3 > 0, "sample_weight": rows, "tol": 1e-10}
    lambdas = np.geomspace(30, 1e-4, rng.choice([2, 40]))
    fits = jr.path(X, y, jr.elastic_net(1, ratio, weights), lambdas=lambdas, **options)
    residuals = (y - fits.predict(X)) * rows / rows.sum()
    net = residuals @ X - lambdas[:, None] * (1 - ratio) * weights * fits.coef
    limit = lambdas[:, None] * ratio * weights
    violation = np.where(
        fits.coef == 0, np.abs(net) - limit, np.abs(net - limit * np.sign(fits.coef))
    )
    assert np.all(violation <= 1e-6 * np.abs(X).max(0))
    assert not options["intercept"] or np.abs(residuals.sum(1)).max() < 1e-10


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4, 0.0])
def test_the_gap_bounds_the_excess_anywhere(l1_ratio, rng):
    X, y = problem(30, 50)
    X, y = (X - X.mean(0)), (y - y.mean()) / y.std()
    best = optimum(X, y, 0.1, l1_ratio)[0]
    coef = best + np.geomspace(1e-6, 3, 50)[:, None] * rng.normal(size=(50, 50)) * (
        rng.random((50, 50)) < 0.1
    )
    residuals = y - coef @ X.T
    l1, l2 = np.full(50, 0.1 * l1_ratio), np.full(50, 0.1 * (1 - l1_ratio))
    gap = duality_gap(coef, residuals @ X / 30, np.mean(residuals**2, 1), l1, l2, 1e-300)
    values = np.array([objective(X, y, row, 0, 0.1, l1_ratio) for row in coef])
    assert np.all(gap >= values - objective(X, y, best, 0, 0.1, l1_ratio) - 1e-14)


@pytest.mark.parametrize("shape", [(200, 30), (40, 600)])
def test_a_tighter_tol_is_honoured_in_float64(engine, shape, x64):
    X, y = problem(*shape)
    fit = call(engine, jr.fit, jnp.asarray(X), y, jr.l1(0.02), tol=1e-12)
    assert fit.coef.dtype == jnp.float64
    check_certified(X, y, fit, 0.02, tol=1e-12)


def test_an_unreachable_tol_warns_and_keeps_the_fit():
    X, y = problem(50, 10)
    with pytest.warns(jr.ConvergenceWarning, match="float64"):
        fit = jr.fit(X.astype("f"), y, jr.l1(0.02), tol=1e-18)
    assert not fit.converged
    np.testing.assert_allclose(fit.coef, optimum(X, y, 0.02)[0], atol=1e-6)


def test_vmap_over_lam_and_data_compiles_once():
    problems = [problem(20, 600, seed=seed) for seed in range(3)]
    X, y = map(np.stack, zip(*problems, strict=True))
    traces = []

    @jax.jit
    @jax.vmap
    def solve(X, y, lam):
        traces.append(1)
        return jr.fit(X, y, jr.elastic_net(lam, 0.9))

    for lams in ([0.5, 0.1, 0.02], [0.01, 9.0, 0.3]):
        fits = solve(X, y, jnp.array(lams))
        for i, lam in enumerate(lams):
            check_certified(
                X[i], y[i], jax.tree.map(lambda a, i=i: a[i], fits), np.float32(lam), 0.9
            )
    assert len(traces) == 1
    assert fits.predict(X[0]).shape == (3, 20)


def test_the_order_of_entry_on_diabetes():
    """As published by Efron, Hastie, Johnstone and Tibshirani (2004) for the lasso."""
    X, y = load_diabetes(return_X_y=True)
    fits = jr.path(X, y, jr.l1(), num_lambdas=1000)
    assert (np.argsort((fits.coef != 0).argmax(0)) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]


@pytest.mark.skipif("JAXREG_DATA" not in os.environ, reason="needs prostate.npz in JAXREG_DATA")
def test_table_3_3_of_the_elements_of_statistical_learning(engine):
    with np.load(Path(os.environ["JAXREG_DATA"]) / "prostate.npz") as data:
        X, y, train = data["X"], data["y"], data["train"]
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    fit = call(engine, jr.fit, X[train], y[train], jr.l1(0.20922), standardize=True)
    expected = [2.468, 0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0]
    np.testing.assert_allclose(np.append(fit.intercept, fit.coef), expected, atol=5e-4)
    assert round(float(np.mean((fit.predict(X[~train]) - y[~train]) ** 2)), 3) == 0.479


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (lane, "_max_columns", lambda X: 50),
        (screening, "_SPARE_COLUMNS", 1),
        (pivoting, "_MAX_PIVOTS", 0),
    ],
    ids=["out of memory", "bad forecasts", "full tableau"],
)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_limits_cost_time_but_not_accuracy(monkeypatch, module, name, value, l1_ratio):
    monkeypatch.setattr(module, name, value)
    X, y = problem(60, 300, correlation=0.9)
    check_path(X, y, jr.path(X, y, jr.elastic_net(l1_ratio=l1_ratio)), l1_ratio)


@pytest.mark.parametrize("kind", ["normal", "discrete", "collinear"])
def test_a_float32_gram_matrix_keeps_the_gap_true(kind, monkeypatch, rng):
    X = (
        rng.normal(size=(20_000, 40))
        if kind != "discrete"
        else 0.1 * rng.integers(0, 2, (20_000, 40))
    )
    if kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    y = X[:, :5].sum(1) + X[:, 9] * rng.normal(size=len(X))
    exact = jr.path(X, y, jr.l1(), num_lambdas=10)
    monkeypatch.setattr(from_gram, "_SINGLE_FROM_PRODUCTS", 0)
    fits = jr.path(X, y, jr.l1(), lambdas=exact.lambdas)
    assert np.array_equal(fits.coef, exact.coef) == (kind == "collinear")
    assert not fits.coef[0].any()
    for fit, best, lam in zip(fits, exact, fits.lambdas, strict=True):
        excess = objective(X, y, fit.coef, fit.intercept, lam) - objective(
            X, y, best.coef, best.intercept, lam
        )
        assert excess <= fit.gap <= 1e-6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(200, 30_000), (30_000, 200)])
def test_memory_stays_within_twice_x(shape, dtype, rng):
    X = rng.normal(size=shape).astype(dtype)
    y = X[:, :20].sum(1) + rng.normal(size=len(X))
    tracemalloc.start()
    fits = jr.path(X, y, jr.l1())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes + fits.coef.nbytes


def test_no_p_by_p_matrix_under_jit_and_products_state_their_precision():
    shapes = jax.ShapeDtypeStruct((50, 3001), "float32"), jax.ShapeDtypeStruct((50,), "float32")
    program = jax.jit(jr.path).lower(*shapes, jr.elastic_net()).as_text()
    assert "3001x3001" not in program
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("kind", ["plain", "discrete", "far", "nearly duplicated"])
def test_the_float32_stage_keeps_the_gap_true(kind, l1_ratio, monkeypatch):
    X, y = problem(100, 1000)
    X = {
        "plain": X - 1,
        "discrete": 0.1 * (X > 1.5),
        "far": X + 20,
        "nearly duplicated": np.hstack([X, X + 1e-3 * np.roll(X, 9, 1)]),
    }[kind]
    penalty = jr.elastic_net(l1_ratio=l1_ratio)
    exact = jr.path(X, y, penalty, tol=1e-12)
    monkeypatch.setattr(lane, "_SINGLE_FROM_ENTRIES", 0)
    fits = jr.path(X, y, penalty)
    assert fits.gap.max() > 1e-9, "float32 was not used"
    for fit, best, lam in zip(fits, exact, fits.lambdas, strict=True):
        values = [
            objective(X, y, model.coef, model.intercept, lam, l1_ratio) for model in (fit, best)
        ]
        assert values[0] - values[1] - 1e-14 <= fit.gap <= 1e-6


@pytest.mark.parametrize("free", [0, 3])
def test_a_correlated_elastic_net_with_far_more_active_columns_than_rows(free, rng):
    X = 0.03 * rng.normal(size=(40, 3000)) + rng.normal(size=(40, 1)) + 3
    y, weights = 30 * X[:, :10].std(1) + X[:, 0], (np.arange(3000) >= free) * 1.0
    penalty, lambdas = jr.elastic_net(1, 0.01, weights), np.geomspace(10, 1e-3, 12)
    fits = jr.path(X, y, penalty, lambdas=lambdas, intercept=False)
    assert np.count_nonzero(fits.coef, axis=1).max() > 400
    pull = (y - fits.predict(X)) @ X / 40 / lambdas[:, None] - 0.99 * weights * fits.coef
    slack = np.where(
        fits.coef == 0, np.abs(pull) - 0.01, np.abs(pull - 0.01 * weights * np.sign(fits.coef))
    )
    assert slack.max() < 1e-4
