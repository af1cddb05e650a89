import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, PoissonRegressor

import jaxreg as jr
from jaxreg.linear.families import FAMILIES as KINDS
from jaxreg.linear.families import make_family
from jaxreg.linear.newton import lane, layout
from jaxreg.linear.targets import read_targets
from tests.linear.models import (
    DELTA,
    FAMILIES,
    check_optimal,
    data,
    loss_and_slope,
    null_loss,
    objective,
)
from tests.linear.referee import call

EVERY = pytest.mark.parametrize("name", FAMILIES)
GENERALISED = pytest.mark.parametrize("name", ["binomial", "multinomial", "poisson", "cox"])


@pytest.mark.parametrize("name", KINDS)
def test_loss_derivatives_and_conjugate(name, rng):
    _, y, _ = data(name, n=30)
    weights = rng.integers(0, 4, 30) / 40
    targets = read_targets(name, y, weights)[0].T
    family = make_family(name, targets, weights, DELTA, 1.0)
    eta, other = rng.normal(size=(2, family.num_responses, 30))
    value, slope = loss_and_slope(name, y, eta.T.squeeze(), weights)
    np.testing.assert_allclose(family.loss(eta), value * weights.sum())
    np.testing.assert_allclose(family.residual(eta).T.squeeze(), -slope * weights.sum(), atol=1e-15)
    bend = (family.residual(eta - 1e-6 * other) - family.residual(eta + 1e-6 * other)) / 2e-6
    np.testing.assert_allclose(family.curvature(eta).times(other), bend, atol=2e-5)
    # At the residual of another point, the Fenchel–Young gap is the Bregman divergence.
    dual = family.residual(other)
    bregman = family.loss(eta) - family.loss(other) + np.sum(dual * (eta - other))
    np.testing.assert_allclose(
        family.mismatch(eta, family.residual(eta), dual), bregman, atol=1e-10
    )


@EVERY
@pytest.mark.parametrize("shape", [(80, 12), (30, 90)])
def test_paths_are_optimal_with_weights_and_offsets(name, shape, rng):
    X, y, options = data(name, *shape)
    weights = rng.integers(0, 5, len(X))
    offset = 0.3 * rng.normal(size=(len(X), 3) if name in ("multinomial", "several") else len(X))
    fits = jr.path(X, y, jr.elastic_net(1, 0.9), sample_weight=weights, offset=offset, **options)
    assert fits.converged.all() and not fits.coef[0].any() and fits.coef[1].any()
    for index in (20, 99):
        penalty = jr.elastic_net(fits.lambdas[index], 0.9)
        check_optimal(X, y, options["family"], penalty, fits[index], weights, offset)


@EVERY
def test_the_traced_engine_is_optimal_in_float32(name, rng):
    X, y, options = data(name)
    weights = rng.integers(0, 5, len(X))
    traced = jax.nn.one_hot(y, 3) if name == "multinomial" else y
    fits = call("device", jr.path, X, traced, jr.l1(), sample_weight=weights, **options)
    host = jr.path(X, y, jr.l1(), sample_weight=weights, **options)
    assert fits.coef.dtype == np.float32 and fits.converged.all() and not fits.coef[0].any()
    np.testing.assert_allclose(fits.lambdas, host.lambdas, rtol=1e-4)
    np.testing.assert_allclose(fits.predict(X), host.predict(X), rtol=0.02, atol=0.01)
    for index in (20, 99):
        check_optimal(X, y, options["family"], jr.l1(fits.lambdas[index]), fits[index], weights)


@EVERY
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-10])
def test_the_gap_bounds_the_excess_at_any_tolerance(name, tol):
    X, y, options = data(name, 40, 30)
    best = jr.path(X, y, jr.l1(), num_lambdas=30, tol=1e-11, **options)
    fits, family = (
        jr.path(X, y, jr.l1(), lambdas=best.lambdas, tol=tol, **options),
        options["family"],
    )
    unit = null_loss(family, y, best.coef.shape[1:])
    for lam, *pair in zip(best.lambdas, fits, best, strict=True):
        values = [objective(X, y, family, jr.l1(lam), fit.coef, fit.intercept) for fit in pair]
        assert (values[0] - values[1]) / unit - 1e-13 <= pair[0].gap <= tol


