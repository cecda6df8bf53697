"""XGBoost's collective calls, as a gang function makes them."""

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from xgboost import collective

from regrow import Network, Workers, context, gang

RANKS = 3
REDUCERS = {"SUM": np.sum, "MAX": np.max, "MIN": np.min}
OPERATIONS = st.lists(
    st.tuples(
        st.sampled_from([*REDUCERS, *range(RANKS)]),  # A number is the root of a broadcast.
        st.integers(1, 20) | st.integers(1, 200_000),
    ),
    min_size=1,
    max_size=6,
)


@pytest.fixture(scope="class")
def workers():
    with gang.Gang(Workers(2, ranks=RANKS)) as held:
        yield held


def values(rank, size):
    return np.random.default_rng([rank, size]).integers(-1000, 1000, size).astype(np.float32)


def perform(operations):
    """Whether each operation gave what this rank works out by itself."""
    rank, verdicts = context().rank, []
    for kind, size in operations:
        if kind in REDUCERS:
            found = collective.allreduce(values(rank, size), collective.Op[kind])
            expected = REDUCERS[kind]([values(other, size) for other in range(RANKS)], axis=0)
        else:
            found = collective.broadcast({"from": values(rank, size)}, kind)["from"]
            expected = values(kind, size)
        verdicts.append(np.array_equal(found, expected))
    return verdicts


class TestOnOneGang:
    def test_xgboosts_estimators_can_be_made(self, workers):
        depths = workers.run(lambda: xgboost.XGBRegressor(max_depth=2).get_params()["max_depth"])
        assert depths == [2] * RANKS

    def test_broadcast_from_any_root(self, workers):
        assert workers.run(perform, [(root, 5) for root in range(RANKS)]) == [[True] * 3] * RANKS

    @pytest.mark.slow
    def test_allreduce_of_32_million_elements(self, workers):
        def reduce_all():
            ramp = np.arange(32 << 20, dtype=np.int32)
            own, ops = ramp + context().rank, collective.Op
            expected = {ops.SUM: (3, 3), ops.MAX: (1, 2), ops.MIN: (1, 0)}
            return [
                np.array_equal(collective.allreduce(own.copy(), op), ramp * times + plus)
                for op, (times, plus) in expected.items()
            ]

        assert workers.run(reduce_all) == [[True] * 3] * RANKS

    @given(operations=OPERATIONS)
    @settings(max_examples=8, deadline=None, database=None)
    def test_sequences_on_one_communicator(self, workers, operations):
        assert workers.run(perform, operations) == [[True] * len(operations)] * RANKS

    @given(operations=OPERATIONS)
    @settings(max_examples=4, deadline=None, database=None)
    def test_sequences_with_a_new_communicator_for_each_operation(self, workers, operations):
        for operation in operations:
            assert workers.run(perform, [operation]) == [[True]] * RANKS


def test_ipv6(quick_gangs):
    network = Network(tracker_host="::1")
    results = gang.run(perform, [("SUM", 9)], workers=Workers(1, ranks=RANKS), network=network)
    assert results == [[True]] * RANKS
