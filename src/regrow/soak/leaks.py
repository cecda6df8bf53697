"""What must not grow from one run to the next."""

from __future__ import annotations

import gc
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import ray
from ray.util import placement_group_table

from regrow.cluster import ray_compat


@dataclass(frozen=True)
class ResourceUsage:
    """The threads, descriptors and memory of a process."""

    threads: int
    descriptors: int
    memory_mib: int

    @classmethod
    def here(cls) -> ResourceUsage:
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        memory = pages * os.sysconf("SC_PAGE_SIZE") >> 20
        return cls(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), memory)

    def growth_since(self, first: ResourceUsage) -> list[str]:
        before, slack = asdict(first), asdict(_SLACK)
        return [
            f"{name} grew from {before[name]} to {now}"
            for name, now in asdict(self).items()
            if now > before[name] + slack[name]
        ]


# Ray keeps connections to dead actors for a while, and allocators keep freed pages.
_SLACK = ResourceUsage(threads=16, descriptors=32, memory_mib=150)


def leftovers() -> list[str]:
    """What this job's runs still hold in the cluster."""
    job = ray.get_runtime_context().get_job_id()
    groups = placement_group_table().items()
    counts = {
        "actors": sum(name.startswith("Regrow") for name in ray_compat.living_actors() or ()),
        # A group's id ends with that of its job.
        "placement groups": sum(
            key.endswith(job) and group["state"] != "REMOVED" for key, group in groups
        ),
    }
    return [f"{count} {name}" for name, count in counts.items() if count]