@pytest.mark.parametrize("name", ["binomial", "multinomial", "poisson", "several"])
@pytest.mark.parametrize("is_formed", [True, False], ids=["Hessian", "matrix-free"])
def test_large_problems_keep_the_gap_true(name, is_formed, monkeypatch):
    """Their float32 stage, and their solver without a Hessian."""
    X, y, options = data(name, 100, 40)
    best = jr.path(X, y, jr.l1(), num_lambdas=30, tol=1e-10, **options)
    monkeypatch.setattr(lane, "_SINGLE_FROM_ENTRIES", 0)
    if not is_formed:
        monkeypatch.setattr(layout, "_is_worth_forming", lambda *_: False)
    fits, family = jr.path(X, y, jr.l1(), lambdas=best.lambdas, **options), options["family"]
    unit = null_loss(family, y, best.coef.shape[1:])
    assert np.median(fits.gap) > 2e-8, "float32 was not used"
    for lam, *pair in zip(best.lambdas, fits, best, strict=True):
        values = [objective(X, y, family, jr.l1(lam), fit.coef, fit.intercept) for fit in pair]
        assert (values[0] - values[1]) / unit - 1e-13 <= pair[0].gap <= 1e-6


def test_agreement_with_scikit_learn():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        for name in ("binomial", "multinomial"):
            X, y, options = data(name)
            peer = LogisticRegression(C=1 / (80 * 0.02), tol=1e-12, solver="newton-cg").fit(X, y)
            fit = jr.fit(X, y, jr.l2(0.02), **options)
            np.testing.assert_allclose(fit.coef, peer.coef_.T.squeeze(), atol=1e-4)
            np.testing.assert_allclose(fit.intercept, peer.intercept_.squeeze(), atol=1e-4)
    X, y, options = data("poisson")
    peer = PoissonRegressor(alpha=0.1, tol=1e-12, solver="newton-cholesky").fit(X, y)
    np.testing.assert_allclose(jr.fit(X, y, jr.l2(0.1), **options).coef, peer.coef_, atol=1e-4)
    X, y, _ = data("several")
    fit = jr.fit(X, y, jr.group_lasso(0.2, group_axis=0, weights=1))
    np.testing.assert_allclose(
        fit.coef, MultiTaskLasso(0.2, tol=1e-12).fit(X, y).coef_.T, atol=1e-5
    )


def test_cox_reproduces_the_published_breslow_estimate():
    """Freireich's leukaemia trial: 1.509 with Breslow's rule, and 1.572 with Efron's."""
    treated = [6, 6, 6, 7, 10, 13, 16, 22, 23]
    censored = [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    placebo = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]
    y = treated + censored + placebo, [1] * 9 + [0] * 12 + [1] * 21
    fit = jr.fit(np.repeat([[0], [1]], 21, axis=0), y, jr.l1(0.0), family="cox")
    assert fit.coef[0] == pytest.approx(1.509, abs=5e-4) and fit.intercept == 0


def test_cox_with_a_risk_beyond_the_range_of_exp(engine):
    X, y, options = data("cox")
    X[0, 0], y[0] = 2**13, (0.5, 1)
    fit = call(engine, jr.fit, X, y, jr.l1(0.01), **options)
    # That row's event is then certain, and it is in no other risk set.
    rest = jr.fit(X[1:], y[1:], jr.l1(0.01 * 80 / 79), **options)
    assert fit.coef[0] > 0.1
    np.testing.assert_allclose(fit.coef, rest.coef, atol=1e-4 if engine == "host" else 0.05)


def test_huber_ignores_how_far_an_outlier_lies():
    X, y, _ = data("gaussian")
    fits = [
        jr.fit(X, y + far * (np.arange(80) < 4), jr.l1(0.01), family="huber") for far in (50, 1e4)
    ]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=2e-3)
    spoilt = y + 50 * (np.arange(80) < 4)
    spread = np.median(np.abs(spoilt - np.median(spoilt))) / 0.6745
    assert fits[0].delta == pytest.approx(1.345 * spread)
    np.testing.assert_allclose(
        jr.fit(X, y, jr.l1(0.01), family="huber", delta=1e3).coef,
        jr.fit(X, y, jr.l1(0.01)).coef,
        atol=1e-6,
    )


