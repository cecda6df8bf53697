"""Two TAP devices, joined by a delay. It needs no `netem` in the kernel.

python -m benchmarks.cable NAME NAME SECONDS
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TAP | IFF_NO_PI))
    return device


def main(near, far, seconds):
    one, other, frames = tap(near), tap(far), deque()
    print("ready", flush=True)
    while True:
        wait = max(0, frames[0][0] - time.monotonic()) if frames else None
        for end in select.select([one, other], [], [], wait)[0]:
            due = time.monotonic() + float(seconds)
            frames.append((due, other if end == one else one, os.read(end, 1 << 16)))
        while frames and frames[0][0] <= time.monotonic():
            with suppress(OSError):  # That end is not up yet.
                os.write(*frames.popleft()[1:])


if __name__ == "__main__":
    with suppress(OSError):  # A device goes with its namespace.
        main(*sys.argv[1:])
