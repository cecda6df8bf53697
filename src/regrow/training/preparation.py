"""Turns a request and its prepared inputs into the job that the ranks run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from regrow.boosting import metrics, parameters
from regrow.boosting.categories import model_encoding
from regrow.boosting.forest import Forest
from regrow.boosting.matrices import matrix_bytes
from regrow.boosting.plan import Evaluation, Plan, UserCode
from regrow.boosting.program import Boosting
from regrow.boosting.scratch import Scratch
from regrow.boosting.snapshot import Snapshot
from regrow.cluster import connection
from regrow.cluster.objects import Shared
from regrow.config import Recovery
from regrow.data import Input, Opened, Runner, needs_ray, open_input, prepare
from regrow.data.survey import WHOLE_ROWS
from regrow.errors import ConfigError
from regrow.training.record import Basis
from regrow.training.request import Request


def open_inputs(request: Request) -> list[Opened]:
    """The training set, then each evaluation set. One `Data` is opened once."""
    every = [request.data, *request.eval_sets.values()]
    if any(map(needs_ray, every)):
        connection.connect()
    seconds = (request.recovery or Recovery()).wait_seconds
    distinct = {id(data): data for data in every}
    opened = {key: open_input(data, wait_seconds=seconds) for key, data in distinct.items()}
    return [opened[id(data)] for data in every]


class Preparation:
    def __init__(
        self, request: Request, opened: Sequence[Opened], runner: Runner, ranks: int
    ) -> None:
        self._request = request
        known = model_encoding(request.start) if request.start else None
        self._prepared = prepare(opened, runner, max_bin=request.traits.max_bin, known=known)
        self.encoding = self._prepared.encoding
        self.train, *evals = self._prepared.inputs
        self.evals = dict(zip(request.eval_sets, evals, strict=True))
        self._inputs: list[Input] = list({id(i): i for i in self._prepared.inputs}.values())
        self._pieces = [each.split(ranks) for each in self._inputs]
        self._recipe = parameters.with_positions(
            request.recipe, self.encoding.names, self.encoding.width
        )
        self.start = None
        if request.start:
            # Parameters such as base_score change the model that they are given with.
            intercept = dict(self._recipe.params).get("base_score")
            start = self._recipe.booster(request.start.save_raw(), base_score=intercept)
            forest = Forest.of(start.save_raw())
            self.start, blank = (forest, None) if forest.layers else (None, bytes(forest.build()))
            # Its old configuration would not fit it, if the parameters name another objective.
            self._recipe = replace(self._recipe, config=start.save_config(), blank=blank)

    def basis(self) -> Basis:
        # These names are keys in stored checkpoints, as well as words in an error.
        named = {"the training set": self.train}
        named |= {f"the evaluation set {name!r}": each for name, each in self.evals.items()}
        data = {
            name: {"rows": each.rows, "fingerprint": each.fingerprint}
            for name, each in named.items()
        }
        return Basis(data, self._prepared.reference.digest)

    def plan(
        self,
        code: Shared[UserCode],
        first_round: int,
        device: str,
        threads: int,
        warn: Callable[[str], None],
    ) -> Plan:
        request = self._request
        return Plan(
            recipe=self._recipe,
            traits=request.traits,
            encoding=self.encoding,
            evaluations=[self._evaluation(name, warn) for name in self.evals],
            user_code=code,
            rounds=request.rounds,
            first_round=first_round,
            start=self.start,
            start_attributes=request.start.attributes() if request.start else {},  # type: ignore[arg-type]
            exact_intercept=self.train.rows <= WHOLE_ROWS
            and request.obj is None
            and "base_score" not in dict(self._recipe.params),
            device=device,
            threads=threads,
        )

    def program(
        self, plan: Plan, state: Snapshot, foreign_rounds: int, scratch: Scratch | None
    ) -> tuple[Boosting, int]:
        """The program, and the bytes that its largest rank needs."""
        foreign = self.start
        if foreign_rounds:
            foreign = Snapshot(0, state.steps[:foreign_rounds], state.head).forest(self.start)
        # Dropout predicts with the earlier trees in every round, so margins cannot stand in.
        plain = plan.traits.approx or (plan.dropout and foreign is not None)
        if plain and scratch:
            raise ConfigError("external_memory cannot continue a model with dropout.")
        finished = state.round and (state.stopped or state.round == plan.rounds)
        by_rank = [[] if finished else list(pieces) for pieces in zip(*self._pieces, strict=True)]
        label = self.train.layout.roles.get("label")
        outputs = max(plan.traits.outputs, label.width if label else 1)
        sizes = {"max_bin": plan.traits.max_bin, "outputs": outputs}
        rank_bytes = max(
            sum(
                matrix_bytes(piece, self.encoding, plain=plain, external=bool(scratch), **sizes)
                for piece in pieces
            )
            for pieces in by_rank
        )
        shared = [Shared(pieces) for pieces in by_rank]
        reference = self._prepared.reference
        program = Boosting(plan, reference, shared, foreign, foreign_rounds, plain, scratch)
        return program, rank_bytes

    def _evaluation(self, name: str, warn: Callable[[str], None]) -> Evaluation:
        request, rows = self._request, self.evals[name].rows
        matrix = next(n for n, each in enumerate(self._inputs) if each is self.evals[name])
        inexact = metrics.inexact(request.traits.metrics, custom=request.custom_metric is not None)
        too_large = rows > metrics.MOST_GATHERED
        if inexact and too_large:
            warn(
                f"The evaluation set {name!r} has over {metrics.MOST_GATHERED:,} rows, so "
                f"{' and '.join(inexact)} will be an average over the ranks, and not exact."
            )
        sparse = not all(piece.rows for piece in self._pieces[matrix])
        return Evaluation(name, matrix, gathered=bool(inexact or sparse) and not too_large)
