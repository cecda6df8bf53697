"""The tracker that introduces one generation's ranks to each other."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from regrow.errors import ClusterError

START_SECONDS = 60


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tracker:
    """XGBoost's tracker, in a process of its own.

    In the driver's process, freeing it could block for ever on a frozen rank, and its native
    warnings would reach the user. A process can simply be killed.
    """

    def __init__(self, host: str, ports: Sequence[int], ranks: int) -> None:
        from xgboost.libpath import find_lib_path

        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("tracker_process.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the driver's to handle.
        )
        assert self._process.stdin is not None
        settings = {"library": find_lib_path()[0], "host": host, "ranks": ranks, "ports": [*ports]}
        self._process.stdin.write(json.dumps(settings).encode() + b"\n")
        greeting: Future[dict[str, Any]] = Future()
        self._reader = threading.Thread(
            target=_relay, args=(self._process.stdout, greeting), name="regrow-tracker", daemon=True
        )
        self._reader.start()
        try:
            answer = greeting.result(START_SECONDS)
        except TimeoutError:
            answer = {"error": f"it did not start in {START_SECONDS} s"}
        if "error" in answer:
            self.close()
            where = f", ports {min(ports)} to {max(ports)}" if any(ports) else ""
            raise ClusterError(
                f"The tracker cannot listen on {host}{where}: {answer['error']}. "
                "Set Network.tracker_host to an address of the driver, and "
                "Network.tracker_ports to a range with a free port."
            )
        self.address = Address(**answer)

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._reader.join()


def _relay(lines: IO[bytes], greeting: Future[dict[str, Any]]) -> None:
    greeting.set_result(json.loads(lines.readline() or '{"error": "its process ended"}'))
    for line in lines:
        if line.endswith(b"\n"):
            print(json.loads(line).get("print", ""), flush=True)
