"""A model taken apart by round, so that rounds can be sent and added without the rest."""

from __future__ import annotations

import copy
import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrow.xgb import ubj
from regrow.xgb.ubj import tree_section

Document = dict[str, Any]


@dataclass(frozen=True)
class Layer:
    """One round's trees, encoded without their numbers, and the output that each adds to."""

    trees: tuple[bytes, ...]
    outputs: tuple[int, ...]

    def muted(self) -> Layer:
        """Trees of the same kind that add nothing."""
        return Layer(
            tuple(ubj.encode(_zeroed(ubj.decode(tree))) for tree in self.trees), self.outputs
        )


@dataclass(frozen=True)
class Forest:
    """A model as its header and its rounds of trees."""

    head: Document
    """XGBoost's model document, without trees, attributes, feature names or category lists."""
    layers: tuple[Layer, ...] = ()

    @classmethod
    def of(cls, model: bytes | bytearray) -> Forest:
        head = ubj.decode(model, closed_trees=True)
        body = tree_section(head)
        trees = body["trees"]
        outputs = [int(output) for output in body["tree_info"]]
        layers = tuple(
            Layer(tuple(trees[start:stop]), tuple(outputs[start:stop]))
            for start, stop in itertools.pairwise(body["iteration_indptr"])
        )
        body.update(trees=[], tree_info=[], iteration_indptr=[0])
        if "cats" in body:
            body["cats"] = {key: value[:0] for key, value in body["cats"].items()}
        head["learner"].update(attributes={}, feature_names=[], feature_types=[])
        return cls(head, layers)

    @property
    def has_dropout(self) -> bool:
        """Whether its trees have weights, which every round may change."""
        return any(len(part.get("weight_drop", ())) for part in _parts(self.head))

    def then(self, later: Forest) -> Forest:
        """With the rounds of a booster that went on from this one's margins."""
        # That booster never learnt the intercept.
        intercept = {"learner_model_param": self.head["learner"]["learner_model_param"]}
        head = later.head | {"learner": later.head["learner"] | intercept}
        return Forest(head, self.layers + later.layers)

    def digest(self) -> str:
        """Of the splits alone, so it is the same whichever XGBoost wrote the model."""
        splits = hashlib.sha256()
        for layer in self.layers:
            for tree in map(ubj.decode, layer.trees):
                for field in ("split_indices", "split_conditions"):
                    splits.update(np.asarray(tree[field], ">f8").tobytes())
        return splits.hexdigest()[:16]

    def build(self, attributes: Mapping[str, str] | None = None) -> bytearray:
        """The model as XGBoost loads it."""
        document = copy.deepcopy(self.head)
        trees = [tree for layer in self.layers for tree in layer.trees]
        for part in _parts(document):
            if "weight_drop" in part:
                part["weight_drop"] = part["weight_drop"][: len(trees)]
        body = tree_section(document)
        body["gbtree_model_param"]["num_trees"] = str(len(trees))
        body["trees"] = [_with_id(tree, number) for number, tree in enumerate(trees)]
        body["tree_info"] = [output for layer in self.layers for output in layer.outputs]
        sizes = (len(layer.trees) for layer in self.layers)
        body["iteration_indptr"] = list(itertools.accumulate(sizes, initial=0))
        document["learner"]["attributes"] = dict(attributes or {})
        return bytearray(ubj.encode(document))


def _parts(document: Document) -> tuple[Document, Document]:
    """Where dropout weights stand, in XGBoost 3.2 and in later ones."""
    return document["learner"]["gradient_booster"], tree_section(document)


def _zeroed(tree: Document) -> Document:
    floats = (key for key, v in tree.items() if isinstance(v, np.ndarray) and v.dtype.kind == "f")
    return tree | {key: np.zeros_like(tree[key]) for key in floats}


def _with_id(tree: bytes, number: int) -> ubj.Encoded:
    return ubj.Encoded(ubj.encode({"id": np.int64(number)})[:-1] + tree[1:])
