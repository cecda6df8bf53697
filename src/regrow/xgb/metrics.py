"""XGBoost's metrics, applied to margins that were predicted elsewhere."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xgboost import Booster, DMatrix
from xgboost.core import XGBoostError

from regrow.errors import ConfigError, DataError
from regrow.xgb.booster import BoosterConfig, parse_scores, setting
from regrow.xgb.errors import explain
from regrow.xgb.parameters import is_additive, leaves, rename_objective

_ROOTS = ("rmse", "rmsle")
_SURVIVAL = ("aft-nloglik", "interval-regression-accuracy")


@dataclass(frozen=True)
class Metric:
    """One metric, set up as it is in the training of a certain model."""

    name: str
    config: BoosterConfig

    @classmethod
    def of(cls, model: Booster, name: str) -> Metric:
        # A model file keeps settings such as the AFT distribution only in its objective. A metric
        # that is added to the loaded model would use the defaults.
        objective = json.loads(model.save_config())["learner"]["objective"]
        params = dict(leaves(objective))
        params["objective"] = rename_objective(params.pop("name"))
        # Every objective accepts this intercept, and the margins take its place.
        params |= {"num_class": setting(model, "num_class"), "base_score": "0.5"}
        config = BoosterConfig((*params.items(), ("eval_metric", name)))
        try:
            config.booster(None, matrices=[DMatrix(np.zeros((1, 1)), label=[0])])
        except XGBoostError as error:
            raise ConfigError(f"XGBoost refused the metric {name!r}: {explain(error)}") from None
        return cls(name, config)

    @property
    def is_additive(self) -> bool:
        """Whether `joined` can find its value from those of parts of the rows."""
        return is_additive(self.name)

    def value(
        self, margins: np.ndarray, fields: Mapping[str, np.ndarray | None], threads: int = 0
    ) -> float:
        """`fields` are arguments of a `DMatrix`: the labels, weights and groups."""
        # Without its labels, a metric may crash, or score nothing and call that 0.
        needed = "label_lower_bound" if self.name in _SURVIVAL else "label"
        if needed not in fields:
            raise DataError(f"The metric {self.name} needs a {needed}, and the data has none.")
        try:
            features = np.full((len(margins), 1), np.nan, np.float32)
            matrix = DMatrix(features, nthread=threads, **fields)
            # A booster with no trees predicts the base margin.
            scorer = self.config.untrained(matrix, nthread=threads)
            matrix.set_base_margin(margins)
            [value] = parse_scores(scorer.eval_set([(matrix, "")])).values()
        except XGBoostError as error:
            raise DataError(
                f"XGBoost cannot compute {self.name} for this model and these labels: "
                f"{explain(error)}"
            ) from None
        return value

    def joined(self, values: Sequence[float], weights: Sequence[float]) -> float:
        """The value for all rows, from that of each part and the sum of its rows' weights."""
        power = 2 if self.name in _ROOTS else 1
        mean = np.average(np.power(values, power), weights=weights)
        return math.sqrt(mean) if power == 2 else float(mean)