@EVERY
def test_integer_weights_are_repeated_rows(name, rng):
    X, y, options = data(name, 30, 40)
    counts = rng.integers(0, 5, 30)
    options = {"family": options["family"], "standardize": True, "num_lambdas": 20, "tol": 1e-9}
    weighted = jr.path(X, y, jr.elastic_net(), sample_weight=counts, **options)
    repeated = jr.path(X.repeat(counts, 0), y.repeat(counts, 0), jr.elastic_net(), **options)
    np.testing.assert_allclose(weighted.lambdas, repeated.lambdas)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-3)


@GENERALISED
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e4)])
def test_scales_and_offsets_in_float32(name, factor, shift):
    X, y, options = data(name)
    moved = (X * factor + shift).astype("f")
    fits = jr.path(moved, y, jr.l1(), **options)
    plain = jr.path((moved.astype(float) - shift) / factor, y, jr.l1(), **options)
    assert fits.coef.dtype == np.float32 and fits.converged.all()
    np.testing.assert_allclose(fits.lambdas / factor, plain.lambdas, rtol=1e-5)
    np.testing.assert_allclose(fits.coef * factor, plain.coef, atol=5e-3)
    assert jr.lambda_max(moved, y, jr.l1(), **options) == fits.lambdas[0]


@EVERY
def test_standardising_equals_scaling_the_columns(name):
    X, y, options = data(name)
    X = X * np.geomspace(1e-6, 1e6, 12)
    penalty = jr.sparse_group_lasso(0.03, np.arange(12) % 4)
    fit = jr.fit(X, y, penalty, standardize=True, **options)
    scaled = jr.fit(X / X.std(0), y, penalty, **options)
    np.testing.assert_allclose((fit.coef.T * X.std(0)).T, scaled.coef, atol=1e-4)


@EVERY
def test_unpenalised_constant_and_duplicate_columns(name):
    X, y, options = data(name)
    X = np.column_stack([X, np.ones(80), X[:, 0], X[:, 5]])
    weights = np.array([0, 0] + [1] * 11 + [0, 1])
    fits = jr.path(X, y, jr.l1(weights=weights), num_lambdas=20, **options)
    assert not fits.coef[:, 12].any() and not fits.coef[0, 2:13].any() and fits.coef[0, 1].all()
    wide = weights.reshape(-1, *[1] * (fits.coef.ndim - 2))
    for index in (0, 19):
        check_optimal(X, y, options["family"], jr.l1(fits.lambdas[index], wide), fits[index])


@EVERY
@pytest.mark.parametrize("intercept", [True, False])
def test_no_penalty_gives_a_zero_gradient(name, intercept):
    X, y, options = data(name, 200, 5)
    fit = jr.fit(X, y, jr.l1(0.0), intercept=intercept, **options)
    _, slope = loss_and_slope(options["family"], y, fit.predict(X, "link"))
    assert fit.converged and np.abs(X.T @ slope).max() < 1e-8
    assert np.abs(slope.sum(0)).max() < 1e-8 if intercept else not fit.intercept.any()


SEPARABLE = {
    "binomial": ([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]),
    "multinomial": ([[0.0], [0.0], [1.0], [1.0], [2.0]], [0, 1, 0, 1, 2]),
    "poisson": ([[0.0], [0.0], [1.0], [1.0]], [2, 1, 0, 0]),
    "cox": ([[3.0], [2.0], [1.0], [0.0]], [[1, 1], [2, 1], [3, 1], [4, 0]]),
}


@GENERALISED
def test_no_finite_optimum(name):
    X, y = SEPARABLE[name]
    with pytest.warns(jr.ConvergenceWarning, match="no finite optimum.*separable"):
        fits = jr.path(X, y, jr.l1(), lambdas=[0.01, 0.0], family=name)
    assert fits.converged.tolist() == [True, False] and np.isfinite(fits.coef).all()


