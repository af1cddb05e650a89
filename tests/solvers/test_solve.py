import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import Lasso

import jaxreg as jr

SOLVERS = pytest.mark.parametrize("solver", [jr.ista, jr.fista])


def squared(w, X, y):
    return jnp.mean((X @ w - y) ** 2) / 2


@pytest.fixture
def data(rng):
    X = rng.normal(size=(60, 30))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X, X[:, :4] @ [2, -1, 1, 3] + rng.normal(size=60)


def lasso(X, y, lam):
    return Lasso(lam, fit_intercept=False, tol=1e-14, max_iter=10**5).fit(X, y).coef_


@SOLVERS
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1, 1), (1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_matches_scikit_learn_at_any_scale_without_a_step_size(solver, data, x_scale, y_scale):
    X, y = data
    penalty = jr.l1(0.1 * x_scale * y_scale)
    solution = solver(squared, jnp.zeros(30), penalty, args=(X * x_scale, y * y_scale))
    expected = lasso(X, y, 0.1)
    assert solution.converged
    np.testing.assert_allclose(solution.params * x_scale / y_scale, expected, atol=2e-4)
    np.testing.assert_array_equal(solution.params == 0, expected == 0)
    value = squared(expected, X, y) + 0.1 * np.abs(expected).sum()
    np.testing.assert_allclose(solution.objective / y_scale**2, value, rtol=1e-5)


def test_float64_goes_further(data, x64):
    solution = jr.fista(squared, jnp.zeros(30), jr.l1(0.1), args=data, tol=1e-13)
    np.testing.assert_allclose(solution.params, lasso(*data, 0.1), atol=1e-11)


@pytest.mark.parametrize("step_size", [1.0, None])
@pytest.mark.parametrize(
    ("solver", "options", "power"),
    [(jr.ista, {}, 1), (jr.fista, {"restart": False}, 2), (jr.fista, {}, 2)],
)
def test_rates(solver, options, power, step_size, x64):
    # With curvatures spread evenly in log over many decades, both bounds are tight up to a factor.
    curvature = jnp.geomspace(1, 1e-9, 200)
    with pytest.warns(jr.ConvergenceWarning):
        excess = solver(
            lambda w: jnp.sum(curvature * (w - 1) ** 2) / 2,
            jnp.zeros(200),
            jr.non_negative(),
            tol=0,
            max_steps=2000,
            step_size=step_size,
            history=True,
            **options,
        ).history
    k = np.arange(1, 2001)
    # The bounds of Beck and Teboulle, with L = 1 and |w₀ − w*|² = 200.
    assert np.all(excess <= (100 / k if power == 1 else 400 / (k + 1) ** 2))
    slope = np.polyfit(np.log(k[50:]), np.log(excess[50:]), 1)[0]
    if solver is jr.fista and not options:
        # The head start of the default puts the early steps below the line.
        assert slope < -1.5
    else:
        assert abs(slope + power) < 0.15


def test_restart_saves_steps_and_ista_never_goes_up(data):
    def solve(solver, **options):
        return solver(squared, jnp.zeros(30), jr.l1(0.01), args=data, history=True, **options)

    plain = solve(jr.ista)
    assert solve(jr.fista).num_steps < min(
        solve(jr.fista, restart=False).num_steps, plain.num_steps
    )
    assert np.diff(plain.history).max() < 1e-6
    assert plain.history[-1] == plain.objective


@pytest.mark.parametrize("penalty", [jr.l1(0.1), jr.l1(100.0), jr.box(0, 0.01), jr.l2(0.0)])
def test_running_on_stays_at_the_minimum(data, penalty):
    best = jr.fista(squared, jnp.zeros(30), penalty, args=data).objective
    run = jax.jit(
        lambda: jr.fista(
            squared, jnp.zeros(30), penalty, args=data, tol=0, max_steps=20_000, history=True
        )
    )()
    assert run.num_steps == 20_000
    np.testing.assert_allclose(run.history[1000:], best, rtol=2e-6)


@pytest.mark.parametrize("penalty", [jr.l1(0.1), jr.l2(0.0)])
def test_a_warm_start_converges_at_once(data, penalty):
    first = jr.fista(squared, jnp.zeros(30), penalty, args=data)
    assert jr.fista(squared, first.params, penalty, args=data).num_steps < 20


def test_a_minimum_at_the_origin():
    solution = jr.fista(lambda w: jnp.sum(jnp.arange(1, 4) * w**2), jnp.ones(3), jr.l2(0.1))
    np.testing.assert_allclose(solution.params, 0, atol=1e-10)


@SOLVERS
@pytest.mark.parametrize("start", [0.0, 0.2])
def test_poisson_with_large_features_from_a_far_start(solver, start, rng):
    X = 40 * rng.normal(size=(100, 3))
    y = rng.poisson(np.exp(X @ [0.02, -0.01, 0]))

    def loss(w, xp=jnp):
        return xp.mean(xp.exp(X @ w) - y * (X @ w))

    expected = optimize.minimize(lambda w: loss(w, np) + w @ w / 2, np.zeros(3), tol=1e-12).x
    solution = solver(loss, jnp.full(3, start), jr.l2(1.0))
    np.testing.assert_allclose(solution.params, expected, atol=1e-5)


def test_a_loss_with_a_domain():
    solution = jr.fista(lambda w: jnp.sum(-jnp.log(w)), jnp.array([5.0, 1e-3]), jr.l1(20.0))
    np.testing.assert_allclose(solution.params, 0.05, rtol=1e-4)


def test_any_tree(data):
    X, y = data
    model = eqx.nn.MLP(30, "scalar", 1, 0, key=jax.random.key(0))
    params = {"model": model, "count": jnp.arange(2), "name": "lasso"}

    def loss(params):
        return jnp.mean((jax.vmap(params["model"])(X) - y) ** 2) / 2

    result = jr.fista(loss, params, jr.l1(0.1).on("weight")).params
    expected = Lasso(0.1, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(result["model"].layers[0].weight[0], expected.coef_, atol=2e-4)
    np.testing.assert_allclose(result["model"].layers[0].bias, expected.intercept_, atol=2e-4)
    assert result["name"] == "lasso"
    assert result["count"] is params["count"]


def test_half_precision_is_solved_in_float32_and_rounded(data):
    solution = jr.fista(squared, jnp.zeros(30, jnp.bfloat16), jr.l1(0.1), args=data)
    assert solution.params.dtype == jnp.bfloat16
    np.testing.assert_allclose(solution.params.astype("f"), lasso(*data, 0.1), 2**-8, 2e-4)


def test_vmap_over_lam(data):
    lams = [0.03, 0.3, 30.0]
    solve = jax.vmap(lambda lam: jr.fista(squared, jnp.zeros(30), jr.l1(lam), args=data))
    solutions = jax.jit(solve)(jnp.array(lams))
    assert solutions.converged.all()
    np.testing.assert_allclose(solutions.params, [lasso(*data, lam) for lam in lams], atol=3e-4)


def test_new_numbers_do_not_retrace(data):
    traces = []

    def loss(w, X, y):
        traces.append(1)
        return squared(w, X, y)

    jr.fista(loss, jnp.zeros(30), jr.l1(0.1), args=data)
    count = len(traces)
    jr.fista(loss, jnp.ones(30), jr.l1(1), args=(data[0], -data[1]), max_steps=999, tol=1e-4)
    assert len(traces) == count


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda w: jnp.sum(jnp.arange(1, 3) ** 6 * (w - 3) ** 2), {"max_steps": 5}, "in 5 steps"),
        (lambda w: jnp.sum(w * jnp.nan), {}, "not finite"),
        (lambda w: jnp.sum((w - 3) ** 2), {"step_size": 50.0}, "not finite"),
        (lambda w: -jnp.sum(w), {}, "no finite minimiser"),
        (lambda w: jnp.sum((w - 3.1) ** 2), {"tol": 1e-12, "max_steps": 200}, "float64"),
    ],
)
def test_failure_is_reported_with_a_finite_iterate(loss, options, message):
    with pytest.warns(jr.ConvergenceWarning, match=message):
        solution = jr.fista(loss, jnp.ones(2), jr.l1(0.1), **options)
    assert not solution.converged
    assert np.isfinite(solution.params).all()


