"""Servers that take turns on one GPU, with a stand-in for the `vllm` command."""

import dataclasses
import json
import os
import signal
import subprocess
from itertools import groupby

import pytest
from in_process import swept
from support import ATTNSWEEP, WORKLOAD, has_ended, make_importable, wait_for

from attnsweep.compare.winners import answers
from attnsweep.machine.gpu import Cards
from attnsweep.report.csvfiles import summary_records
from attnsweep.report.findings.choice import choice
from attnsweep.report.wording import figure
from attnsweep.results.comparability import setting_differences, were_interleaved
from attnsweep.store.folder import open_run
from attnsweep.sweep import grouping, scheduler
from attnsweep.sweep.live import LiveLaunch

BACKENDS = {"attention": ["flash_attn", "flashinfer"], "kv_cache": "fp8"}
GIB = 1 << 30
FOUR_GIB_CACHES = {"max-num-seqs": 8, "kv-cache-memory-bytes": 4 * GIB}


@pytest.fixture
def runner(vllm_runner, monkeypatch, tmp_path):
    """vLLM 0.36, on a GPU of 25 GiB. The small shape's weights take 2.3, and a server 2.5 more."""
    monkeypatch.setattr(Cards, "free_bytes", lambda _: 25 * GIB)
    monkeypatch.setattr(grouping, "usable_cores", lambda: 16)
    monkeypatch.setattr(grouping, "free_host_bytes", lambda: 128 * GIB)
    monkeypatch.setattr(scheduler, "FURTHER_SHARE", 0)
    monkeypatch.setenv("FAKE_EVENTS", str(tmp_path / "events"))
    (installed := tmp_path / "vllm-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: vllm\nVersion: 0.36.0\n")
    return lambda **keys: vllm_runner(
        **{"matrix": BACKENDS, "fork": False, "args": {"max-num-seqs": 8}} | keys
    )


def events(tmp_path, *kinds):
    every = map(json.loads, (tmp_path / "events").read_text().splitlines())
    return [each for each in every if each[0] in kinds]


def launches(folder):
    return [stored.launch for stored in open_run(folder).launches]


def is_alive(pid):
    return not has_ended(pid)


def test_servers_start_together_on_one_copy_of_the_weights_and_never_overfill_the_gpu(runner, tmp_path):
    points = {"w": WORKLOAD | {"concurrency": [1, 2]}}
    results = swept(runner(launches=3, args=FOUR_GIB_CACHES, workloads=points), out := tmp_path / "out")
    made = launches(out)
    assert [(each.neighbours, each.shared_weights) for each in made] == [(5, True)] * 6
    assert len(events(tmp_path, "weights")) == 1
    held = {}
    for _, pid, size in events(tmp_path, "cache"):
        held[pid] = size
        assert sum(held.values()) <= 4 * GIB  # six servers and the weights leave room for one cache
    # Nothing is timed while a server starts, and one server at a time has requests.
    assert [kind for kind, _ in groupby(each[0] for each in events(tmp_path, "start", "request"))] == [
        "start",
        "request",
    ]
    turns = [pid for pid, _ in groupby(each[1] for each in events(tmp_path, "request"))]
    assert (len(turns), len(set(turns))) == (12, 6)
    windows = sorted((w.started, each.block, w.point, each.cell) for each in made for w in each.windows)
    assert [each[1:3] for each in windows] == [
        (b, p) for b in range(3) for p in ("w/c1", "w/c2") for _ in "ab"
    ]
    assert windows[0][3] == windows[5][3] != windows[4][3]  # the second block reverses the first
    assert [(row.status, row.launches) for row in results.rows] == [("ok", 3)] * 4
    assert were_interleaved(*results.at("w/c1"))
    assert {each.effective["load_format"].value for each in made} == {"dummy"}
    assert not any("--worker-cls" in each.command for each in made)
    assert not any(is_alive(each[1]) for each in events(tmp_path, "start", "weights"))


def test_a_new_cells_twins_wait_until_it_has_compiled_and_a_known_cells_do_not(runner, tmp_path, monkeypatch):
    path, begin, alive, ready_before = runner(launches=2), LiveLaunch.begin, [], []

    def watched(launch, *arguments):
        ready_before.append(any(each.ready and each.name == launch.name for each in alive))
        alive.append(launch)
        begin(launch, *arguments)

    monkeypatch.setattr(LiveLaunch, "begin", watched)
    for name, waited in (("cold", [False, False, True, True]), ("warm", [False] * 4)):
        del alive[:], ready_before[:]
        swept(path, tmp_path / name)
        assert ready_before == waited


def test_the_winner_is_measured_again_alone_and_that_is_the_figure_to_act_on(runner, tmp_path):
    quicker = {"FAKE_BESIDE_OTHERS": "--ttft-ms 10"}
    path = runner(launches=2, env=quicker, args={"max-num-seqs": 8, "ttft-ms": 200})
    results = swept(path, out := tmp_path / "out", to_the_end=True)
    (lone,) = [each for each in launches(out) if each.alone]
    leader = answers(results)[0].leader
    assert (lone.cell, lone.neighbours, lone.block) == (leader.cell.name, 0, None)
    shared, alone = leader.mean("output_throughput"), leader.deployed.mean("output_throughput")
    assert alone < shared / 2
    priced = dataclasses.replace(results, gpu_price=3600)
    (lines,) = [each for each in summary_records(priced) if each["alone_output_throughput"]]
    assert (lines["output_throughput"], lines["alone_output_throughput"]) == pytest.approx(
        (shared, alone), rel=0.01
    )
    costs = lines["cost_per_million_tokens"], lines["alone_cost_per_million_tokens"]
    assert costs == pytest.approx((1e6 / shared, 1e6 / alone), rel=0.01)
    said = str(choice(priced, answers(priced)[0]))
    assert f"{figure(alone)} tokens/s" in said
    assert figure(costs[1]) in said
    assert [(row.launches, len(row.alone)) for row in results.rows if row is not leader] == [(2, 0)]
    swept(path, out, to_the_end=True)
    assert len(launches(out)) == 5


