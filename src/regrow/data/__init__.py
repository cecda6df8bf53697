"""Inputs: their sources, columns, row ranges and bins. Nothing here knows XGBoost."""

from regrow.data.arrays import release_memory
from regrow.data.bins.reference import Reference
from regrow.data.columns.encoding import Encoding
from regrow.data.columns.layout import Batch
from regrow.data.opening import (
    Opened,
    check_choices,
    materialized,
    needs_ray,
    open_input,
    pinned_together,
    require_columns,
)
from regrow.data.partitions import Input, Partition
from regrow.data.preparation import Prepared, prepare, prepare_for_prediction
from regrow.data.runner import LocalRunner, Runner
from regrow.data.sources.tables.opening import Tables
from regrow.data.spec import Data

__all__ = [
    "Batch",
    "Data",
    "Encoding",
    "Input",
    "LocalRunner",
    "Opened",
    "Partition",
    "Prepared",
    "Reference",
    "Runner",
    "Tables",
    "check_choices",
    "materialized",
    "needs_ray",
    "open_input",
    "pinned_together",
    "prepare",
    "prepare_for_prediction",
    "release_memory",
    "require_columns",
]
