"""The tracker that introduces one generation's ranks to each other."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from typing import Any

from regrow.errors import ClusterError

PROGRAM = Path(__file__).with_name("tracker_process.py")
START_SECONDS = 60
STOP_SECONDS = 2


@dataclass(frozen=True)
class Address:
    """A host and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tracker:
    """XGBoost's tracker, in a process of its own.

    In the driver's process, freeing it could block for ever on a frozen rank, and its native
    warnings would reach the user. A process can simply be killed. A thread of the tracker's own
    waits for it to start and to end, so that the driver loop never does.
    """

    def __init__(
        self, host: str, ports: Sequence[int], ranks: int, after: Tracker | None = None
    ) -> None:
        """Start it once `after`, which may hold the only port, has ended."""
        self.address: Future[Address] = Future()
        self._closed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(
            target=self._run, args=(host, ports, ranks, after), name="regrow-tracker", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._process.kill()

    def wait(self) -> None:
        """Give a closed tracker a moment to end."""
        self._thread.join(STOP_SECONDS)

    def _run(self, host: str, ports: Sequence[int], ranks: int, after: Tracker | None) -> None:
        try:
            if after:
                after.wait()
            self._host(host, ports, ranks)
        except Exception as error:
            if not (self.address.done() or self._closed):
                self.address.set_exception(error)

    def _host(self, host: str, ports: Sequence[int], ranks: int) -> None:
        from xgboost.libpath import find_lib_path

        settings = {"library": find_lib_path()[0], "host": host, "ranks": ranks, "ports": [*ports]}
        self._process = process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(PROGRAM)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the driver's to handle.
        )
        assert process.stdin is not None
        assert process.stdout is not None
        with process, ExitStack() as stack:
            stack.callback(process.kill)
            if self._closed:  # Before `close` could see the process.
                return
            with suppress(BrokenPipeError):  # The answer says that the process ended.
                process.stdin.write(json.dumps(settings).encode() + b"\n")
            answer: dict[str, Any] = {"error": f"it did not start in {START_SECONDS} s"}
            if connection.wait([process.stdout.fileno()], START_SECONDS):
                answer = json.loads(process.stdout.readline() or '{"error": "its process ended"}')
            if "error" in answer:
                where = f", ports {min(ports)} to {max(ports)}" if any(ports) else ""
                raise ClusterError(
                    f"The tracker cannot listen on {host}{where}: {answer['error']}. "
                    "Set Network.tracker_host to an address of the driver, and "
                    "Network.tracker_ports to a range with a free port."
                )
            self.address.set_result(Address(**answer))
            for line in process.stdout:
                if line.endswith(b"\n"):
                    print(json.loads(line).get("print", ""), flush=True)
