"""Writes checkpoints off the training path."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from regrow.rundir import checkpoints
from regrow.rundir.checkpoints import Checkpoint, CheckpointId
from regrow.rundir.lease import Lease
from regrow.rundir.store import Store

RETRY_SECONDS = 5.0
LAST_RETRY_SECONDS = 1.0
"""Between tries once the run has ended, and its caller waits."""

Make = Callable[[], Checkpoint]


class Saver:
    """A thread that writes the newest checkpoint handed to it, and retries until a newer comes."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        *,
        warn: Callable[[str], None],
        on_saved: Callable[[int], None],
    ) -> None:
        self._store = store
        self._lease = lease
        self._warn = warn
        self._on_saved = on_saved
        self._slot = CheckpointId(lease.number, 1)
        self._failing = False
        self._changed = threading.Condition()
        self._pending: Make | None = None
        self._closing = False
        self._given_up = threading.Event()
        self._thread = threading.Thread(target=self._run, name="regrow-checkpoints", daemon=True)
        self._thread.start()

    def save(self, make: Make) -> None:
        with self._changed:
            self._pending = make
            self._changed.notify()

    def close(self, seconds: float) -> bool:
        """Keep trying what is pending for this long. False if it is still unwritten."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        try:
            self._thread.join(seconds)
            return not self._thread.is_alive()
        finally:
            self._given_up.set()

    def _run(self) -> None:
        unwritten: Checkpoint | None = None
        last = False
        while not last:
            make, last = self._next(None if unwritten is None else RETRY_SECONDS)
            if make is not None:
                unwritten = self._make(make) or unwritten
            if unwritten and self._settle(unwritten):
                unwritten = None
        while unwritten and not self._given_up.wait(LAST_RETRY_SECONDS):
            if self._settle(unwritten):
                return

    def _next(self, seconds: float | None) -> tuple[Make | None, bool]:
        with self._changed:
            self._changed.wait_for(lambda: self._pending is not None or self._closing, seconds)
            make, self._pending = self._pending, None
            return make, self._closing

    def _make(self, make: Make) -> Checkpoint | None:
        try:
            return make()
        except Exception as error:
            self._warn(f"Could not prepare a checkpoint: {self._store.explain(error)}.")
            return None

    def _settle(self, checkpoint: Checkpoint) -> bool:
        """Write it, unless another driver has taken over. False if it needs another try."""
        if self._lease.lost.is_set():
            return True
        try:
            checkpoints.write(self._store, self._slot, checkpoint)
        except Exception as error:
            self._report(checkpoint, error)
            return False
        # What is not pruned now is pruned after the next checkpoint.
        with suppress(OSError):
            checkpoints.prune(self._store, self._slot)
        self._slot = CheckpointId(self._slot.claim, self._slot.serial + 1)
        self._failing = False
        self._on_saved(checkpoint.round)
        return True

    def _report(self, checkpoint: Checkpoint, error: Exception) -> None:
        if not self._failing:
            self._warn(
                f"Could not write the checkpoint of round {checkpoint.round} to "
                f"{self._store.name}: {self._store.explain(error)}. "
                "The last good one stays, and regrow keeps trying."
            )
        self._failing = True
