"""What the commands say to the user, and the signals that they hear."""

from __future__ import annotations

import signal
import sys
import threading
from types import FrameType

from regrow.report import words
from regrow.rundir import redact


class Terminated(KeyboardInterrupt):
    """SIGTERM, in the form that makes a run write a checkpoint and release its workers."""


def tell(message: str) -> None:
    print(words.printable(redact(message)), file=sys.stderr)


def interrupt_on_sigterm() -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated
