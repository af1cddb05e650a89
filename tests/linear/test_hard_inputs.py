import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import ElasticNet, Lasso

import jaxreg as jr
from tests.linear.referee import call, check_certified, optimum, problem

X, Y = problem(50, 8)
SHAPES = pytest.mark.parametrize("shape", [(50, 8), (20, 60)])


@SHAPES
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1e6, 1e-6)])
def test_scale(engine, shape, x_scale, y_scale):
    X, y = problem(*shape)
    scaled = (X * x_scale).astype("f"), (y * y_scale).astype("f")
    fit = call(engine, jr.fit, *scaled, jr.l1(0.05 * x_scale * y_scale))
    assert fit.converged
    np.testing.assert_allclose(fit.coef * x_scale / y_scale, optimum(X, y, 0.05)[0], atol=1e-4)


@SHAPES
def test_standardize_undoes_the_scale_of_each_column(engine, shape):
    X, y = problem(*shape)
    scales = np.geomspace(1e-6, 1e6, shape[1])
    fit = call(engine, jr.fit, (X * scales).astype("f"), y, jr.elastic_net(0.1), standardize=True)
    expected = optimum(X / X.std(0), y, 0.1, 0.5)[0] / X.std(0)
    np.testing.assert_allclose(fit.coef * scales, expected, atol=1e-4)


@SHAPES
@pytest.mark.parametrize(("x_offset", "y_offset"), [(1e4, 0), (0, 1e4), (1e4, 1e4)])
def test_offsets_in_float32(engine, shape, x_offset, y_offset):
    X, y = problem(*shape)
    X, y = (X + x_offset).astype("f"), (y + y_offset).astype("f")
    fits = call(engine, jr.path, X, y, jr.l1())
    X, y = X.astype(float), y.astype(float)
    assert fits.coef.dtype == fits.intercept.dtype == np.float32
    assert fits.converged.all()
    for index in (5, 50, 99):
        check_certified(X, y, fits[index], fits.lambdas[index])


@SHAPES
def test_timestamps_in_float64(shape):
    X, y = problem(*shape)
    fit = jr.fit(X + 1.7e9 * (np.arange(shape[1]) % 2), y, jr.l1(0.05))
    np.testing.assert_allclose(fit.coef, optimum(X, y, 0.05)[0], atol=1e-5)


@SHAPES
@pytest.mark.parametrize("standardize", [False, True])
def test_integer_weights_repeat_and_delete_rows(engine, shape, standardize, rng):
    X, y = problem(*shape)
    counts = rng.integers(0, 5, len(y))
    X[counts == 0] = 1e6
    weighted = call(
        engine, jr.path, X, y, jr.elastic_net(), sample_weight=counts, standardize=standardize
    )
    repeated = jr.path(
        X.repeat(counts, 0), y.repeat(counts), jr.elastic_net(), standardize=standardize
    )
    np.testing.assert_allclose(weighted.lambdas, repeated.lambdas, rtol=1e-5)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=2e-4)
    np.testing.assert_allclose(weighted.intercept, repeated.intercept, atol=5e-4)


def test_weighted_lambda_max(engine):
    X = np.array([[3, 1], [2, 5], [5, 3], [1, 4]])
    data, options = (X, X.sum(1)), {"sample_weight": np.array([10, 1, 10, 1])}
    top = call(engine, jr.lambda_max, *data, jr.elastic_net(), **options)
    np.testing.assert_allclose(top, 41 / 11, rtol=1e-6)
    for lam, is_empty in [(top, True), (41 / 11, True), (0.9999 * 41 / 11, False)]:
        assert call(engine, jr.fit, *data, jr.elastic_net(lam), **options).coef.any() != is_empty


