"""What every rank is told about a training run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xgboost import Booster
from xgboost.callback import TrainingCallback

from regrow.boosting.categories import with_encoding
from regrow.boosting.forest import Forest
from regrow.boosting.parameters import Traits
from regrow.boosting.recipe import Recipe
from regrow.boosting.snapshot import Memo, Snapshot
from regrow.cluster.objects import Shared
from regrow.data import Encoding


@dataclass(frozen=True)
class UserCode:
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    callbacks: Sequence[TrainingCallback]


@dataclass(frozen=True)
class Evaluation:
    name: str
    matrix: int
    """Its place among the rank's matrices. The training matrix is the first."""
    gathered: bool
    """Whether rank 0 scores all its rows, because a sum over ranks would not be exact."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    traits: Traits
    encoding: Encoding
    evaluations: Sequence[Evaluation]
    user_code: Shared[UserCode]
    """Fetched anew in each generation, so that survivors and newcomers start alike."""
    rounds: int
    first_round: int
    """The rounds that an earlier driver did."""
    start: Forest | None
    """The model that training continues."""
    start_attributes: Mapping[str, str]
    exact_intercept: bool
    """Whether rank 0 fits the intercept on all labels, so that it is a single machine's."""
    device: str
    threads: int
    """Of each rank, wherever it runs. Another number can change the last bit of a histogram."""

    @property
    def dropout(self) -> bool:
        return self.traits.dropout or (self.start is not None and self.start.has_dropout)

    @property
    def replays(self) -> bool:
        """Whether a generation's booster holds all trees. Otherwise margins stand in for them."""
        return self.dropout or self.traits.approx

    def finished_model(self, forest: Forest, memo: Memo) -> Booster:
        """The model as users get it. Call it outside the communicator."""
        model = Booster(model_file=forest.build(memo.attributes))
        return self.recipe.booster(with_encoding(model, self.encoding).save_raw(), memo.overrides)

    def model_so_far(self, state: Snapshot) -> Booster | None:
        forest = state.forest(self.start)
        memo = state.memo(0) or Memo(attributes=dict(self.start_attributes))
        return None if forest is None else self.finished_model(forest, memo)
