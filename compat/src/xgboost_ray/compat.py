"""Names that once differed between versions of XGBoost."""

from xgboost.callback import TrainingCallback

__all__ = ["TrainingCallback"]
