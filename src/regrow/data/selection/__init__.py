"""Which rows are read and which columns are made: `where`, `derive`, splits and samples.

DuckDB is imported by `sql`, and only for an input that has an expression.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regrow.data.sources.skipping import Filter
    from regrow.data.spec import Data


def skipper(data: Data) -> Filter | None:
    """What tells a source the files and row groups that it need not read."""
    if data.where is None:
        return None
    from regrow.data.selection.skipping import Skipper

    return Skipper(data)