def test_no_finite_optimum_when_traced_wide_or_non_convex():
    fit = call(
        "device", jr.fit, *map(np.array, SEPARABLE["binomial"]), jr.l1(0.0), family="binomial"
    )
    assert not fit.converged and np.isfinite(fit.coef).all()
    X, y, options = data("binomial", 20, 300)
    for penalty in (jr.l2(0.0), jr.mcp(0.01), jr.l1(1.0, np.arange(300) > 50)):
        with pytest.warns(jr.ConvergenceWarning, match="separable"):
            assert not jr.fit(X, y, penalty, **options).converged


def test_one_separating_column_leaves_the_others_fitted():
    X, y, options = data("binomial", 200, 5)
    X = np.column_stack([X, np.isin(np.arange(200), np.flatnonzero(y)[:3])])
    nearly = jr.fit(X, y, jr.l1(0.01, [1] * 5 + [1e-6]), **options)
    with pytest.warns(jr.ConvergenceWarning, match="no finite optimum"):
        fit = jr.fit(X, y, jr.l1(0.01, [1] * 5 + [0]), **options)
    np.testing.assert_allclose(fit.coef[:5], nearly.coef[:5], atol=1e-3)
    with pytest.warns(jr.ConvergenceWarning, match="no finite optimum"):
        jr.fit(X, y, jr.mcp(0.001), **options)
    with pytest.warns(jr.ConvergenceWarning, match="no finite optimum"):
        jr.fit(X[:, :5], X[:, :5].sum(1) > 5, jr.total_variation(0.1), **options)
    assert jr.fit(X, y, jr.box(-50, 50), **options).converged


@pytest.mark.parametrize("name", ["binomial", "poisson", "cox", "huber"])
@pytest.mark.parametrize("penalty", [jr.l2(0.01), jr.elastic_net(0.01, 0.01)], ids=["ridge", "net"])
def test_a_light_ridge_on_raw_wide_data(name, penalty):
    X, y, options = data(name, 30, 400)
    assert jr.fit(X * np.geomspace(10, 1e4, 400), y, penalty, **options).converged


@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_poisson_with_large_raw_features_and_counts(size, engine, rng):
    X = rng.lognormal(size=(100, 4)).astype("f").astype(float) * [1, 128, 2**14, 2**20]
    y = size * rng.poisson(np.exp(np.minimum(X[:, 1] / 300, 4)) - 0.9)
    fits = call(engine, jr.path, X, y, jr.l1(), family="poisson")
    assert (y == 0).any() and fits.converged.all()
    lam = float(fits.lambdas[-1])
    best = jr.fit(X, y, jr.l1(lam), family="poisson")
    _, slope = loss_and_slope("poisson", y, best.predict(X, "link"))
    assert np.abs(X.T @ slope).max() == pytest.approx(lam, rel=0.01)
    values = [objective(X, y, "poisson", jr.l1(lam), f.coef, f.intercept) for f in (fits[-1], best)]
    assert values[0] - values[1] <= fits.gap[-1] * null_loss("poisson", y / size, (4,)) * size


@pytest.mark.parametrize(
    ("family", "y"), [("poisson", 3.0), ("huber", 0.0), ("gaussian", [1.0, 2.0])]
)
def test_a_constant_response(family, y):
    X, _, _ = data("gaussian")
    fits = jr.path(X, np.tile(y, (80, 1)), jr.group_lasso(groups=np.arange(12) // 2), family=family)
    assert fits.converged.all() and np.isfinite(fits.lambdas).all() and not fits.coef.any()
    np.testing.assert_allclose(fits[50].predict(X)[0], y)


@pytest.mark.parametrize(
    "labels",
    [["ham", "spam"], [-1, 1], [False, True], [2.5, 7.0], [2**40, 2**40 + 1]],
    ids=["text", "signs", "bools", "floats", "int64"],
)
@pytest.mark.parametrize(
    "hold", [list, np.array, pd.Series, pd.Categorical, pd.DataFrame, lambda y: np.array(y, object)]
)
def test_labels_as_users_hold_them(labels, hold):
    X, y, options = data("binomial")
    clean = jr.fit(X, y, jr.l1(0.02), **options)
    fit = jr.fit(X, hold([labels[k] for k in y]), jr.l1(0.02), **options)
    np.testing.assert_array_equal(fit.coef, clean.coef)
    assert fit.classes.tolist() == labels
    assert fit.predict(X, "label").tolist() == [
        labels[int(k)] for k in X @ fit.coef + fit.intercept > 0
    ]


def test_counts_per_class_are_repeated_rows(rng):
    X, counts = rng.normal(size=(20, 3)), rng.integers(0, 3, (20, 3))
    rows, labels = (index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape))
    fits = [
        jr.fit(*pair, jr.l2(0.1), family="multinomial") for pair in ((X, counts), (X[rows], labels))
    ]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-5)


