"""The soak test, and the chaos plans that it is made of."""

import json
import os
import signal
import subprocess
import sys

import pytest
import ray
from pyarrow import fs

from regrow import ConfigError, Data, RegrowError, plan
from regrow.chaos import AtRandom, Freeze, Kill
from regrow.cli import main
from regrow.cli.flags import parse_fault
from regrow.soak import job, outages, strays, supervisor, tables
from regrow.soak.callbacks import Sleep
from regrow.soak.counts import FaultCounts
from regrow.soak.job import Outcome
from regrow.soak.supervisor import Attempt, Supervisor, growth, leftovers, own_usage
from tests.support import binary, train


@pytest.mark.slow
def test_a_short_soak(tmp_path):
    done = subprocess.run(
        [
            sys.executable,
            *["-m", "regrow.cli", "soak", "--seconds", "1", "--children", "2", "--seed", "48"],
        ],
        env=os.environ | {"TEST_OUTPUT_JSON": str(tmp_path / "soak.json")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    counts = json.loads((tmp_path / "soak.json").read_text())
    assert (counts["iteration"], counts["models"], counts["error"]) == (1, 2, None)
    assert counts["faults"] == sum(counts["faults_by_kind"].values()) >= 6
    assert counts["faults_by_kind"]["parent"] >= 1, "this seed kills one within 4 s"
    assert 0 < counts["iteration_time"] <= counts["elapsed_time"]
    assert counts["absolute_time"] <= counts["last_update"]
    assert done.stdout.startswith("Iteration 1,")
    assert "Leaks were not looked for" in done.stderr


def soak_on_the_shared_ray(tmp_path, monkeypatch, iterate):
    monkeypatch.setattr(Supervisor, "iterate", iterate)
    monkeypatch.setattr(supervisor, "_answer", lambda call: None)  # Waits for no model.
    places = ["--run-dir", str(tmp_path / "runs"), "--output", str(tmp_path / "soak.json")]
    return main(["soak", "--parents", "1", "--children", "2", "--seed", "7", *places])


def test_a_hang_fails_the_soak_with_its_seed(ray_cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(supervisor, "HANG_SECONDS", 0)
    assert soak_on_the_shared_ray(tmp_path, monkeypatch, Supervisor.iterate) == 1
    assert "The soak failed with --seed 7. A run did not end" in capsys.readouterr().err
    assert "did not end" in json.loads((tmp_path / "soak.json").read_text())["error"]


def test_an_error_of_any_kind_is_written_to_the_output(tmp_path, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    monkeypatch.setattr("regrow.soak.supervisor.supervise", fail)
    output = tmp_path / "soak.json"
    with pytest.raises(ZeroDivisionError):
        main(["soak", "--run-dir", str(tmp_path), "--output", str(output)])
    assert "ZeroDivisionError" in json.loads(output.read_text())["error"]


def test_ctrl_c_ends_the_soak_without_failing_it(ray_cluster, tmp_path, monkeypatch, capsys):
    def interrupted(self):
        signal.raise_signal(signal.SIGINT)

    assert soak_on_the_shared_ray(tmp_path, monkeypatch, interrupted) == 0
    assert "No run had finished." in capsys.readouterr().err


def test_a_wrong_model_fails_the_soak_and_keeps_the_journal(ray_cluster):
    judge = Supervisor.__new__(Supervisor)
    judge._expected, judge._counts = {"job": Outcome("right")}, FaultCounts(0)
    with pytest.raises(RegrowError, match=r"another model.*kept in runs/3"):
        judge._check_run(Attempt(None, "job", "runs/3", 0), ray.put(Outcome("wrong")))


def test_no_leak_is_claimed_before_a_comparison():
    counts = FaultCounts(0)
    counts.models = 2
    assert counts.verdict().startswith("No wrong model or hang in 2 runs. Leaks were not")
    counts.leak_checks = 1
    assert counts.verdict() == "No wrong model, hang or leak in 2 runs."


def test_a_death_or_a_notice_counts_once_the_run_has_noticed_it():
    struck = enumerate(["kill", "exit", "drain", "drain", "slow", "slow"])
    journal = [{"kind": "chaos", "action": a, "worker": w, "phase": "round"} for w, a in struck]
    journal += [
        {"kind": "worker_lost", "worker": 0, "cause": "died", "ranks": []},
        {"kind": "worker_draining", "worker": 2, "reason": ""},
        {"kind": "worker_lost", "worker": 2, "cause": "died", "ranks": []},
        {"kind": "worker_lost", "worker": 5, "cause": "died", "ranks": []},
        *({"kind": "round", "round": round_, "metrics": {}} for round_ in range(2)),
    ]
    (counts := FaultCounts(0)).count_fit({"time": 0, **event} for event in journal)
    assert counts.kinds == {"kill": 1, "drain": 1, "slow": 1}


def test_an_outage_of_the_store_is_waited_out_and_counted_once(tmp_path, monkeypatch):
    tables.write_data(folder := str(tmp_path / "data"), seed=0)
    record = str(tmp_path / "outages")
    flaky = fs.PyFileSystem(outages.FlakyStore(fs.LocalFileSystem(), record))
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 10**9)
    monkeypatch.setattr(outages, "OUTAGE_SHARE", 1)

    def mend(seconds):
        pauses.append(seconds)
        outages.OUTAGE_SHARE = int(len(pauses) < 3)

    pauses = []
    monkeypatch.setattr("regrow.storage.retries.pause", mend)
    assert plan({}, Data(folder, "label", ignore="day", filesystem=flaky)).rows
    assert len(pauses) >= 3
    assert outages.count_outages(record) == 1


def test_stray_connections_reach_a_runs_workers(ray_cluster, monkeypatch):
    monkeypatch.setattr(strays, "_CHANCE", 1)
    with strays.Strays(seed=0) as striking:
        train({}, binary(), 20, workers=2, callbacks=[Sleep()], on_event=striking)
    assert striking.count >= 2


def test_folders_within_a_url_keep_its_query_at_the_end():
    url, soak = "s3://runs/soak?region=x", job.SoakJob("fixed", seed=0, children=2, folder="")
    assert soak.run_dirs(url) == ["s3://runs/soak/fit-0?region=x"]
    assert job.outage_record(url) == "s3://runs/soak/outages?region=x"


def test_growth_in_descriptors_is_seen():
    first = own_usage()
    descriptors = [os.dup(1) for _ in range(40)]
    grown = growth(first, own_usage())
    for descriptor in descriptors:
        os.close(descriptor)
    assert [line.split()[0] for line in grown] == ["descriptors"]


def test_a_placement_group_that_was_left_is_seen(ray_cluster):
    from ray.util import placement_group, remove_placement_group

    group = placement_group([{"CPU": 0.01}])
    try:
        assert "1 placement groups" in leftovers()
    finally:
        remove_placement_group(group)
    assert "1 placement groups" not in leftovers()


def test_faults_are_read_from_the_command_line():
    assert parse_fault("kill:2@14") == Kill(2, round=14)
    assert parse_fault("freeze:0@loading") == Freeze(0, phase="loading")
    assert parse_fault("exit@2.5s") == AtRandom(2.5, actions=["exit"])
    with pytest.raises(ConfigError, match="such as kill:2@14"):
        parse_fault("kill")
    with pytest.raises(ConfigError, match="starting, loading, forming, recovering"):
        parse_fault("kill:0@lunch")