def test_a_baseline_that_had_the_gpu_to_itself_is_not_compared_with_a_candidate_that_shared_it(
    runner, tmp_path
):
    shared, alone = (
        swept(runner(side_by_side=on), tmp_path / str(on), to_the_end=True) for on in (True, False)
    )
    assert [each.name for each in setting_differences(alone.rows[0], shared.rows[0])] == ["side_by_side"]
    assert [(each.neighbours, each.alone) for each in launches(tmp_path / "False")] == [(0, False)] * 2
    assert "kv_capacity_tokens" in alone.rows[0].cell.effective.keys() - shared.rows[0].cell.effective.keys()


@pytest.mark.parametrize("fault", ["crash", "die"])
def test_a_cell_that_works_only_alone_takes_its_rivals_with_it(runner, tmp_path, fault):
    results = swept(runner(env={"FAKE_FAULT_BESIDE_OTHERS": fault}), out := tmp_path / "out")
    assert [(row.status, row.launches, row.cell.side_by_side) for row in results.rows] == [
        ("ok", 1, False)
    ] * 2
    assert not any(each.failure for each in launches(out))
    assert len(list((out / "set-aside").iterdir())) == 1


def test_one_mishap_beside_others_is_not_recorded_and_the_launch_is_made_again_in_company(runner, tmp_path):
    fault = {"FAKE_FAULT_BESIDE_OTHERS": f"die once in {tmp_path / 'died'}"}
    results = swept(runner(env=fault), out := tmp_path / "out")
    assert (tmp_path / "died").exists()
    assert [(each.status, each.shared_gpu) for each in launches(out)] == [("ok", True)] * 2
    assert [row.launches for row in results.rows] == [1, 1]


def test_a_failure_is_recorded_from_a_lone_launch_and_an_unsupported_cell_is_not_tried_again(
    runner, tmp_path
):
    matrix = {"attention": "flash_attn", "kv_cache": ["fp8", "fp8_e5m2"]}
    results = swept(runner(matrix=matrix, launches=2), out := tmp_path / "out")
    assert [row.status for row in results.rows] == ["ok", "unsupported"]
    assert [each.neighbours for each in launches(out) if each.failure] == [0]


def test_a_forked_holder_of_the_weights_is_told_to_load_them_itself(runner, tmp_path):
    make_importable(tmp_path)
    swept(runner(launches=3, args=FOUR_GIB_CACHES, fork=True), tmp_path / "out")
    assert [each[2] for each in events(tmp_path, "weights")] == [True]


def test_weights_that_cannot_be_shared_are_loaded_by_each_server(runner, tmp_path):
    results = swept(runner(launches=3, env={"FAKE_PRELOAD": "crash"}), out := tmp_path / "out")
    assert {(each.status, each.shared_gpu, each.shared_weights) for each in launches(out)} == {
        ("ok", True, False)
    }
    assert [row.launches for row in results.rows] == [3, 3]


def test_a_cache_that_turns_out_too_small_is_not_measured_with(runner, tmp_path):
    load = WORKLOAD | {"input_len": 74_000, "requests": 2, "warmups": 0}  # two outgrow the log's 147,456
    swept(runner(workloads={"w": load}), out := tmp_path / "out")
    assert [(each.status, each.shared_gpu) for each in launches(out)] == [("ok", False)] * 2


def test_an_older_release_shares_the_gpu_without_giving_its_cache_back(runner, tmp_path):
    (tmp_path / "vllm-0.dist-info" / "METADATA").write_text("Name: vllm\nVersion: 0.35.0\n")
    swept(runner(launches=2), out := tmp_path / "out")
    assert {(each.status, each.shared_gpu) for each in launches(out)} == {("ok", True)}
    assert not events(tmp_path, "cache", "weights")


KILLED = """
import sys
from attnsweep.cli.app import app
from attnsweep.machine.gpu import Cards
from attnsweep.sweep import grouping
Cards.free_bytes, grouping.free_host_bytes = lambda _: 25 << 30, lambda: 128 << 30
app(sys.argv[1:])
"""


def test_a_kill_leaves_no_process_and_loses_only_the_window_in_flight(runner, tmp_path):
    points = {"w": WORKLOAD | {"concurrency": [1, 2]}}
    path = runner(launches=3, workloads=points, args={"max-num-seqs": 8, "ttft-ms": 150}, profile=True)
    out = tmp_path / "out"
    with subprocess.Popen(
        [ATTNSWEEP[0], "-c", KILLED, "run", path, "--out", out], stderr=subprocess.DEVNULL
    ) as run:
        wait_for(lambda: list(out.glob("launches/block0-*/launch.json")), timeout_s=120)
        os.kill(run.pid, signal.SIGKILL)
    assert events(tmp_path, "weights")
    wait_for(lambda: not any(is_alive(each[1]) for each in events(tmp_path, "start", "weights")))
    kept = {(each.cell, window.started) for each in launches(out) for window in each.windows}
    assert any(each.unfinished for each in launches(out))
    results, made = swept(path, out), launches(out)
    assert kept < {(each.cell, window.started) for each in made for window in each.windows}
    assert any(each.part for each in made)
    assert [(row.status, len(row.observations), bool(row.profile)) for row in results.rows] == [
        ("ok", 3, True)
    ] * 4
    assert results.unfinished is None
