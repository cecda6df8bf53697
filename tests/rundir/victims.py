"""For each location on standard input, forks a driver that writes until it is killed.

Forking spares each of them the imports. A driver prints its pid, and then each round that it saved.
"""

import itertools
import os
import sys
import traceback

from tests.rundir.support import claim, hurry, save


def drive(location):
    say(os.getpid())
    run = claim(location)
    latest = run.latest()
    for round_ in itertools.count(latest.round + 1 if latest else 1):
        run.record({"time": 0, "kind": "round", "round": round_})
        save(run, round_)
        say(round_)


def say(word):
    os.write(sys.stdout.fileno(), f"{word}\n".encode())


if __name__ == "__main__":
    hurry(setattr)
    for line in sys.stdin:
        if not (pid := os.fork()):
            try:
                drive(line.strip())
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        say(f"exit {os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}")
