"""scikit-learn estimators that train on a Ray cluster."""

from regrow.sklearn.estimators import Classifier, Ranker, Regressor

__all__ = ["Classifier", "Ranker", "Regressor"]
