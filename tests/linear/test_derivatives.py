import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg as jr
from tests.linear.models import data


def by_fista(X, y, penalty):
    def loss(w, X):
        return jnp.mean((X @ w - y) ** 2) / 2

    return jr.fista(loss, jnp.zeros(X.shape[1]), penalty, args=(X,)).params


def by_fit(X, y, penalty):
    return jr.fit(X, y, penalty, intercept=False).coef


SOLVERS = pytest.mark.parametrize("solve", [by_fista, by_fit])


@SOLVERS
@pytest.mark.parametrize("shape", [(60, 10), (20, 50)])
def test_the_lasso_has_its_closed_form_derivatives_in_float32(solve, shape):
    X, y, _ = data("gaussian", *shape)
    X, weights = X - 1, np.linspace(1, 2, shape[1])
    jacobians = jax.jit(jax.jacrev(lambda lam, v, y: solve(X, y, jr.l1(lam, v)), (0, 1, 2)))
    coef = jr.fit(X, y, jr.l1(0.05, weights), intercept=False).coef
    support = np.ix_(coef != 0, coef != 0)
    inverse = np.zeros((len(coef), len(coef)))
    inverse[support] = np.linalg.inv((X.T @ X / len(X))[support])
    signs = np.sign(coef)
    expected = -inverse @ (weights * signs), -0.05 * inverse * signs, inverse @ X.T / len(X)
    assert 0 < np.count_nonzero(coef) < len(coef)
    for found, wanted in zip(jacobians(0.05, weights, y), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-4 * np.abs(wanted).max())
        assert not found[coef == 0].any()


@SOLVERS
def test_ridge_to_second_order(solve, x64):
    X, y, _ = data("gaussian", 8, 12)

    def exact(lam):
        return jnp.linalg.solve(X.T @ X / 8 + lam * np.eye(12), X.T @ y / 8)

    found = jax.jit(jax.hessian(lambda lam: jnp.sum(solve(X, y, jr.l2(lam)) ** 2)))(0.3)
    np.testing.assert_allclose(found, jax.hessian(lambda lam: jnp.sum(exact(lam) ** 2))(0.3), 1e-4)


