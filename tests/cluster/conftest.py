import pytest
import ray

from tests.cluster import runs


@pytest.fixture(scope="session")
def undisturbed():
    """The job's result with no fault. Being of the widest scope, it is made before any cluster."""
    result = runs.train(workers=runs.workers(1))
    assert not result.recoveries
    assert 120 < result.booster.num_boosted_rounds() < runs.ROUNDS
    ray.shutdown()
    return result
