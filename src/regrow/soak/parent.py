"""The soak's parents: the actors that drive its runs."""

from __future__ import annotations

import logging
import os
import signal

from regrow.soak.job import SoakJob
from regrow.soak.leaks import ResourceUsage


class Parent:
    """The actor that drives one run after another."""

    def __init__(self) -> None:
        logging.getLogger("regrow").setLevel(logging.ERROR)  # The journal has every fault.

    def undisturbed(self, job: SoakJob) -> str:
        return job.undisturbed()

    def disturbed(self, job: SoakJob, run_dir: str, fault_seed: int) -> str:
        return job.disturbed(run_dir, fault_seed)

    def vitals(self) -> ResourceUsage:
        return ResourceUsage.here()

    def die(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)
