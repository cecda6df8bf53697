"""The calls that wrote `stored/xgboost-3.2`, with 3 rounds each. They must never change."""

import numpy as np
import pandas as pd

import regrow

INDEX = np.arange(2000)
FRAME = pd.DataFrame(
    {
        "size": np.sin(INDEX).astype(np.float32),
        "city": pd.Categorical(np.array(["Oslo", "Évora", "Lima", "Łódź", "Bern"])[INDEX % 5]),
    }
)
KINDS = {
    "categories": {},
    "dropout": {"booster": "dart", "rate_drop": 0.5},
    "vector-leaves": {"multi_strategy": "multi_output_tree"},
}


def labels(kind):
    label = FRAME["size"].to_numpy() * 3 + (INDEX % 5) ** 2
    return np.column_stack([label, -label]) if kind == "vector-leaves" else label


def call(kind, rounds, **options):
    data = regrow.Data(features(kind), labels(kind))
    params = {"max_depth": 3, "max_bin": 16, **KINDS[kind]}
    options |= {"evals": [(data, "own")], "verbose_eval": False}
    return regrow.train(params, data, rounds, workers=regrow.Workers(1, ranks=2), **options)


def features(kind):
    """XGBoost 3.2 has no vector leaves for categories."""
    return FRAME[["size"]] if kind == "vector-leaves" else FRAME
