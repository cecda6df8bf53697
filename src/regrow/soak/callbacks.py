"""What the soak's children run besides XGBoost. It imports little, since thousands start."""

import time
from typing import Any

from xgboost.callback import TrainingCallback


def learning_rate(epoch: int) -> float:
    return 0.6 * 0.995**epoch


class Sleep(TrainingCallback):
    """Gives newcomers and standbys the time to load while rounds go on."""

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        time.sleep(0.05)
        return False
