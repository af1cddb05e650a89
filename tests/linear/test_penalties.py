import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import lsq_linear, nnls

import jaxreg as jr
from tests.linear.models import check_optimal, data, loss_and_slope
from tests.linear.referee import call


def groups(p):
    """Uneven, unordered, and not numbered from 0."""
    return 3 * np.random.default_rng(0).integers(0, p // 3, p) + 5


class Huberised(jr.Penalty):
    """A user's own: quadratic up to 1, and linear beyond."""

    lam: float

    def value(self, params):
        return self.lam * optax.huber_loss(params).sum()

    def prox(self, params, step_size=1.0):
        amount = step_size * self.lam
        return params - amount * params / jnp.maximum(jnp.abs(params), 1 + amount)


CERTIFIED = {
    "group": lambda lam, p: jr.group_lasso(lam, groups(p)),
    "sparse group": lambda lam, p: jr.sparse_group_lasso(lam, groups(p), l1_ratio=0.7),
    "slope": lambda lam, p: jr.slope(lam),
    "non-negative": lambda lam, p: jr.l1(lam) + jr.non_negative(),
    "box": lambda lam, p: jr.box(-0.05, np.linspace(0, 0.3, p)) + jr.elastic_net(lam),
}
STATIONARY = {
    "mcp": lambda lam, p: jr.mcp(lam),
    "scad": lambda lam, p: jr.scad(lam),
    "total variation": lambda lam, p: jr.total_variation(lam),
    "in a ball": lambda lam, p: jr.l1(lam) + jr.l2_ball(0.3),
    "own": lambda lam, p: Huberised(lam),
}
ALL = CERTIFIED | STATIONARY


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(("name", "shape"), [("gaussian", (30, 60)), ("binomial", (150, 12))])
def test_paths_are_optimal(kind, name, shape):
    (X, y, options), p = data(name, *shape), shape[1]
    X = X * np.geomspace(0.5, 4, p)
    fits = jr.path(X, y, ALL[kind](1.0, p), num_lambdas=25, **options)
    assert fits.converged.all()
    assert fits.measure == ("duality gap" if kind in CERTIFIED else "stationarity")
    for index in (6, 24):
        check_optimal(X, y, name, ALL[kind](fits.lambdas[index], p), fits[index])
    if kind in ("total variation", "own"):
        with pytest.raises(ValueError, match="no `lambda_max`"):
            jr.lambda_max(X, y, ALL[kind](1.0, p), **options)
    else:
        top = jr.lambda_max(X, y, ALL[kind](1.0, p), **options)
        edge = jr.path(X, y, ALL[kind](1.0, p), lambdas=[top, 0.999 * top], tol=1e-9, **options)
        assert top == fits.lambdas[0] and edge.coef.any(1).tolist() == [False, True]


@pytest.mark.parametrize("kind", ["sparse group", "slope", "box", "scad", "total variation"])
def test_the_traced_engine_is_optimal_in_float32(kind):
    X, y, options = data("poisson")
    fits = call("device", jr.path, X, y, ALL[kind](1.0, 12), **options)
    assert fits.converged.all()
    np.testing.assert_allclose(
        fits.lambdas, jr.path(X, y, ALL[kind](1.0, 12), **options).lambdas, 1e-3
    )
    for index in (25, 99):
        assert fits.coef[index].any()
        check_optimal(X, y, "poisson", ALL[kind](fits.lambdas[index], 12), fits[index])


@pytest.mark.parametrize("name", ["several", "multinomial"])
@pytest.mark.parametrize(
    "make",
    [
        lambda lam: jr.group_lasso(lam, group_axis=0),
        lambda lam: jr.group_lasso(lam, groups(12)[:, None]),
        lambda lam: jr.sparse_group_lasso(lam, group_axis=0),
        jr.nuclear_norm,
    ],
    ids=["rows", "ids", "sparse", "nuclear"],
)
def test_penalties_across_responses(name, make):
    X, y, options = data(name)
    fits = jr.path(X, y, make(1.0), num_lambdas=20, **options)
    assert fits.coef.shape == (20, 12, 3) and fits.converged.all() and not fits.coef[0].any()
    for index in (4, 19):
        check_optimal(X, y, options["family"], make(fits.lambdas[index]), fits[index])


def test_a_vector_of_groups_has_one_id_per_column():
    X, y, _ = data("several")
    fit = jr.fit(X, y, jr.group_lasso(0.3, groups(12)))
    np.testing.assert_array_equal(
        fit.coef, jr.fit(X, y, jr.group_lasso(0.3, groups(12)[:, None])).coef
    )
    assert 0 < fit.coef.any(1).sum() == fit.coef.all(1).sum() < 12


@pytest.mark.parametrize(
    "penalty",
    [
        jr.group_lasso(0.05, np.arange(12) // 4, weights=[0, 1, 3]),
        jr.group_lasso(0.05, np.arange(12) // 4, weights=[0, 1, 3]) + jr.l2(0.1),
        jr.sparse_group_lasso(0.05, np.arange(12) // 4, l1_ratio=1.0),
        jr.slope(0.05, [3, 2, 1] + [0] * 9) + jr.l2(0.01),
        jr.l1(0.05) + jr.box(0.1, 0.2),
        jr.l1(0.05, np.arange(12) % 2) + jr.box(None, 0.0),
        jr.l2(0.1) + jr.non_negative(),
        jr.l1_ball(0.5),
        jr.group_lasso(0.0, np.arange(12) // 4),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("name", ["gaussian", "cox"])
def test_single_fits_at_the_edges(penalty, name):
    X, y, options = data(name)
    check_optimal(X, y, name, penalty, jr.fit(X, y, penalty, **options))


def test_bounds_match_scipy_and_hold_exactly_on_the_callers_scale():
    X, y, _ = data("gaussian")
    X = X * np.geomspace(0.1, 30, 12)
    fit = jr.fit(X, y, jr.non_negative(), intercept=False)
    np.testing.assert_allclose(fit.coef, nnls(X, y)[0], atol=1e-8)
    fit = jr.fit(X, y, jr.box(-0.01, 0.1), intercept=False, standardize=True)
    np.testing.assert_allclose(fit.coef, lsq_linear(X, y, (-0.01, 0.1), "bvls").x, atol=1e-6)
    assert fit.converged and fit.coef.max() == 0.1 and fit.coef.min() == -0.01


@pytest.mark.parametrize("make", [jr.mcp, jr.scad, jr.l0, jr.slope])
def test_on_orthonormal_columns_the_fit_is_the_prox(make, rng):
    X, target = np.linalg.qr(rng.normal(size=(40, 8)))[0] * 40**0.5, np.linspace(-2.1, 1.6, 8)
    fit = jr.fit(X, X @ target, make(0.4), intercept=False)
    np.testing.assert_allclose(fit.coef, make(0.4).prox(target), atol=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "binomial"])
def test_the_relaxed_lasso_refits_the_support(name, engine):
    X, y, options = data(name, 200)
    lambdas = np.array([0.03, 5.0, 0.1])

    def path(relax):
        return call(engine, jr.path, X, y, jr.l1(), lambdas=lambdas, relax=relax, **options)

    lasso, refit = path(0.0), path(1.0)
    np.testing.assert_array_equal(refit.coef != 0, lasso.coef != 0)
    for fit in refit:
        _, slope = loss_and_slope(name, y, np.asarray(fit.predict(X, "link"), float))
        assert np.abs(np.append((X.T @ slope)[np.asarray(fit.coef != 0)], slope.sum())).max() < 1e-5
    np.testing.assert_allclose(path(0.25).coef, 0.75 * lasso.coef + 0.25 * refit.coef, atol=1e-6)


def test_without_a_lambda_max_the_grid_runs_from_no_fit_to_least_squares():
    X, y, _ = data("gaussian")
    fits, unpenalised = jr.path(X, y, Huberised(1.0), num_lambdas=5), jr.fit(X, y, jr.l2(0.0))
    np.testing.assert_allclose(fits.coef[[0, -1]], [np.zeros(12), unpenalised.coef], atol=2e-3)


def test_a_penalty_of_ones_own_works_everywhere():
    params = {"w": jnp.array([4.0, 0.5]), "b": jnp.ones(1)}
    selected = Huberised(1.0).on("w")
    assert selected.value(params) == pytest.approx(3.625)

    def loss(point):
        return sum(jnp.sum((point[key] - params[key]) ** 2) for key in params) / 2

    np.testing.assert_allclose(jr.fista(loss, params, selected).params["w"], [3, 0.25], atol=1e-4)
    tx = jr.apply_prox(selected, 1.0)
    updates, _ = tx.update(jax.tree.map(jnp.zeros_like, params), tx.init(params), params)
    np.testing.assert_allclose(updates["w"], [-1, -0.25])
    with pytest.raises(dataclasses.FrozenInstanceError):
        Huberised(1.0).lam = 2

    class Incomplete(jr.Penalty):
        lam: float

    with pytest.raises(TypeError, match="must define"):
        jr.fit(np.eye(2), [0, 1], Incomplete(1.0))


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (jr.group_lasso(groups=[0, 1]), "`groups` has shape"),
        (jr.group_lasso(groups=[0, 1, 1], weights=[1, 2, 3]), "one per group"),
        (jr.slope(weights=[2, 1]), "`weights` has 2 entries"),
        (jr.l1() + jr.box([0, 0]), "`lo` has shape"),
        (jr.l1() + jr.box(1, 2), "exclude zero"),
        (Huberised(-1.0), "`lam` must be"),
        (jr.nuclear_norm(), "needs matrices"),
    ],
)
def test_invalid_penalties_are_named(penalty, message):
    with pytest.raises(ValueError, match=message):
        jr.lambda_max(np.eye(3), [0, 1, 2], penalty)
