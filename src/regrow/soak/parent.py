"""The actor that drives one run after another."""

from __future__ import annotations

import logging
import os
import signal

from regrow.soak.job import Job
from regrow.soak.leaks import Vitals


class Parent:
    def __init__(self) -> None:
        logging.getLogger("regrow").setLevel(logging.ERROR)  # The journal has every fault.

    def undisturbed(self, job: Job) -> str:
        return job.undisturbed()

    def disturbed(self, job: Job, run_dir: str, fault_seed: int) -> str:
        return job.disturbed(run_dir, fault_seed)

    def vitals(self) -> Vitals:
        return Vitals.here()

    def die(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)
