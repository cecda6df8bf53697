"""A worker gets an object even if Ray has forgotten there that the object exists."""

import pyarrow as pa
import pytest
import ray

from regrow.cluster.objects import Shared
from regrow.data.sources.base import ColumnRequest
from regrow.data.sources.objects import _Object

TABLE = pa.table({"a": [1, 2, 3]})


def as_shared(reference):
    shared = Shared(None)
    shared._ref = reference
    return shared.get()


def as_rows(reference):
    return _Object("a block", reference, ColumnRequest())._fetch()


@ray.remote(num_cpus=0)
def wrap(references):
    return references


@ray.remote(num_cpus=0)
def as_after_the_race(binary, wrapped, get):
    """Ray counts the reference inside `wrapped`, but takes no note of its object."""
    reference = ray.ObjectRef(binary)
    with pytest.raises(ray.exceptions.GetTimeoutError):
        ray.get(reference, timeout=0.5)
    return get(reference)


@pytest.mark.parametrize("get", [as_shared, as_rows])
def test_a_forgotten_object_is_asked_for_again(ray_cluster, get):
    reference = ray.put(TABLE)
    wrapped, _ = ray.wait([wrap.remote([reference])])
    assert ray.get(as_after_the_race.remote(reference.binary(), wrapped, get), timeout=60) == TABLE
