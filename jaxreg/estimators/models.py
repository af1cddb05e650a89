"""The four estimators. scikit-learn reads their parameters from each `__init__`."""

from typing import Any

from jaxreg.estimators.base import ChosenLam, Classification, GivenLam, Regression
from jaxreg.linear.models import DEFAULT_TOL
from jaxreg.penalties import Penalty


class Regressor(Regression, GivenLam):
    """`jaxreg.fit` for the "gaussian", "poisson", "huber" and "cox" families.

    Args:
        penalty: any `Penalty`. The default is `l1(0.01)`.
        lam: if given, it replaces the penalty's own, which suits `GridSearchCV`.

    The other arguments are those of `jaxreg.fit`.

    >>> Regressor(lam=0.1).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0]).coef_.round(6)
    array([0.85])
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        lam: float | None = None,
        family: str = "gaussian",
        delta: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        relax: Any = 0.0,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.family = family
        self.delta = delta
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.relax = relax
        self.tol = tol


class Classifier(Classification, GivenLam):
    """Logistic regression, multinomial for more than two classes. See `Regressor`.

    >>> Classifier().fit([[0.0], [1.0], [2.0]], ["ham", "ham", "spam"]).predict([[3.0]])
    array(['spam'], dtype='<U4')
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        lam: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        relax: Any = 0.0,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.relax = relax
        self.tol = tol


class RegressorCV(Regression, ChosenLam):
    """`Regressor` with its λ chosen by `jaxreg.cross_validate`, and kept as `lam_`.

    Args:
        cv: a number of shuffled folds, or a splitter or splits that hold out each row once.
        rule: "min" for `lambda_min`, or "1se" for `lambda_1se`.
        random_state: for the shuffle. An integer is the `seed`.

    The other arguments are those of `jaxreg.cross_validate`, whose result is `cross_validation_`.
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        cv: Any = 10,
        metric: str = "deviance",
        rule: str = "min",
        lambdas: Any = None,
        num_lambdas: int = 100,
        l1_ratio: Any = None,
        random_state: Any = 0,
        family: str = "gaussian",
        delta: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        relax: Any = 0.0,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self.penalty = penalty
        self.cv = cv
        self.metric = metric
        self.rule = rule
        self.lambdas = lambdas
        self.num_lambdas = num_lambdas
        self.l1_ratio = l1_ratio
        self.random_state = random_state
        self.family = family
        self.delta = delta
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.relax = relax
        self.tol = tol


class ClassifierCV(Classification, ChosenLam):
    """`Classifier` with its λ chosen as in `RegressorCV`.

    A number as `cv` gives stratified folds.
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        cv: Any = 10,
        metric: str = "deviance",
        rule: str = "min",
        lambdas: Any = None,
        num_lambdas: int = 100,
        l1_ratio: Any = None,
        random_state: Any = 0,
        fit_intercept: bool = True,
        standardize: bool = False,
        relax: Any = 0.0,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self.penalty = penalty
        self.cv = cv
        self.metric = metric
        self.rule = rule
        self.lambdas = lambdas
        self.num_lambdas = num_lambdas
        self.l1_ratio = l1_ratio
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.relax = relax
        self.tol = tol
