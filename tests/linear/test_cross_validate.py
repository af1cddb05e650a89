import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LassoCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit

import jaxreg as jr
from jaxreg.linear.squares import from_gram
from jaxreg.linear.validation.metrics import concordance
from tests.linear.models import FAMILIES, data, loss_and_slope


def by_hand(X, y, result, error, weights, penalty=None, offset=None, **options):
    """glmnet's `cvm` and `cvsd`, from fits on copies of the training rows."""
    errors, totals = [], []
    for fold in np.unique(result.folds):
        train = result.folds != fold
        fits = jr.path(
            X[train],
            y[train],
            penalty or jr.l1(),
            lambdas=result.lambdas,
            sample_weight=weights[train],
            offset=None if offset is None else offset[train],
            **options,
        )
        errors.append([error(link, ~train) for link in fits.predict(X, "link", offset=offset)])
        totals.append(weights[~train].sum())
    mean = np.average(errors, axis=0, weights=totals)
    variance = np.average((errors - mean) ** 2, axis=0, weights=totals)
    return mean, np.sqrt(variance / (len(totals) - 1))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("shape", [(90, 8), (40, 70)])
def test_deviance_with_weights_offsets_and_standardising(name, shape, rng):
    X, y, options = data(name, *shape)
    X = X * np.geomspace(0.01, 100, shape[1])
    # These columns are constant, or nearly, without the first row.
    X[1:, 0], X[0, 1] = 3.3, 3.0
    X[1:, 1] *= 3
    weights, family = rng.uniform(0.2, 3, len(X)), options["family"]
    offset = rng.normal(size=(len(X), 3) if name in ("multinomial", "several") else len(X)) / 5
    options |= {"standardize": True, "tol": 1e-9, "offset": offset, "penalty": jr.elastic_net()}
    result = jr.cross_validate(X, y, folds=3, num_lambdas=8, sample_weight=weights, **options)

    def total(link, rows):
        return (
            2 * loss_and_slope(family, y[rows], link[rows], weights[rows])[0] * weights[rows].sum()
        )

    def error(link, test):
        whole = (
            total(link, test | True) - total(link, ~test) if name == "cox" else total(link, test)
        )
        return whole / weights[test].sum()

    mean, standard_error = by_hand(X, y, result, error, weights, **options)
    np.testing.assert_allclose(result.mean_error, mean, rtol=5e-3)
    np.testing.assert_allclose(result.standard_error, standard_error, rtol=0.02)


def test_the_choices_are_glmnets_and_agree_with_scikit_learn(rng):
    X, y, _ = data("gaussian", 100, 40)
    folds, lambdas = np.arange(100) % 5, rng.permutation(np.geomspace(1, 0.003, 40))
    result = jr.cross_validate(X, y, jr.l1(), folds=folds, lambdas=lambdas)
    peer = LassoCV(alphas=lambdas, cv=PredefinedSplit(folds), tol=1e-10, max_iter=10**5).fit(X, y)
    errors = peer.mse_path_[np.argsort(np.argsort(-lambdas))]
    np.testing.assert_allclose(result.mean_error, errors.mean(1), rtol=1e-6)
    np.testing.assert_allclose(result.standard_error, errors.std(1, ddof=1) / 5**0.5, rtol=1e-5)
    best = errors.mean(1).argmin()
    limit = errors[best].mean() + errors[best].std(ddof=1) / 5**0.5
    assert result.lambda_min == peer.alpha_ < result.lambda_1se
    assert result.lambda_1se == lambdas[errors.mean(1) <= limit].max()
    np.testing.assert_allclose(result.fit_min.coef, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(result.fit_1se.coef, jr.fit(X, y, jr.l1(result.lambda_1se)).coef)
    assert "lambda_1se" in repr(result)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("binomial", "error_rate"),
        ("multinomial", "error_rate"),
        ("binomial", "auc"),
        ("poisson", "absolute_error"),
    ],
)
def test_other_metrics(name, metric, rng):
    X, y, options = data(name, 120)
    weights = rng.uniform(0.5, 2, 120)
    result = jr.cross_validate(
        X,
        y,
        jr.l1(),
        folds=4,
        metric=metric,
        num_lambdas=10,
        sample_weight=weights,
        tol=1e-10,
        **options,
    )

    def error(link, test):
        if metric == "auc":
            return 1 - roc_auc_score(y[test], link[test], sample_weight=weights[test])
        labels = link > 0 if link.ndim == 1 else link.argmax(1)
        errors = np.abs(np.exp(link) - y) if name == "poisson" else labels != y
        return np.average(errors[test], weights=weights[test])

    expected, _ = by_hand(X, y, result, error, weights, tol=1e-10, **options)
    np.testing.assert_allclose(result.mean_error, expected, atol=1e-5)
    assert result.lambda_min == result.lambdas[np.isclose(expected, expected.min(), 1e-9, 0)].max()


