"""Displays that redraw in place: one for terminals and one for notebooks."""

from __future__ import annotations

import importlib
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from regrow.report import log

_TERMINAL_SECONDS = 0.125
_NOTEBOOK_SECONDS = 0.5
_BAR_WIDTH = 24


@dataclass(frozen=True)
class Frame:
    """What a display shows of one run."""

    fraction: float
    headline: str
    activity: str
    scores: str
    stalled: bool


def open_display() -> _NotebookDisplay | _TerminalDisplay | None:
    """The display that suits where we run, or None where only plain lines do."""
    if log.in_notebook():
        return _NotebookDisplay()
    console = Console(stderr=True)
    return _TerminalDisplay() if console.is_terminal and console.is_interactive else None


class _Screen:
    """The foot of the terminal. There is one, so the runs of a process share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._frames: dict[object, Frame] = {}
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="green")

    def put(self, owner: object, frame: Frame) -> None:
        with self._lock:
            self._frames[owner] = frame
            self._draw()

    def remove(self, owner: object) -> None:
        with self._lock:
            self._frames.pop(owner, None)
            self._draw()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._lock:
            self._erase()
            yield

    def _draw(self) -> None:
        if not self._frames:
            self._erase()
            return
        if self._live is None:
            # Rich sends what it redirects to its own stream, which would empty a piped stdout.
            console, tty = Console(stderr=True), sys.stdout.isatty()
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=tty
            )
            self._live.start()
        self._live.update(Group(*map(self._render, self._frames.values())), refresh=True)

    def _erase(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def _render(self, frame: Frame) -> RenderableType:
        colour = "yellow" if frame.stalled else "green"
        bar = ProgressBar(
            1, frame.fraction, width=_BAR_WIDTH, complete_style=colour, finished_style=colour
        )
        top = Table.grid(padding=(0, 1))
        top.add_row(self._spinner, bar, Text(frame.headline))
        detail = Text.assemble("  ", (frame.activity, colour), "  ", (frame.scores, "dim"))
        return Group(top, detail)


screen = _Screen()


class _TerminalDisplay:
    """Draws from a thread, so that neither a slow terminal nor a slow round holds up the other."""

    def __init__(self) -> None:
        self._frame: Frame | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="regrow-progress", daemon=True)
        self._thread.start()

    def show(self, frame: Frame) -> None:
        self._frame = frame

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._closing.wait(_TERMINAL_SECONDS):
                if self._frame is not None:
                    screen.put(self, self._frame)
        finally:
            screen.remove(self)


class _NotebookDisplay:
    """One output that is updated in place. Rich's own would need ipywidgets."""

    def __init__(self) -> None:
        self._handle = importlib.import_module("IPython.display").DisplayHandle()
        self._handle.display({"text/plain": ""}, raw=True)
        self._shown = 0.0

    def show(self, frame: Frame) -> None:
        # Rounds can be dropped, since another comes soon. Nothing may follow a stall for long.
        if frame.stalled or time.monotonic() - self._shown >= _NOTEBOOK_SECONDS:
            self._shown = time.monotonic()
            bar = ("█" * round(frame.fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
            self._update(f"{bar} {frame.headline}\n{frame.activity}  {frame.scores}")

    def close(self) -> None:
        self._update("")

    def _update(self, text: str) -> None:
        self._handle.update({"text/plain": text}, raw=True)
