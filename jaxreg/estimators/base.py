"""The two halves of an estimator: what it predicts, and how it gets its λ."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg.checks import scalar
from jaxreg.linear import LinearFit, cross_validate, fit
from jaxreg.linear.targets import read_targets
from jaxreg.linear.validation.metrics import concordance
from jaxreg.penalties import l1
from jaxreg.penalties.base import Penalty, check_penalty, field_values, map_field

_SPARSE_FORMATS = ["csc", "csr"]


class LinearEstimator(BaseEstimator):
    penalty: Penalty | None
    fit_intercept: bool
    standardize: bool
    relax: Any
    tol: float

    def _read(self, X: Any, y: Any) -> tuple[Any, Any, dict[str, Any]]:
        """X, y, and the arguments that name the loss."""
        raise NotImplementedError

    def _solve(self, X: Any, y: Any, penalty: Penalty, options: dict[str, Any]) -> LinearFit:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Sets `coef_` and `intercept_` in scikit-learn's shapes, and jaxreg's own `model_`."""
        X, y, options = self._read(X, y)
        options |= {
            "intercept": self.fit_intercept,
            "standardize": self.standardize,
            "sample_weight": sample_weight,
            "offset": offset,
            "relax": self.relax,
            "tol": self.tol,
        }
        penalty = l1(0.01) if self.penalty is None else check_penalty(self.penalty)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        model = self._solve(X, y, penalty, options)
        self.model_ = dataclasses.replace(model, feature_names=names)
        self.coef_, self.intercept_ = model.coef.T, model.intercept
        if model.classes is not None:
            self.classes_ = model.classes
            self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        return self

    def _predict(self, X: Any, kind: str, offset: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=_SPARSE_FORMATS, reset=False)
        return self.model_.predict(X, kind, offset=offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regression(RegressorMixin, LinearEstimator):
    family: str
    delta: float | None

    def _read(self, X: Any, y: Any) -> tuple[Any, Any, dict[str, Any]]:
        if self.family in ("binomial", "multinomial"):
            raise ValueError(f'For `family="{self.family}"`, use `Classifier` or `ClassifierCV`.')
        if self.family == "cox":
            X = validate_data(self, X, accept_sparse=_SPARSE_FORMATS)
        else:
            is_gaussian = self.family == "gaussian"
            X, y = validate_data(
                self, X, y, accept_sparse=_SPARSE_FORMATS, multi_output=is_gaussian, y_numeric=True
            )
        return X, y, {"family": self.family, "delta": self.delta}

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The expected response or, for the Cox family, the relative risk."""
        return self._predict(X, "mean", offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² or, for the Cox family, Harrell's concordance."""
        if self.family != "cox":
            return super().score(X, y, sample_weight)
        risks = self._predict(X, "link", None)
        weights = np.ones(len(risks)) if sample_weight is None else np.asarray(sample_weight, float)
        times, events = read_targets("cox", y, weights)[0].T
        return concordance(risks, times, events, weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family == "gaussian"
        tags.target_tags.positive_only = self.family == "poisson"
        return tags


class Classification(ClassifierMixin, LinearEstimator):
    def _read(self, X: Any, y: Any) -> tuple[Any, Any, dict[str, Any]]:
        X, y = validate_data(self, X, y, accept_sparse=_SPARSE_FORMATS)
        check_classification_targets(y)
        return X, y, {"family": "multinomial" if len(np.unique(y)) > 2 else "binomial"}

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        return self._predict(X, "label", offset)

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        link = self._predict(X, "link", offset)
        return link[:, 1] - link[:, 0] if link.shape[1:] == (2,) else link

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        chances = self._predict(X, "probability", offset)
        return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances


class GivenLam(LinearEstimator):
    lam: float | None

    def _solve(self, X: Any, y: Any, penalty: Penalty, options: dict[str, Any]) -> LinearFit:
        if self.lam is not None:
            if len(field_values(penalty, "lam")) != 1:
                raise ValueError("`lam` needs a penalty with exactly one `lam` to replace.")
            penalty = map_field(lambda _: scalar("lam", self.lam), penalty, "lam")
        return fit(X, y, penalty, **options)


class ChosenLam(LinearEstimator):
    cv: Any
    metric: str
    rule: str
    lambdas: Any
    num_lambdas: int
    l1_ratio: Any
    random_state: Any

    def _folds(self, X: Any, y: Any) -> Any:
        if isinstance(self.cv, int | np.integer):
            return self.cv
        ids, is_partition = np.full(X.shape[0], -1), True
        for fold, (train, test) in enumerate(check_cv(self.cv).split(X, y)):
            is_partition &= len(train) + len(test) == len(ids) and bool(np.all(ids[test] < 0))
            ids[test] = fold
        if not is_partition or np.any(ids < 0):
            raise ValueError(
                "`cv` must hold out every row exactly once and train on all the others, as `KFold` "
                "does. For other splits, use `GridSearchCV` over `lam`."
            )
        return ids

    def _solve(self, X: Any, y: Any, penalty: Penalty, options: dict[str, Any]) -> LinearFit:
        if self.rule not in ("min", "1se"):
            raise ValueError(f'`rule` must be "min" or "1se", but got {self.rule!r}.')
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.cross_validation_ = result = cross_validate(
            X,
            y,
            penalty,
            folds=self._folds(X, y),
            metric=self.metric,
            seed=seed,
            lambdas=self.lambdas,
            num_lambdas=self.num_lambdas,
            l1_ratio=self.l1_ratio,
            progress=False,
            **options,
        )
        self.lam_ = result.lambda_min if self.rule == "min" else result.lambda_1se
        return result.fit_min if self.rule == "min" else result.fit_1se
