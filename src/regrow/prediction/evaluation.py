"""A model's metrics on some rows: what is done where they are read, and what once for all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xgboost import Booster

from regrow.boosting.rank.metrics import rounded
from regrow.errors import ConfigError, DataError
from regrow.prediction.labelled import Labelled
from regrow.xgb.attributes import stored_classes
from regrow.xgb.metrics import Metric


@dataclass(frozen=True)
class BatchScore:
    """What one batch of rows adds to the metrics."""

    weight: float
    values: dict[str, float]
    """Of the metrics that are means over rows. A batch with no weight has none."""
    rows: Labelled | None
    """Its margins and labels, if some metric must see those of all rows at once."""


class Evaluation:
    """The metrics that are asked of one model. Making one checks their names."""

    def __init__(self, model: Booster, metrics: str | Sequence[str]) -> None:
        names = [metrics] if isinstance(metrics, str) else metrics
        if not (
            isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)
        ):
            raise ConfigError(
                f"metrics must name XGBoost's metrics, as in ['auc', 'logloss'], not {metrics!r}."
            )
        self._metrics = [Metric.of(model, name) for name in dict.fromkeys(names)]
        self._classes = stored_classes(model)

    def score_batch(self, rows: Labelled) -> BatchScore:
        rows = self._numbered(rows)
        weight = len(rows.values) if rows.weight is None else rows.weight.sum(dtype=np.float64)
        additive = [metric for metric in self._metrics if metric.is_additive]
        values = {m.name: m.value(rows.values, rows.fields, threads=1) for m in additive if weight}
        return BatchScore(float(weight), values, None if additive == self._metrics else rows)

    def total(self, batches: Sequence[BatchScore]) -> dict[str, float]:
        if not (weighty := [batch for batch in batches if batch.weight]):
            raise DataError(f"The data has no rows {'with any weight ' * bool(batches)}to score.")
        found = {}
        if gathered := [batch.rows for batch in batches if batch.rows]:
            margins, fields = Labelled.joined(gathered).by_query()
        for metric in self._metrics:
            if metric.is_additive:
                values = [batch.values[metric.name] for batch in weighty]
                found[metric.name] = metric.joined(values, [batch.weight for batch in weighty])
            else:
                found[metric.name] = metric.value(margins, fields)
        return rounded(found)

    def _numbered(self, rows: Labelled) -> Labelled:
        """A classifier whose classes are, say, 1 and 2 was trained on 0 and 1."""
        if self._classes is None or self._classes.dtype.kind not in "iuf" or rows.label is None:
            return rows
        classes = self._classes.astype(np.float32)
        if len(np.unique(classes)) < len(classes):
            raise DataError("As labels, the model's classes are too close. Use its score method.")
        if (unknown := rows.label[~np.isin(rows.label, classes)]).size:
            raise DataError(f"The label {unknown[0]:g} is not among the model's classes.")
        return replace(rows, label=np.searchsorted(classes, rows.label).astype(np.float32))