def test_survival_data_as_users_hold_it():
    X, y, options = data("cox")
    times, events = y[:, 0], y[:, 1] > 0
    expected = jr.fit(X, y, jr.l1(0.02), **options).coef
    for held in (
        (times, events),
        (times.astype(int) + 2**40, list(events)),
        pd.DataFrame({"time": times, "event": events}),
        np.rec.fromarrays([events, times], names="status,days"),
    ):
        np.testing.assert_array_equal(jr.fit(X, held, jr.l1(0.02), **options).coef, expected)


def test_kinds_of_prediction(rng):
    X, y, options = data("multinomial")
    fits, offset = (
        jr.path(X, np.array(list("abc"))[y], jr.l1(), **options),
        rng.normal(size=(80, 3)),
    )
    link = X @ fits.coef + fits.intercept[:, None] + offset
    for matrix in (X, scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(fits.predict(matrix, "link", offset=offset), link, atol=1e-12)
    np.testing.assert_allclose(fits.predict(X, "probability", offset=offset), softmax(link, 2))
    assert (fits.predict(X, "label", offset=offset) == fits.classes[link.argmax(2)]).all()
    for name, mean in (("binomial", expit), ("poisson", np.exp), ("cox", np.exp)):
        X, y, options = data(name)
        fit = jr.fit(X, y, jr.l1(0.02), **options)
        np.testing.assert_allclose(fit.predict(X), mean(X @ fit.coef + fit.intercept))
    with pytest.raises(ValueError, match="`kind`"):
        fit.predict(X, "label")


def test_labels_under_jit_and_vmap():
    X, y, options = data("binomial")
    expected = 2 * jr.fit(X, y, jr.l1(0.02), **options).predict(X, "label") - 1
    fits = jax.vmap(lambda y: jr.fit(X, y, jr.l1(0.02), **options))(
        jnp.stack([2 * y - 1, 2 * y + 3])
    )
    np.testing.assert_array_equal(fits.predict(X, "label"), [expected, expected + 4])


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("binomial", {"y": [1] * 4}, "only one class"),
        ("binomial", {"sample_weight": [1, 0, 1, 0]}, "only one class"),
        ("binomial", {"y": [0, 1, 2, 1]}, "multinomial"),
        ("binomial", {"y": [0, 1, np.nan, 1]}, "`y` must be finite"),
        ("binomial", {"y": ["a", "b", np.nan, "a"]}, "missing"),
        ("binomial", {"y": [0, 1, None, 1]}, "`y`"),
        ("binomial", {"y": ["a", "b"]}, "each of the 4 rows"),
        ("binomial", {"delta": 1.0}, "`delta` is for"),
        ("multinomial", {"y": [0.1, 0.2, 0.3, 0.4]}, "class labels"),
        ("multinomial", {"y": np.eye(4, 5)}, "no row"),
        ("multinomial", {"offset": np.ones(4)}, "`offset` must have shape"),
        ("poisson", {"y": [1, -1, 0, 2]}, "`y` must be finite and at least 0"),
        ("poisson", {"y": [0] * 4}, "zero for every row"),
        ("cox", {}, r"\(time, event\)"),
        ("cox", {"y": ([1, 0, 1, 1], [5, 6, 7, 8])}, "The order is"),
        ("cox", {"y": ([5, 6, 7, 8], [0] * 4)}, "no event"),
        ("huber", {"delta": 0}, "`delta`"),
        ("huber", {"y": np.ones((4, 2))}, "one number for each"),
    ],
)
def test_invalid_input_is_named(family, changes, message):
    with pytest.raises(ValueError, match=message):
        jr.fit(
            **{"X": np.eye(4), "y": [0, 1, 0, 1], "penalty": jr.l1(), "family": family} | changes
        )
