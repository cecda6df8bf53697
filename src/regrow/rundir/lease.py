"""One driver at a time, on stores that have no locks and no conditional writes.

A contender writes a claim numbered one above the newest, and then lists the claims. Of two that
race, at least one sees the other and withdraws. The winner's number goes into the name of all
that it writes, so a driver that was replaced cannot touch its successor's files.
"""

from __future__ import annotations

import random
import secrets
import threading
import time
from contextlib import suppress

from regrow.errors import RunDirError
from regrow.rundir import claims
from regrow.rundir.store import Store

_TRIES = 10
_BACK_OFF_SECONDS = 0.5


class Lease:
    """A claim that was won, kept alive by a thread of its own so that no upload delays it."""

    def __init__(self, store: Store, number: int, name: str) -> None:
        self.number = number
        self.lost = threading.Event()
        self._store = store
        self._name = name
        self._releasing = threading.Event()
        self._thread = threading.Thread(target=self._hold, name="regrow-lease", daemon=True)
        self._thread.start()

    def release(self, seconds: float) -> None:
        self._releasing.set()
        self._thread.join(seconds)

    def _hold(self) -> None:
        beat = 0
        # A store that fails is reported by the journal, and an unreleased claim runs out.
        while not self.lost.is_set() and not self._releasing.wait(claims.BEAT_SECONDS):
            beat += 1
            with suppress(OSError):
                self._renew(beat)
        with suppress(OSError):
            self._store.write(self._name, claims.encode(beat, released=True))

    def _renew(self, beat: int) -> None:
        if any(number > self.number for number in claims.list_claims(self._store).values()):
            self.lost.set()
        else:
            self._store.write(self._name, claims.encode(beat))


def acquire(store: Store) -> Lease:
    """Take the lease, or raise `RunDirError` if a live driver has it."""
    for _ in range(_TRIES):
        sighting = claims.ClaimWatcher(store).look()
        if sighting.driver is not None:
            raise RunDirError(
                f"{store.name} is in use by another driver ({sighting.driver}). "
                "Stop that one first, or choose another run directory."
            )
        if lease := _contend(store, sighting.number + 1):
            return lease
        # Not the global generator: two drivers of one script have seeded that alike.
        time.sleep(random.SystemRandom().uniform(0, _BACK_OFF_SECONDS))
    raise RunDirError(f"Other drivers keep claiming {store.name}. Start only one at a time.")


def _contend(store: Store, number: int) -> Lease | None:
    name = f"{claims.FOLDER}/{number:06}-{secrets.token_hex(8)}.json"
    store.write(name, claims.encode(beat=0))
    rivals = claims.list_claims(store)
    if any(other >= number for rival, other in rivals.items() if rival != name):
        store.delete(name)
        return None
    return Lease(store, number, name)
