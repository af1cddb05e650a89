import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import jaxreg as jr
from jaxreg.estimators import Classifier, ClassifierCV, Regressor, RegressorCV
from tests.linear.models import data


@pytest.mark.parametrize(
    "estimator",
    [
        Regressor(),
        Regressor(jr.elastic_net(0.01), family="poisson"),
        Classifier(),
        RegressorCV(cv=3, num_lambdas=5),
        ClassifierCV(cv=3, num_lambdas=5),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_pipelines_searches_pickles_and_names():
    X, y, _ = data("multinomial")
    frame, labels = pd.DataFrame(X, columns=list("abcdefghijkl")), np.array(["x", "y", "z"])[y]
    grouped = jr.group_lasso(groups=np.arange(12) // 3)
    pipeline = make_pipeline(StandardScaler(), Classifier()).set_output(transform="pandas")
    grid = {"classifier__penalty": [jr.l1(), grouped], "classifier__lam": [0.03, 10]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(frame, labels)
    best = search.best_estimator_[-1]
    assert best.lam == 0.03 and best.coef_.shape == (3, 12)
    assert list(best.feature_names_in_) == list(frame) and best.model_.feature_names == tuple(frame)
    restored = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(restored.predict_proba(frame), search.predict_proba(frame))
    np.testing.assert_array_equal(clone(best).fit(X, labels).classes_, ["x", "y", "z"])


def test_estimators_equal_the_functions():
    X, y, options = data("poisson")
    offset, ids = np.linspace(0, 1, 80), np.arange(80) % 4
    splits = list(GroupKFold(4).split(X, groups=ids))
    model = RegressorCV(jr.elastic_net(), cv=splits, rule="1se", **options).fit(X, y, offset=offset)
    result = jr.cross_validate(X, y, jr.elastic_net(), folds=ids, offset=offset, **options)
    assert model.lam_ == result.lambda_1se
    np.testing.assert_allclose(model.predict(X, offset), result.fit_1se.predict(X, offset=offset))
    with pytest.raises(ValueError, match="exactly once"):
        RegressorCV(cv=TimeSeriesSplit()).fit(X, y)


def test_a_search_over_cox_models_uses_concordance():
    X, y, options = data("cox")
    search = GridSearchCV(Regressor(**options), {"lam": [10, 0.05]}, cv=3).fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert scores[0] == pytest.approx(0.5) and scores[1] > 0.65
