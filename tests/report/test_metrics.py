import subprocess
import sys

import pytest

# A process of its own, so that no other test's Ray is in the way.
SCRIPT = """
import os, secrets, socket, time, urllib.error, urllib.request

token = secrets.token_hex()
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token)

import ray
from regrow.journal import StandbyReady
from regrow.report import Metrics
from tests.report.story import eventful

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
ray.init(
    num_cpus=0,
    include_dashboard=False,
    _metrics_export_port=port,
    _system_config={"metrics_report_interval_ms": 200},
)
metrics, page = Metrics("s3://key:secret@bucket/late"), ""
for event in eventful().events:
    metrics(event)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
opener.addheaders = [("Authorization", f"Bearer {token}")]
while page.count("\\nray_regrow_") < 5:
    time.sleep(0.1)
    metrics(StandbyReady())
    try:
        page = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    except urllib.error.URLError as error:
        if not isinstance(error.reason, ConnectionRefusedError):
            raise
print(page)
"""


@pytest.mark.slow
def test_the_gauges_reach_rays_prometheus_endpoint():
    pytest.importorskip("prometheus_client", reason="The endpoint needs ray[default].")
    command = [sys.executable, "-c", SCRIPT]
    page = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout
    lines = [line for line in page.splitlines() if line.startswith("ray_regrow_")]
    assert all('run="s3://bucket/late"' in line for line in lines)
    assert {line.partition("{")[0]: float(line.split()[-1]) for line in lines} == {
        "ray_regrow_round": 30,
        "ray_regrow_workers": 2,
        "ray_regrow_workers_wanted": 2,
        "ray_regrow_recoveries": 2,
        "ray_regrow_seconds_stalled": 10,
    }