@SHAPES
def test_unpenalised_columns(engine, shape):
    X, y = problem(*shape)
    weights = np.where(np.arange(shape[1]) < 3, 0, 2.0)
    # Least squares on the free columns leaves a plain lasso on what they cannot explain.
    free = np.column_stack([np.ones(len(y)), X[:, :3]])
    rest = np.eye(len(y)) - free @ np.linalg.pinv(free)
    top = np.abs(y @ rest @ X).max() / len(y) / 2
    np.testing.assert_allclose(
        call(engine, jr.lambda_max, X, y, jr.l1(weights=weights)), top, rtol=1e-5
    )
    for l1_ratio in (1.0, 0.0):
        fit = call(engine, jr.fit, X, y, jr.elastic_net(0.02, l1_ratio, weights))
        expected = optimum(rest @ X[:, 3:], rest @ y, 0.04, l1_ratio)[0]
        assert fit.converged
        np.testing.assert_allclose(fit.coef[3:], expected, atol=1e-4)
        np.testing.assert_allclose(free.T @ (y - fit.predict(X)) / len(y), 0, atol=1e-5)


@SHAPES
def test_no_penalty_at_all_is_least_squares(engine, shape):
    X, y = problem(*shape)
    for penalty in (jr.l1(weights=np.zeros(shape[1])), jr.l1(0.0), jr.l2(0.0)):
        check_certified(X, y, call(engine, jr.fit, X, y, penalty), 0)


def test_a_sum_with_separate_weights(engine):
    penalty = jr.l1(0.1, [1, 1, 1, 1, 0, 0, 0, 0]) + jr.l2(0.3, [0, 0, 1, 1, 1, 1, 0, 0])
    centred = X - X.mean(0), Y - Y.mean()
    expected = jr.fista(
        lambda w, X, y: jnp.mean((X @ w - y) ** 2) / 2, jnp.zeros(8), penalty, args=centred
    )
    np.testing.assert_allclose(call(engine, jr.fit, X, Y, penalty).coef, expected.params, atol=1e-4)


@SHAPES
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_columns(engine, shape, standardize):
    X, y = problem(*shape)
    padded = np.column_stack([X, np.ones(len(y)), np.full(len(y), 0.1), np.zeros(len(y))])
    for penalty in (jr.l1(0.05), jr.l2(0.05)):
        fit = call(engine, jr.fit, padded, y, penalty, standardize=standardize)
        np.testing.assert_array_equal(fit.coef[-3:], 0)
        expected = jr.fit(X, y, penalty, standardize=standardize)
        np.testing.assert_allclose(fit.coef[:-3], expected.coef, atol=1e-4)


@pytest.mark.parametrize("penalty", [jr.l1(), jr.l2()])
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_constant_y(engine, penalty, level):
    fits = call(engine, jr.path, np.array([[1.0, 1], [2, 1]]), np.full(2, level), penalty)
    assert np.all(np.isfinite(fits.lambdas) & (fits.lambdas > 0))
    np.testing.assert_array_equal(fits.coef, 0)
    np.testing.assert_allclose(fits.intercept, level)
    np.testing.assert_array_equal(fits.gap, 0)


def test_duplicate_columns(engine):
    X, y = np.array([[0.0, 0], [1, 1], [2, 2]]), np.arange(3.0)
    lasso = call(engine, jr.fit, X, y, jr.l1(0.1)).coef
    assert lasso.min() >= 0
    np.testing.assert_allclose(lasso.sum(), 0.85, atol=1e-6)
    np.testing.assert_allclose(
        call(engine, jr.fit, X, y, jr.elastic_net(0.1)).coef, 0.445783, atol=1e-6
    )


@SHAPES
def test_ridge_has_no_hidden_scaling(engine, shape):
    X, y = problem(*shape)
    lambdas = np.array([0.3, 10.0, 0.01] + [0.0] * (shape[0] > shape[1]))
    fits = call(engine, jr.path, X, 10 * y, jr.l2(), lambdas=lambdas, intercept=False)
    for coef, lam in zip(fits.coef, lambdas, strict=True):
        expected = np.linalg.solve(X.T @ X + len(y) * lam * np.eye(shape[1]), X.T @ (10 * y))
        np.testing.assert_allclose(
            coef, expected, atol=(1e-6 if engine == "host" else 1e-3) * np.abs(expected).max()
        )
    np.testing.assert_array_equal(fits.intercept, 0)


