import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import ray
from numpy.testing import assert_array_equal

from regrow import DataError
from regrow.data import Data, LocalRunner, needs_ray
from tests.data.helpers import frame, load

pytestmark = pytest.mark.usefixtures("ray_cluster")


def prepared(data):
    return load(data, runner=LocalRunner()).inputs[0]


def gather(ready, field, pieces=3):
    shipped = [ray.get(ray.put(piece)) for piece in ready.split(pieces)]
    return np.concatenate([getattr(b, field) for piece in shipped for b in piece.batches()])


def test_references_to_tables_and_to_arrays():
    table = frame()
    data = Data([ray.put(table[:70]), ray.put(pa.table(table[70:]))], "y")
    assert needs_ray(data)
    assert not needs_ray(Data(table, "y"))
    expected = gather(prepared(Data(table, "y")), "features")
    assert_array_equal(gather(prepared(data), "features"), expected)
    ready = prepared(Data([ray.put(expected[:9]), ray.put(expected[9:])], np.arange(200)))
    assert_array_equal(gather(ready, "features"), expected)
    assert_array_equal(gather(ready, "label"), range(200))


def test_a_dataset_that_differs_on_each_run_is_pinned_once():
    import ray.data

    def noisy(batch):
        return {"v": np.random.default_rng().random((len(batch["id"]), 2)), "y": batch["id"]}

    dataset = ray.data.range(100, override_num_blocks=4).map_batches(noisy)
    ready = prepared(Data(dataset.randomize_block_order(), "y"))
    assert sorted(gather(ready, "label")) == list(range(100))
    assert gather(ready, "features").shape == (100, 2)
    assert_array_equal(gather(ready, "features", 2), gather(ready, "features", 5))


def test_rows_that_are_lost_or_rebuilt_differently_are_reported():
    @ray.remote(num_cpus=0)
    class Owner:
        def promise(self):
            return [ray.get_runtime_context().current_actor.never.remote()]

        def never(self):
            threading.Event().wait()

    [piece] = prepared(Data(ray.put(pa.table({"x": [0], "y": [0]})), "y")).split(1)

    def read_from(reference):
        [part] = piece.parts
        part = replace(part, block=replace(part.block, reference=reference))
        return list(replace(piece, parts=[part]).batches())

    with pytest.raises(DataError, match="rebuilt them differently"):
        read_from(ray.put(pa.table({"x": [1], "y": [0]})))
    owner = Owner.remote()
    [orphan] = ray.get(owner.promise.remote())
    ray.kill(owner)
    with pytest.raises(DataError, match="pinned rows of block 0 of the data were lost from"):
        read_from(orphan)
