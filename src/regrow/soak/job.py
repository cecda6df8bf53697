"""The run that every parent trains, and the faults that are injected into it."""

from __future__ import annotations

import hashlib
import random
import time
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from xgboost.callback import LearningRateScheduler, TrainingCallback

from regrow import chaos
from regrow.config import Recovery, Workers
from regrow.data import Data
from regrow.training import train
from regrow.xgb import version

ROUNDS = 40
FAULTS_PER_CHILD = 3
CHILD_CPUS = 0.05
"""Children mostly wait for each other, and many must fit on a small cluster."""

_RECOVERY = Recovery(max_failures=100, silence_seconds=8, checkpoint_seconds=0.2)
_KINDS = (chaos.Kill, chaos.Exit, chaos.Kill, chaos.Exit, chaos.Freeze)


@dataclass(frozen=True)
class SoakJob:
    """One seeded training job of the soak."""

    seed: int
    children: int
    elastic: bool

    def undisturbed(self) -> str:
        return self._train(workers=Workers(1, ranks=self._ranks, cpus=CHILD_CPUS))

    def disturbed(self, run_dir: str, fault_seed: int) -> str:
        rng = random.Random(fault_seed)
        workers = Workers(
            self.children,
            minimum=(self.children + 1) // 2 if self.elastic else None,
            standby=self.elastic and rng.random() < 0.5,
            ranks=self._ranks,
            cpus=CHILD_CPUS,
        )
        faults: list[chaos.Fault] = [
            self._fault(rng) for _ in range(FAULTS_PER_CHILD * self.children)
        ]
        faults.append(chaos.AtRandom(40, seed=fault_seed, actions=("kill", "exit", "freeze")))
        return self._train(workers=workers, run_dir=run_dir, chaos=faults, recovery=_RECOVERY)

    @property
    def _ranks(self) -> int:
        return self.children + 2 * self.elastic

    def _fault(self, rng: random.Random) -> chaos.PlannedFault:
        kind, rank = rng.choice(_KINDS), rng.randrange(self.children)
        if rng.random() < 0.4:
            return kind(rank, round=rng.randrange(ROUNDS))
        return kind(rank, phase=rng.choice(get_args(chaos.Phase)))

    def _train(self, **options: Any) -> str:
        """Train, and return a digest of the model and its history."""
        rng = np.random.default_rng(self.seed)
        features = rng.normal(size=(5000, 8)).astype(np.float32)
        labels = features[:, 0] * features[:, 1] + rng.normal(size=len(features)) > 0
        sampling = {"subsample": 0.7, "colsample_bytree": 0.7} if version.REPEATS_SAMPLES else {}
        result = train(
            {"objective": "binary:logistic", "max_depth": 4, "eval_metric": "auc", **sampling},
            Data(features[1000:], labels[1000:]),
            ROUNDS,
            evals=[(Data(features[:1000], labels[:1000]), "valid")],
            early_stopping_rounds=ROUNDS,
            callbacks=[LearningRateScheduler(lambda epoch: 0.3 * 0.98**epoch), _Sleep()],
            verbose_eval=False,
            **options,
        )
        history = repr(result.history).encode()
        return hashlib.sha256(result.booster.save_raw() + history).hexdigest()


class _Sleep(TrainingCallback):
    """Gives newcomers and standbys the time to load while rounds go on."""

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        time.sleep(0.05)
        return False
