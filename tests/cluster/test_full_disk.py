"""External memory on a real disk that is too small."""

import subprocess

import pytest

import regrow
from tests import support
from tests.cluster.machines import require


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "none", tmp_path]
    require(subprocess.run(mount, capture_output=True).returncode == 0, "needs the right to mount")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_one_error_that_names_it_and_the_need(small_disk, ray_cluster):
    events = support.Events()
    options = {"workers": 1, "external_memory": small_disk, "on_event": events}
    with pytest.raises(regrow.ClusterError, match=rf"{small_disk} on .* needs about \d+ MiB"):
        support.train({}, support.binary(200_000), 2, **options)
    assert not events.of("worker_lost")
    assert not list(small_disk.iterdir())
