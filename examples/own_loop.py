"""A hand-written XGBoost loop that survives its workers."""

import numpy as np
import xgboost

import regrow


def fit(params, rounds):
    me = regrow.context()
    if "rows" not in me.cache:  # Stands for reading this rank's files.
        features = np.random.default_rng(me.rank).normal(size=(10_000, 5))
        me.cache["rows"] = features, features[:, 0] * features[:, 1]
    # Making a matrix is a collective call, so every rank does it in every generation.
    matrix = xgboost.QuantileDMatrix(*me.cache["rows"])
    booster = xgboost.Booster(params, [matrix], model_file=me.committed)
    for round_ in range(booster.num_boosted_rounds(), rounds):
        booster.update(matrix, round_)
        if round_ % 10 == 9:
            me.commit(booster.save_raw())
    return booster.eval(matrix, "train", rounds)


if __name__ == "__main__":
    print(regrow.gang.run(fit, {"max_depth": 4}, 30, workers=2)[0])
