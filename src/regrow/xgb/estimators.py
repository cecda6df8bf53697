"""How XGBoost's scikit-learn estimators differ between its versions."""

from regrow.xgb.version import _NUMBER

FIT_TAKES_FEATURE_WEIGHTS = _NUMBER < (3, 5)
"""Whether `_configure_fit` takes and returns the feature weights that `fit` was given."""
MAKES_LOGITS_PROBABILITIES = _NUMBER >= (3, 5)
"""Whether `predict_proba` applies the sigmoid for `binary:logitraw`."""