def test_concordance_counts_every_pair(rng):
    risks, times, events = rng.integers(0, [[6], [15], [2]], (3, 60))
    weights, scores, total = rng.random(60), 0, 0
    for i, j in itertools.permutations(range(60), 2):
        if events[i] and (times[i] < times[j] or (times[i] == times[j] and not events[j])):
            total += weights[i] * weights[j]
            scores += weights[i] * weights[j] * (1 + np.sign(risks[i] - risks[j])) / 2
    assert concordance(risks, times, events, weights) == pytest.approx(scores / total)
    X, y, options = data("cox")
    result = jr.cross_validate(
        X, y, jr.l1(), metric="concordance", folds=4, num_lambdas=9, **options
    )
    assert result.mean_error.min() < 0.35


def test_folds_are_shuffled_seeded_and_stratified():
    X, _, _ = data("binomial", 100)
    y = np.arange(100) >= 90

    def folds(seed):
        return jr.cross_validate(X, y, jr.l1(), family="binomial", seed=seed, num_lambdas=2).folds

    assert np.array_equal(folds(0), folds(0)) and not np.array_equal(folds(0), folds(1))
    assert sorted(folds(0)[y]) == list(range(10)) and np.all(np.bincount(folds(0)) == 10)


def test_rows_without_weight_are_as_if_deleted(rng):
    X, y, _ = data("gaussian")
    is_kept = rng.random(80) < 0.7
    weighted = jr.cross_validate(X, y, jr.l1(), sample_weight=is_kept)
    np.testing.assert_allclose(
        weighted.mean_error, jr.cross_validate(X[is_kept], y[is_kept], jr.l1()).mean_error
    )


def test_grids_over_l1_ratio_and_relax():
    X, y, _ = data("gaussian", 60, 30)
    options = {"folds": 3, "num_lambdas": 15}
    result = jr.cross_validate(
        X, y, jr.elastic_net(), l1_ratio=[0, 0.5, 1], relax=[0, 1], **options
    )
    singles = [
        jr.cross_validate(X, y, jr.elastic_net(1, row["l1_ratio"]), relax=row["relax"], **options)
        for row in result.settings
    ]
    errors = [single.mean_error.min() for single in singles]
    np.testing.assert_allclose([row["mean_error"] for row in result.settings], errors)
    best = result.settings[np.argmin(errors)]
    assert len(errors) == 6 and (result.l1_ratio, result.relax) == (best["l1_ratio"], best["relax"])
    np.testing.assert_allclose(result.fit_min.coef, singles[np.argmin(errors)].fit_min.coef)
    relaxed, _ = by_hand(
        X, y, singles[-1], lambda link, test: np.mean((link - y)[test] ** 2), np.ones(60), relax=1
    )
    np.testing.assert_allclose(singles[-1].mean_error, relaxed, rtol=1e-6)


@pytest.mark.parametrize("hold", [scipy.sparse.coo_array, jnp.asarray, np.asfortranarray])
def test_other_kinds_of_x_and_leave_one_out(hold):
    X, y, _ = data("gaussian", 25, 6)
    options = {"folds": [f"row {i}" for i in range(25)], "num_lambdas": 5}
    result = jr.cross_validate(hold(X), y, jr.l1(), **options)
    expected, _ = by_hand(
        X, y, result, lambda link, test: np.mean((link - y)[test] ** 2), np.ones(25)
    )
    np.testing.assert_allclose(result.mean_error, expected, rtol=1e-3)


def test_shared_float32_gram_matrices(monkeypatch, rng):
    X = rng.normal(size=(5000, 20))
    y = X[:, :3].sum(1) + rng.normal(size=5000)
    exact = jr.cross_validate(X, y, jr.l1())
    monkeypatch.setattr(from_gram, "_SINGLE_FROM_PRODUCTS", 0)
    rough = jr.cross_validate(X, y, jr.l1(), lambdas=exact.lambdas)
    assert not np.array_equal(rough.mean_error, exact.mean_error)
    np.testing.assert_allclose(rough.mean_error, exact.mean_error, rtol=1e-5)


def test_progress_and_warnings(capsys):
    X, y, options = data("binomial", 30, 40)
    jr.cross_validate(X, y, jr.l1(), folds=3, num_lambdas=3, progress=True, **options)
    assert "4/4" in capsys.readouterr().err
    with pytest.warns(jr.ConvergenceWarning, match="separable"):
        jr.cross_validate(X, y, jr.l1(), folds=3, lambdas=[0.1, 0], **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"folds": 9}, "n_samples=8"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "must be an integer"),
        ({"folds": [0] * 8}, "two different"),
        ({"folds": [0, 1] * 3 + [0, np.nan]}, "every row an id"),
        ({"folds": [0, 1] * 4}, "holds every row of the class 'a'"),
        ({"folds": 8, "metric": "auc"}, "fewer `folds`"),
        ({"metric": "mse"}, "deviance, error_rate, auc"),
        ({"seed": 0.5}, "`seed`"),
        ({"l1_ratio": [0.5]}, "needs `elastic_net`"),
        ({"relax": [2]}, "`relax`"),
    ],
)
def test_invalid_input_is_named(changes, message):
    arguments = {"X": np.eye(8), "y": list("abababab"), "penalty": jr.l1(), "folds": 2}
    with pytest.raises(ValueError, match=message):
        jr.cross_validate(**arguments | changes, family="binomial")


def test_tracing_is_refused():
    with pytest.raises(TypeError, match="cannot run under"):
        jax.jit(lambda X: jr.cross_validate(X, np.arange(20), jr.l1()))(np.eye(20))
