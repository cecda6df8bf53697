"""The "regrow" logger: visible with no set-up, and out of the way once there is one."""

from __future__ import annotations

import logging
import sys
import threading
from datetime import UTC, datetime
from typing import TextIO

logger = logging.getLogger("regrow")

_installing = threading.Lock()


class _Fallback(logging.StreamHandler[TextIO]):
    """Like `logging.lastResort`, which would hide progress because it passes only warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if user_has_handlers():
            return
        # A notebook paints stderr red, which suits only warnings.
        calm = in_notebook() and record.levelno < logging.WARNING
        self.stream = sys.stdout if calm else sys.stderr
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        """Nobody watches a file or a pipe as it grows, so there each line says when."""
        text = super().format(record)
        # While the live display is up, Rich stands in for the terminal.
        if in_notebook() or getattr(self.stream, "rich_proxied_file", self.stream).isatty():
            return text
        return f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%SZ} {text}"


def install() -> None:
    with _installing:
        if not any(isinstance(handler, _Fallback) for handler in logger.handlers):
            logger.addHandler(_Fallback())
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)


def user_has_handlers() -> bool:
    if any(not isinstance(handler, _Fallback) for handler in logger.handlers):
        return True
    return logger.propagate and logging.getLogger().hasHandlers()


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
