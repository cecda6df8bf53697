"""The tracker that introduces one generation's ranks to each other."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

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
        self._closed: Future[Any] = Future()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(
            target=self._run, args=(host, ports, ranks, after), name="regrow-tracker", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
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
            if not (self.address.done() or self._closed.done()):
                self.address.set_exception(error)

    def _host(self, host: str, ports: Sequence[int], ranks: int) -> None:
        from xgboost.libpath import find_lib_path

        settings = {"library": find_lib_path()[0], "host": host, "ranks": ranks, "ports": [*ports]}
        first_line: Future[Any] = Future()
        self._process = process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(PROGRAM)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the driver's to handle.
        )
        reader = threading.Thread(
            target=_relay, args=(process.stdout, first_line), name="regrow-tracker", daemon=True
        )
        with process, ExitStack() as stack:
            reader.start()
            stack.callback(reader.join)
            stack.callback(process.kill)
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # The reader says that the process ended.
                process.stdin.write(json.dumps(settings).encode() + b"\n")
            futures.wait([first_line, self._closed], START_SECONDS, futures.FIRST_COMPLETED)
            late = {"error": f"it did not start in {START_SECONDS} s"}
            if "error" in (answer := first_line.result() if first_line.done() else late):
                where = f", ports {min(ports)} to {max(ports)}" if any(ports) else ""
                raise ClusterError(
                    f"The tracker cannot listen on {host}{where}: {answer['error']}. "
                    "Set Network.tracker_host to an address of the driver, and "
                    "Network.tracker_ports to a range with a free port."
                )
            self.address.set_result(Address(**answer))
            self._closed.result()


def _relay(lines: IO[bytes], first_line: Future[dict[str, Any]]) -> None:
    first_line.set_result(json.loads(lines.readline() or '{"error": "its process ended"}'))
    for line in lines:
        if line.endswith(b"\n"):
            print(json.loads(line).get("print", ""), flush=True)
