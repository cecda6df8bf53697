"""One call of `predict`: where it runs, and how its rows are shared out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from regrow.cluster import connection
from regrow.cluster.objects import Shared
from regrow.cluster.shape import shape_for
from regrow.config import Network, Recovery, Workers
from regrow.data import (
    Data,
    Input,
    LocalRunner,
    Opened,
    Piece,
    Runner,
    needs_ray,
    open_input,
    prepare_for_prediction,
)
from regrow.data.queries import even_edges
from regrow.gang.crew import Crew
from regrow.gang.journal import Journal
from regrow.prediction.folder import Folder
from regrow.prediction.predictor import Predictor
from regrow.report import Progress
from regrow.rundir import Event

SMALL_ROWS = 1_000_000
"""Up to here, rows in memory are predicted sooner than workers can start."""

_PIECE_ROWS = 1_000_000
_PIECES_PER_THREAD = 8, 64
"""Enough that threads end together and a death costs little; few enough for one message."""


@dataclass(frozen=True)
class Prediction:
    predictor: Predictor
    data: Data
    folder: Folder | None
    keep: Sequence[str]
    workers: Workers | None
    recovery: Recovery

    def run(self) -> np.ndarray | None:
        if needs_ray(self.data):
            connection.connect()
        opened = open_input(self.data, need_label=False)
        with self.folder.filling() if self.folder else nullcontext():
            results = self._here(opened) or self._on_workers(opened)
            if self.folder:
                self.folder.seal(results)
                return None
        return np.concatenate(results)

    def _here(self, opened: Opened) -> list[Any] | None:
        if self.workers is not None or not opened.source.in_driver:
            return None
        rows = self._prepare(opened, LocalRunner())
        if rows.rows > SMALL_ROWS:
            return None
        return [_predict(self.predictor, self.folder, 0, *rows.split(1))]

    def _on_workers(self, opened: Opened) -> list[Any]:
        shape = shape_for(self.workers)
        with (
            closing(Progress(verbose_eval=False)) as progress,
            Crew(shape, self.recovery, Network(), Journal([partial(_narrate, progress)])) as crew,
        ):
            pieces = share_out(self._prepare(opened, crew), crew.workers)
            task = partial(_task, Shared(self.predictor), self.folder)
            return crew.map(task, enumerate(map(Shared, pieces)))

    def _prepare(self, opened: Opened, runner: Runner) -> Input:
        return prepare_for_prediction(opened, runner, self.predictor.encoding, self.keep)


def share_out(rows: Input, threads: int) -> list[Piece]:
    """Pieces of whole parts where there are enough, since a part is decoded from its start."""
    parts = rows.parts
    if len(parts) < 4 * threads:
        return rows.split(max(1, min(threads, rows.rows)))
    fewest, most = (threads * count for count in _PIECES_PER_THREAD)
    count = min(len(parts), most, max(fewest, rows.rows // _PIECE_ROWS))
    starts = np.cumsum([0, *(part.rows for part in parts)])
    return [
        replace(rows, rows=int(starts[last] - starts[first]), parts=parts[first:last]).split(1)[0]
        for first, last in pairwise(even_edges(starts, count))
        if first < last
    ]


def _narrate(progress: Progress, event: Event) -> None:
    """Training's words for a fault speak of rounds, and there are none here."""
    if event["kind"] == "halted":
        message = f"Predicting some rows again: {event['cause']}."
        progress({"time": event["time"], "kind": "warning", "message": message})
    elif event["kind"] != "resumed":
        progress(event)


def _task(shared: Shared[Predictor], folder: Folder | None, item: tuple[int, Shared[Piece]]) -> Any:
    predictor, (number, piece) = shared.get(), item
    predictor.use(threads=1)
    return _predict(predictor, folder, number, piece.get())


def _predict(predictor: Predictor, folder: Folder | None, number: int, piece: Piece) -> Any:
    predicted = predictor.stream(piece)
    if folder:
        return folder.write(number, predicted)
    return np.concatenate([values for values, _ in predicted])
