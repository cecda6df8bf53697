"""What regrow assumes of XGBoost's communicator and tracker."""

import numpy as np
import pytest
import xgboost
from xgboost import collective

from regrow.xgb import communicator
from regrow.xgb.matrix import gather_labels

pytestmark = pytest.mark.core


def test_ranks_follow_their_task_ids_and_join_in_silence(ranks, capfd):
    assert ranks.join().each(lambda _: collective.get_rank()) == [0, 1, 2, 3], (
        "the communicator is no longer per thread, or the tracker no longer sorts by task id"
    )
    assert capfd.readouterr() == ("", ""), "XGBoost logs its join in other words, or elsewhere"


def test_another_thread_is_outside_the_communicator(ranks):
    sizes = ranks.join().each(lambda _: communicator.run_locally(collective.get_world_size))
    assert sizes == [1] * 4, "a new thread now inherits the communicator"


def test_votes_and_gathers_reach_every_rank(ranks):
    def work(rank):
        parts = communicator.gather_trusted(b"x" * rank)
        return communicator.vote(rank == 2, False), [len(part) for part in parts]

    assert ranks.join().each(work) == [([True, False], [0, 1, 2, 3])] * 4, (
        "allreduce no longer sums and ORs unsigned 64-bit numbers"
    )


def test_rank_0_gets_all_labels_weights_and_groups(ranks):
    own = [
        xgboost.DMatrix(np.ones((3, 1)), [rank] * 3, group=[1, 2], weight=[1, rank + 1])
        for rank in range(4)
    ]
    whole, *others = ranks.join().each(lambda rank: gather_labels(own[rank], 1))
    assert others == [None] * 3
    found = whole.get_label(), whole.get_weight(), whole.get_group()
    assert [each.tolist() for each in found] == [
        [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3],
        [1, 1, 1, 2, 1, 3, 1, 4],
        [1, 2] * 4,
    ], "get_float_info or get_uint_info has other fields"


def test_an_error_in_the_data_is_no_link_failure(ranks):
    def work(_):
        with pytest.raises(xgboost.core.XGBoostError) as raised:
            xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix([[1.0]], [7]), 1)
        return communicator.link_failure(raised.value)

    assert ranks.join().each(work) == [None] * 4, (
        "XGBoost now reports bad labels through its network code"
    )
