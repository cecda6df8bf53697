"""Ends a frozen worker on a Ray that cannot.

An older Ray only asks an actor's process to exit. A frozen one stays, with the CPUs that its
replacement needs.
"""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_RAY_ENDS_THEM = tuple(map(int, re.findall(r"\d+", ray.__version__)[:2])) >= (2, 53)


def end(node: str, pid: int) -> None:
    """Have the worker's process killed, if it and its node are still there. Does not wait."""
    if not _RAY_ENDS_THEM:
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        _killer.options(scheduling_strategy=there).remote(pid)


def _kill(pid: int) -> None:
    with suppress(OSError):
        # If the worker has ended, its number may be another program's by now.
        if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::RegrowWorker"):
            os.kill(pid, signal.SIGKILL)


_killer: Any = ray.remote(num_cpus=0, num_returns=0, max_retries=0)(_kill)