GROUPS = np.arange(30) % 7
CASES = {
    "binomial": lambda lam, v: jr.group_lasso(lam, GROUPS, weights=v[:7]),
    "multinomial": lambda lam, v: jr.elastic_net(lam, 0.8, v),
    "poisson": lambda lam, v: jr.l1(lam) + jr.box(-v / 20, jnp.inf),
    "cox": lambda lam, v: jr.sparse_group_lasso(lam, GROUPS, l1_ratio=v[0] / 2),
    "huber": lambda lam, v: jr.slope(lam * v[0]),
    "gaussian": lambda lam, v: jr.mcp(3 * lam, 5 * v[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_fit_against_finite_differences_with_more_columns_than_rows(name, x64, rng):
    X, y, options = data(name, 25, 30)
    X[:, 4] = 1
    direction, options = rng.normal(size=X.shape) * (np.arange(30) != 4), {"family": name}
    moves = rng.normal(size=(3, 25))

    def outcome(t):
        fit = jr.fit(
            X + t[0] * direction,
            y + t[1] * moves[0] if name in ("gaussian", "huber") else y,
            CASES[name](0.06 + t[2], 1 + t[3] * np.linspace(1, 2, 30)),
            sample_weight=1 + np.arange(25) / 25 + t[4] * moves[1],
            offset=None if name == "multinomial" else t[5] * moves[2],
            standardize=True,
            tol=1e-11,
            **options,
        )
        return jnp.sin(fit.predict(X[:5] + 1, "link")).sum()

    # The differences come from the host engine, which shares no solver with the traced one.
    expected = [(outcome(1e-4 * t) - outcome(-1e-4 * t)) / 2e-4 for t in np.eye(6)]
    assert abs(expected[2]) > 0.01
    np.testing.assert_allclose(
        jax.jit(jax.grad(outcome))(np.zeros(6)), expected, rtol=3e-3, atol=3e-3
    )


@pytest.mark.parametrize(
    "make", [lambda lam: jr.group_lasso(lam, np.arange(12) // 3), jr.slope, jr.total_variation]
)
def test_coupled_penalties_on_uneven_scales_in_float32(make):
    X, y, _ = data("gaussian")
    X = X * np.geomspace(0.3, 20, 12)

    def size(t, **options):
        return (
            jr.fit(X * (1 + t[1] * np.arange(12)), y, make(0.05 + t[0]), **options).coef ** 2
        ).sum()

    expected = [(size(t, tol=1e-12) - size(-t, tol=1e-12)) / 2e-5 for t in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.grad(size))(np.zeros(2)), expected, rtol=2e-3)


def test_cox_at_weights_of_zero():
    X, y, options = data("cox")
    is_out = (np.arange(80) % 3 == 0) & (y[:, 0] < y[:, 0].max())

    def size(t):
        weights = (~is_out & (y[:, 0] < y[:, 0].max())) + t * is_out
        return (jr.fit(X, y, jr.l1(0.05), sample_weight=weights, **options).coef ** 2).sum()

    np.testing.assert_allclose(jax.grad(size)(0.0), (size(1e-4) - size(0.0)) / 1e-4, rtol=0.01)


def test_a_bisected_lambda_max_refuses_its_derivative():
    X, y, _ = data("several")
    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.grad(lambda t: jr.lambda_max(X, t * y, jr.nuclear_norm()))(1.0)


def test_duplicate_columns_and_the_intercept_in_float32():
    X, y, _ = data("gaussian")

    def slope(X):
        def error(lam):
            return jnp.mean((jr.fit(X[:60], y[:60], jr.l1(lam)).predict(X[60:]) - y[60:]) ** 2)

        return (error(0.0301) - error(0.0299)) / 2e-4, jax.grad(error)(0.03)

    expected, found = slope(np.hstack([X, X[:, :4]]))
    np.testing.assert_allclose(found, expected, rtol=5e-3)


def test_path_relaxing_and_lambda_max(x64):
    X, y, _ = data("gaussian", 40, 6)
    move, penalty = np.sin(np.arange(40)), jr.l1(weights=np.arange(6) > 0)

    def outcome(t):
        fits = jr.path(X, y + t * move, penalty, num_lambdas=4, relax=0.5, tol=1e-11)
        return fits.coef[1:].sum() + fits.intercept[1:].sum() + fits.lambdas[0]

    expected = (outcome(1e-5) - outcome(-1e-5)) / 2e-5
    assert jax.grad(outcome)(0.0) == pytest.approx(expected, rel=1e-5)


def test_fista_on_a_tree_under_vmap_and_for_its_objective():
    target = {"w": jnp.array([3.0, -2.0, 0.1]), "b": jnp.array(1.0, jnp.bfloat16)}

    def solve(lam):
        def loss(params):
            return jnp.sum((params["w"] - target["w"]) ** 2) / 2 + (params["b"] - 2 * lam) ** 2

        return jr.fista(loss, target, jr.l1(lam).on("w"), history=True, max_steps=200)

    slopes = jax.vmap(jax.jacfwd(lambda lam: solve(lam).params))(jnp.array([0.5, 2.5]))
    np.testing.assert_allclose(slopes["w"], [[-1, 1, 0], [-1, 0, 0]], atol=1e-5)
    np.testing.assert_allclose(slopes["b"].astype(float), 2, rtol=0.01)
    # By the envelope theorem, this is the L1 norm of the solution.
    assert jax.grad(lambda lam: solve(lam).objective)(0.5) == pytest.approx(4, rel=1e-4)


def test_memory_does_not_depend_on_the_number_of_steps():
    def memory(max_steps):
        def outcome(lam):
            def loss(w):
                return jnp.sum(jnp.cosh(w - 1))

            return jr.fista(loss, jnp.zeros(1000), jr.l1(lam), max_steps=max_steps).params.sum()

        return jax.jit(jax.grad(outcome)).lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert memory(100_000) <= memory(10) + 1000 < 200_000
