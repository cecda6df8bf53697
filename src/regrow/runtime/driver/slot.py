"""One worker's place in the cluster, and the actors that are candidates for it."""

from __future__ import annotations

from dataclasses import dataclass

from ray.util import remove_placement_group
from ray.util.placement_group import PlacementGroup

from regrow.runtime.driver.handle import WorkerHandle


@dataclass(eq=False)
class WorkerSlot:
    """One worker's place.

    Ray takes up to a minute to notice a lost node, and an actor sent there hangs that long. So
    when the node is in doubt, one candidate tries it and another looks elsewhere; the first to
    answer gets the slot.
    """

    home: str | None = None
    group: PlacementGroup | None = None
    worker: WorkerHandle | None = None
    at_home: WorkerHandle | None = None
    away: WorkerHandle | None = None
    away_after: float = 0
    suspect: bool = False
    failures: int = 0
    retry_after: float = 0
    quiet_until: float = 0
    """No worker starts before this, unless the run stands still for one."""
    extra: PlacementGroup | None = None
    """Reserves more CPUs for a worker on a large node."""
    is_sized: bool = False
    """Whether its worker has been considered for `extra`."""
    relief: WorkerHandle | None = None
    """A candidate on another node, while the worker is slow."""
    is_relieved: bool = False
    reserves_cpus: bool = True

    def candidates(self) -> list[WorkerHandle]:
        return [handle for handle in (self.at_home, self.away) if handle]

    def dismiss(self, handle: WorkerHandle | None) -> None:
        if handle is None:
            return
        handle.kill()
        if handle is self.worker:
            self.worker, self.is_sized, self.is_relieved = None, False, False
            self.dismiss(self.relief)
            self.give_up_extra()
        elif handle is self.relief:
            self.relief = None
        elif handle is self.at_home:
            self.at_home = None
        else:
            self.away = None

    def give_up_home(self) -> None:
        # A group that waits for a lost node holds up every new group in the cluster.
        self.dismiss(self.at_home)
        if self.group is not None:
            remove_placement_group(self.group)
        self.home = self.group = None
        self.suspect = False

    def give_up_extra(self) -> None:
        if self.extra is not None:
            remove_placement_group(self.extra)
            self.extra = None

    def clear(self) -> None:
        self.dismiss(self.worker)
        self.dismiss(self.away)
        self.give_up_home()
