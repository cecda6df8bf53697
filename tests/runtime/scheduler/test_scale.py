import pytest

from benchmarks import scale


@pytest.mark.parametrize("kind", scale.POLICIES)
def test_work_grows_no_faster_than_the_number_of_ranks(kind):
    lines = {ranks: scale.measure(kind, ranks, scale.LineCounter()) for ranks in (16, 64)}

    assert scale.growth(lines) <= scale.TOLERANCE