@SHAPES
def test_weights_offset_and_no_intercept_match_scikit_learn(engine, shape, rng):
    X, y = problem(*shape)
    weights, offset = rng.uniform(size=(2, len(y)))
    fit = call(
        engine,
        jr.fit,
        X,
        y,
        jr.elastic_net(0.1),
        sample_weight=weights,
        offset=offset,
        intercept=False,
    )
    expected = ElasticNet(0.1, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(
        X, y - offset, weights
    )
    np.testing.assert_allclose(
        fit.predict(X, offset=offset), expected.predict(X) + offset, atol=1e-4
    )


COUNTS = np.random.default_rng(0).integers(0, 2, (30, 40))


@pytest.mark.parametrize("columns", [4, 40])
@pytest.mark.parametrize(
    "hold",
    [
        lambda a: a.tolist(),
        lambda a: a.astype(bool),
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(">f8"),
        lambda a: np.asfortranarray(a, np.float32),
        lambda a: a.astype(float).repeat(2, 0)[::2],
        lambda a: np.ma.array(a),
        lambda a: jnp.asarray(a),
        lambda a: jnp.asarray(a, jnp.bfloat16),
        lambda a: pd.DataFrame(a, index=np.arange(len(a))[::-1]).astype({0: bool}),
        lambda a: pd.DataFrame(a).astype("Int64"),
    ],
)
def test_data_as_users_hold_it(hold, columns):
    X, y = COUNTS[:, :columns], COUNTS[:, :1] * COUNTS[:, 1:2]
    expected = Lasso(0.02, tol=1e-12).fit(X.astype(float), y).predict(X)
    np.testing.assert_allclose(
        jr.fit(hold(X), hold(y), jr.l1(0.02)).predict(hold(X)), expected, atol=1e-5
    )


def test_results_follow_x_and_leave_it_untouched():
    for data, kind in [
        (X.copy(), np.ndarray),
        (X.astype("f"), np.ndarray),
        (jnp.asarray(X), jax.Array),
    ]:
        fits = pickle.loads(pickle.dumps(jr.path(data, Y, jr.l1())))
        for field in (fits.coef, fits.intercept, fits.gap, fits.lambdas, fits.predict(data)):
            assert isinstance(field, kind)
            assert field.dtype == data.dtype
        np.testing.assert_array_equal(data, X)
    assert repr(fits).startswith("LinearPath(gaussian, 100 fits, 0 to 8 of 8 coefficients non-zero")


def test_lambdas_keep_the_callers_order(engine):
    lambdas = np.array([0.01, 5.0, 0.0, 0.3, 0.01], "f")
    fits = call(engine, jr.path, X, Y, jr.l1(123.0), lambdas=lambdas)
    np.testing.assert_array_equal(fits.lambdas, lambdas)
    for fit, lam in zip(fits, lambdas, strict=True):
        check_certified(X, Y, fit, lam)


def test_dataframe_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    fit = jr.fit(frame, Y, jr.l1(0.01))
    np.testing.assert_allclose(fit.predict(frame[list("hgabcdef")]), fit.predict(X))
    with pytest.raises(ValueError, match=r"\['a', 'z'\]"):
        fit.predict(frame.rename(columns={"a": "z"}))


def spoilt(array, value):
    array = np.array(array)
    array.flat[3] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoilt(X, np.nan)}, r"`X` must be finite.*\[0, 3\]"),
        ({"X": spoilt(X[:5], np.inf), "y": Y[:5]}, "`X` must be finite"),
        ({"X": X * 1e200}, "`X` is too large"),
        ({"y": spoilt(Y, np.inf)}, "`y` must be finite"),
        ({"y": Y[:-1]}, "`y` must have one number for each of the 50 rows"),
        ({"y": ["a"] * 50}, "`y` must hold real numbers"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": np.ma.masked_less(X, 0)}, "masked"),
        ({"X": pd.DataFrame({"a": Y, "b": "1.5"})}, "real numbers"),
        ({"X": pd.DataFrame({"a": pd.array([None] * 50, "Int64"), "b": True})}, "missing"),
        ({"X": scipy.sparse.csr_array(spoilt(X, np.nan))}, r"`X` must be finite.*\[0, 3\]"),
        ({"sample_weight": -np.ones(50)}, "`sample_weight` must be finite and at least 0"),
        ({"sample_weight": np.zeros(50)}, "zero for every row"),
        ({"offset": np.ones(3)}, "`offset`"),
        ({"lambdas": [0.1, -1]}, "`lambdas` must be finite and at least 0"),
        ({"lambdas": 50}, "num_lambdas"),
        ({"tol": -1}, "`tol`"),
        ({"family": "gamma"}, "`family`"),
        ({"penalty": 0.1}, "must be a Penalty"),
        ({"penalty": jr.l1(weights=[1, 2])}, "`weights` has shape"),
        ({"penalty": jr.l1() + jr.l2()}, "sum with several"),
        ({"penalty": jr.non_negative()}, "has none"),
    ],
)
def test_invalid_input_is_named(changes, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        jr.path(**{"X": X, "y": Y, "penalty": jr.l1()} | changes)


def test_ridge_has_no_lambda_max():
    with pytest.raises(ValueError, match="Ridge has no"):
        jr.lambda_max(X, Y, jr.l2())


def test_under_jit_invalid_values_are_not_converged():
    assert not call("device", jr.fit, spoilt(X, np.nan), Y, jr.l1(0.1)).converged
    assert not call(
        "device", jr.fit, X, Y, jr.l1(0.1), sample_weight=spoilt(np.ones(50), -1)
    ).converged
    assert not jax.jit(lambda lam: jr.fit(X, Y, jr.l1(lam)))(-1.0).converged


@pytest.mark.parametrize(
    "data",
    [(X * 1e10).astype(np.int64), X + 1e6 * (np.arange(8) == 1), jnp.asarray(X), 1e-20 * X],
    ids=["int64", "float64 far from zero", "jax", "tiny"],
)
def test_data_that_a_traced_function_closes_over(data):
    exact = np.asarray(data, float)
    lam = 0.05 * exact[:, 0].std()
    traced = jax.jit(lambda lam: jr.fit(data, Y, jr.l1(lam)))(lam)
    constant = jax.jit(lambda: jr.fit(data, Y, jr.l1(lam)))()
    expected = optimum(X, Y, lam / exact[:, 0].std() * X[:, 0].std())[0] * X.std(0)
    for fit in (traced, constant):
        np.testing.assert_allclose(fit.coef * exact.std(0), expected, atol=1e-4)


def test_float64_y_with_float32_x(x64):
    y = Y + 3e4 + 1e-3
    check_certified(X, y, call("device", jr.fit, X.astype("f"), y, jr.l1(0.1)), np.float32(0.1))


def test_under_jit_negative_factors_are_not_converged():
    assert not jax.jit(lambda lam: jr.fit(X, Y, jr.l1(0.1) + jr.l2(lam)))(-0.3).converged
    assert not call("device", jr.fit, X, Y, jr.l1(0.1), sample_weight=-np.ones(50)).converged


def test_a_failed_fit_still_has_a_true_gap(rng):
    years = rng.uniform(1990, 2020, 500)
    X, y = years[:, None] ** np.arange(1, 6), np.sin(years / 5) + 0.05 * rng.normal(size=500)
    with pytest.warns(jr.ConvergenceWarning, match="collinear"):
        fit = jr.fit(X, y, jr.l1(0.0))
    best = np.polynomial.Polynomial.fit(years, y, 5)(years)
    assert (np.mean((y - fit.predict(X)) ** 2) - np.mean((y - best) ** 2)) / y.var() <= fit.gap


def test_slicing_a_path():
    fits = jr.path(X, Y, jr.l1())
    np.testing.assert_array_equal(fits[10:20:5].coef, fits.coef[[10, 15]])
    np.testing.assert_array_equal(fits[fits.lambdas > 1].lambdas, fits.lambdas[fits.lambdas > 1])


@pytest.mark.parametrize("free", [4, 50])
def test_wide_ridge_on_uneven_scales_with_unpenalised_columns(free):
    X, y = problem(12, 100)
    weights = np.arange(100) >= free
    fits = jr.path(X * np.geomspace(1e-2, 1e2, 100), y, jr.l2(weights=weights), num_lambdas=10)
    assert fits.converged.all()
    residuals = y - fits.predict(X * np.geomspace(1e-2, 1e2, 100))
    np.testing.assert_allclose(residuals @ X[:, :free], 0, atol=1e-6)
