"""Predictions beside what a score compares them with. Both come from one read of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from regrow.data import Partition
from regrow.errors import DataError
from regrow.prediction.predictor import Predictor


@dataclass(frozen=True)
class Labelled:
    """Some rows' predictions, labels, weights and query ids, in the order of the input."""

    values: np.ndarray
    label: np.ndarray
    weight: np.ndarray | None
    qid: pa.Array | None

    @classmethod
    def batches(cls, predictor: Predictor, partition: Partition) -> list[Labelled]:
        layout, found = partition.layout, []
        for rows in layout.read(partition.parts):
            batch = layout.decode(rows)
            assert batch.label is not None
            values = np.concatenate([each for each, _ in predictor.stream_batch(batch)])
            qid = layout.queries(rows) if layout.qid else None
            found.append(cls(values, batch.label, batch.weight, qid))
        return found

    @classmethod
    def joined(cls, batches: Sequence[Labelled]) -> Labelled:
        if not any(len(each.label) for each in batches):
            raise DataError("The data has no rows to score.")
        weights = [each.weight for each in batches if each.weight is not None]
        queries = [each.qid for each in batches if each.qid is not None]
        return cls(
            np.concatenate([each.values for each in batches]),
            np.concatenate([each.label for each in batches]),
            np.concatenate(weights) if weights else None,
            pa.concat_arrays(queries) if queries else None,
        )
