"""What is said of the workers that a run asks for. No Ray is started."""

import pytest

from regrow import ConfigError, Workers
from regrow.cluster import connection, nodes, resources


def test_memory_that_cannot_hold_a_process_is_refused():
    with pytest.raises(ConfigError, match="in bytes, and 20,971,520 is less than the 200 MiB"):
        Workers(1, memory=20 * 2**20)


@pytest.mark.parametrize(
    ("memory", "words"), [(2**40, "1 TiB"), (1000 * 2**30, "1,000 GiB"), (2**29, "512 MiB")]
)
def test_memory_is_shown_in_plain_figures(memory, words):
    assert str(resources._as_asked(Workers(1, memory=memory))) == f"1 CPU and {words} of memory"


def test_far_more_threads_than_a_laptop_has_draw_a_warning(monkeypatch):
    monkeypatch.setattr(connection, "cores", lambda: 8)
    monkeypatch.setattr(nodes, "totals", lambda: {"here": {"CPU": 512}})

    def warning(workers):
        return resources._on_own_ray(resources._as_asked(workers)).warning

    assert "64 workers of 8 threads will share this machine's 8 cores" in warning(
        Workers(64, cpus=8)
    )
    assert warning(Workers(4, cpus=4)) is None
