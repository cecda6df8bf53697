"""How to make a booster with the run's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xgboost import Booster, DMatrix

from regrow.boosting.snapshot import Overrides

LOAD_CONFIG = "load_config"
"""Stands in the overrides for a call of that method."""


@dataclass(frozen=True)
class BoosterConfig:
    """The run's parameters, from which every booster is made."""

    params: tuple[tuple[str, Any], ...]
    config: str | None = None
    """The configuration of the booster that training continues. The parameters go on top."""
    blank: bytes | None = None
    """The model that training continues, if it has no trees. A new booster begins as a copy."""

    def booster(
        self,
        model: bytearray | None,
        overrides: Overrides = (),
        matrices: Sequence[DMatrix] = (),
        **settings: Any,
    ) -> Booster:
        """A configured booster. Call it outside the communicator."""
        if model is None and self.blank:
            model = bytearray(self.blank)
        booster = Booster(cache=matrices, model_file=model)
        if self.config:
            booster.load_config(self.config)
        settings = {"validate_parameters": False, **settings}
        # A model has its intercept already, and with several outputs refuses a single number.
        params = [pair for pair in self.params if model is None or pair[0] != "base_score"]
        booster.set_param([*params, *settings.items()])
        booster.save_config()
        override(booster, overrides, **settings)
        return booster

    def untrained(self, matrix: DMatrix, overrides: Overrides = (), **settings: Any) -> Booster:
        """A booster that has a model for this matrix, with no trees. It must not be trained.

        XGBoost 3.5 makes the model at the first update, or else at a prediction for training,
        which fixes the intercept at its default.
        """
        booster = self.booster(None, overrides, [matrix], **settings)
        booster.predict(matrix, output_margin=True, training=True)
        return booster


def override(booster: Booster, overrides: Overrides, **settings: Any) -> None:
    """Apply what callbacks have set, except where it contradicts the `settings`."""
    for name, value in overrides:
        if name == LOAD_CONFIG:
            booster.load_config(value)
        else:
            booster.set_param(name, value)
        booster.set_param(settings)
        # Configured at each step, or a parameter's alias would win by its place in the alphabet.
        booster.save_config()
