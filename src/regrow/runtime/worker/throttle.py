"""A script that lets its parent run only part of the time. A stopped process cannot wake itself."""

import fcntl
import os
import signal
import sys
import time
from contextlib import suppress

RUN_SECONDS = 0.002
"""Short beside a level of a tree, so that the parent seems evenly slow to its peers."""


def throttle(parent: int, speed: float, seconds: float) -> None:
    woken = time.monotonic()
    end = woken + seconds
    with suppress(ProcessLookupError, FileNotFoundError):
        lock = os.open(f"/proc/{parent}", os.O_RDONLY)  # See `faults.unthrottled`.
        while os.getppid() == parent and time.monotonic() < end:
            time.sleep(RUN_SECONDS)
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.kill(parent, signal.SIGSTOP)
            # On a busy machine the parent has run for longer than was asked.
            time.sleep(min(time.monotonic() - woken, 0.05) * (1 - speed) / speed)
            woken = time.monotonic()
            os.kill(parent, signal.SIGCONT)
            fcntl.flock(lock, fcntl.LOCK_UN)


if __name__ == "__main__":
    throttle(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
