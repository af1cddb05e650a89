"""The linear models as scikit-learn estimators. They need the `sklearn` extra."""

from jaxreg.estimators.models import Classifier, ClassifierCV, Regressor, RegressorCV

__all__ = ["Classifier", "ClassifierCV", "Regressor", "RegressorCV"]