@pytest.mark.parametrize("spread", [1e2, 1e3, 1e4, 1e5])
def test_converged_is_honest_on_badly_scaled_data(data, spread):
    X, y = data[0] * np.geomspace(1, spread, 30), data[1]
    solution = jax.jit(lambda X: jr.fista(squared, jnp.zeros(30), jr.l2(0.0), args=(X, y)))(X)
    best = squared(np.linalg.lstsq(X, y)[0], X, y)
    assert not solution.converged or solution.objective - best < 1e-4 * np.var(y)


@SOLVERS
@pytest.mark.parametrize("stretch", [1e2, 1e3, 1e4])
@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_one_stiff_column_does_not_fake_convergence(solver, stretch, lam, rng):
    X = rng.normal(size=(100, 5)) * [stretch, 1, 1, 1, 1]
    y = X @ [1, 0, 2, 0, -1] + rng.normal(size=100) / 2
    solution = jax.jit(lambda X: solver(squared, jnp.zeros(5), jr.l1(lam), args=(X, y)))(X)
    best = lasso(X, y, lam) if lam else np.linalg.lstsq(X, y)[0]
    excess = solution.objective - np.mean((X @ best - y) ** 2) / 2 - lam * np.abs(best).sum()
    assert not solution.converged or excess < 0.01
    assert solution.converged or solver is jr.ista or stretch > 1e2


@SOLVERS
@pytest.mark.parametrize("noise", [0, 1e-5, 1e-3])
def test_an_exact_fit_converges(solver, noise, rng):
    X, truth = rng.normal(size=(1500, 400)), rng.normal(size=400) * (rng.random(400) < 0.2)
    y = X @ truth + noise * rng.normal(size=1500)
    solution = solver(squared, jnp.zeros(400), jr.l1(0.0), args=(X, y), max_steps=500)
    np.testing.assert_allclose(solution.params, truth, atol=5e-4)


@SOLVERS
def test_separable_classes_have_no_minimiser(solver, data):
    def loss(w, X):
        return jnp.mean(jax.nn.softplus(-jnp.sign(X[:, 0]) * (X @ w)))

    with pytest.warns(jr.ConvergenceWarning, match="no finite minimiser"):
        solution = solver(loss, jnp.zeros(30), jr.l1(0.0), args=data[:1])
    assert not solution.converged
    assert np.isfinite(solution.params).all()
