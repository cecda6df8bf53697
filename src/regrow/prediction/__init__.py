"""Uses of a trained model. This file imports nothing, since `Scorer` must not load Ray."""
