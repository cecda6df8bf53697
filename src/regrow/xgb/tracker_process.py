"""The program that hosts one tracker, until its standard input closes.

It calls XGBoost's C library directly and imports only the standard library, so it starts in
milliseconds. It reads its settings as one JSON line and writes JSON lines: `port` once it
listens, `error` if it cannot, and `print` for what ranks print through the tracker.
"""

from __future__ import annotations

import ctypes
import json
import os
import socket
import sys


def main(library: str, host: str, ranks: int, ports: list[int]) -> None:
    xgboost = ctypes.CDLL(library)
    xgboost.XGBGetLastError.restype = ctypes.c_char_p

    def call(name: str, *arguments: object) -> None:
        if getattr(xgboost, name)(*arguments):
            raise OSError(xgboost.XGBGetLastError().decode().partition("Stack trace")[0].strip())

    relay = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(
        lambda text: say(print=text.decode(errors="replace").partition("] ")[2])
    )
    call("XGBRegisterLogCallback", relay)
    call("XGBSetGlobalConfig", b'{"verbosity": 0}')
    listener = listen(host, ports)
    address, port = listener.getsockname()[:2]
    os.close(next_descriptor := os.dup(0))
    settings = {"host": address, "n_workers": ranks, "port": 0, "sortby": 1, "timeout": 0}
    handle = ctypes.c_void_p()
    config = json.dumps({"dmlc_communicator": "rabit", **settings}).encode()
    call("XGTrackerCreate", config, ctypes.byref(handle))
    # XGBoost binds without SO_REUSEADDR, so a fixed port would be unusable for a minute after
    # each generation. Our listener takes the place of its own.
    listener.setblocking(os.get_blocking(next_descriptor))
    os.dup2(listener.fileno(), next_descriptor)
    call("XGTrackerRun", handle, b"{}")
    say(host=address, port=port)
    sys.stdin.read()


def listen(host: str, ports: list[int]) -> socket.socket:
    family = socket.getaddrinfo(host, None)[0][0]
    for port in ports:
        try:
            return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
        except OSError:
            if port == ports[-1]:
                raise
    raise OSError("no ports were given")


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    try:
        main(**json.loads(sys.stdin.readline()))
    except OSError as error:
        say(error=str(error))
    os._exit(0)
