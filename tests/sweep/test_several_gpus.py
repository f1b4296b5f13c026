"""`--gpus`: how launches are dealt out, and real workers on stand-in devices."""

import contextlib
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
from chosen import RATE, row, table
from support import ATTNSWEEP, ROOT, attnsweep, has_ended, living, summary, wait_for, write_runner

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import compare
from attnsweep.config.runner import load_runner
from attnsweep.machine.host import cores_for
from attnsweep.measuring.inputs import prepare
from attnsweep.results.sources import open_results
from attnsweep.store.folder import open_run
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.forecast import supposed_forecast
from attnsweep.sweep.job import Job
from attnsweep.sweep.order import launch_order, with_profiles
from attnsweep.sweep.outline import sweep_s
from attnsweep.sweep.shares import deal


@pytest.fixture(scope="module")
def sixteen():
    runner = load_runner("fp8-backends")
    suite = runner.suite
    launches = with_profiles(launch_order(suite, suite.cells, [], [], 3), {cell.name for cell in suite.cells})
    forecast = supposed_forecast(suite, prepare(runner, suite.cells), suite.cells)
    return Job(runner, suite.cells, Path(), Budget(None)), forecast, launches


def seats_of(shares):
    return {(each.block, each.cell.name): seat for seat, share in enumerate(shares) for each in share}


@pytest.mark.parametrize("width", [2, 3, 4, 8])
def test_backends_share_a_gpu_and_a_cell_meets_another_in_each_block(sixteen, width):
    job, forecast, launches = sixteen
    shares = deal(launches, job.cuttable, width, forecast.total_s)
    seats = seats_of(shares)
    assert len(seats) == sum(map(len, shares)) == 48
    for (block, name), seat in seats.items():
        assert seats[block, name.replace("flash_attn", "flashinfer")] == seat
    met = grouped((name, seat) for (_, name), seat in seats.items())
    assert {len(set(each)) for each in met.values()} == {min(3, width)}
    if width == 3:
        assert [{each.block for each in share} for share in shares] == [{0}, {1}, {2}]


def test_eight_gpus_finish_the_sixteen_cells_five_times_sooner_than_one(sixteen, monkeypatch, tmp_path):
    """On a node that has run vLLM before. Its kernels are compiled once, and no GPU makes that quicker."""
    job, _, launches = sixteen
    inputs, times = prepare(job.runner, job.cells), {}
    for caches, folder in {"compiled": tmp_path, "empty": tmp_path / "none"}.items():
        monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
        forecast = supposed_forecast(job.suite, inputs, job.cells)
        times[caches] = sweep_s(job, forecast, launches, 1) / sweep_s(job, forecast, launches, 8)
    print(times)
    assert 5 <= times["compiled"] < 8


def test_a_launch_joins_the_rival_that_was_made_before_a_stop(sixteen):
    job, forecast, launches = sixteen
    made = [each for each in launches if each.cell.labels["attention"] == "flash_attn" and each.block == 0]
    begun = [(0, each.cell, at) for at, each in enumerate(made)]
    seats = seats_of(deal([e for e in launches if e not in made], job.cuttable, 8, forecast.total_s, begun))
    assert [seats[0, each.cell.name.replace("flash_attn", "flashinfer")] for each in made] == list(range(8))


def test_intervals_across_unlike_gpus_still_hold_the_truth(sixteen):
    """The GPUs differ by 2% and launches by 0.3%. No cell is truly faster."""
    job, forecast, launches = sixteen
    seats, rng, held = (
        seats_of(deal(launches, job.cuttable, 8, forecast.total_s)),
        np.random.default_rng(0),
        [],
    )
    for _ in range(int(os.environ.get("ATTNSWEEP_SEEDS", "20"))):
        pace, rows = rng.normal(100, 2, 8), []
        for cell in job.cells:
            made = row(
                cell.labels, [pace[seats[block, cell.name]] * rng.normal(1, 0.003) for block in range(3)]
            )
            for each in made.observations:
                object.__setattr__(each, "machine", str(seats[each.block, cell.name]))
            rows.append(made)
        for pair in compare(table(*rows), [RATE]).pairs:
            is_apart = any(each.code == "on_other_gpus" for each in pair.footnotes)
            held.append((is_apart, pair.ratios[RATE].low <= 1 <= pair.ratios[RATE].high))
    coverage = {apart: np.mean(each) for apart, each in grouped(held).items()}
    print(coverage)
    assert min(coverage[True], coverage[False]) >= 0.92


def test_each_worker_has_cores_of_its_own_if_there_are_enough(monkeypatch):
    monkeypatch.setattr("attnsweep.machine.host.own_cores", lambda: set(range(1000, 1008)))
    assert sorted(core for share in range(4) for core in cores_for(share, 4)) == list(range(1000, 1008))
    assert len(cores_for(11, 12)) == 8


@pytest.fixture
def five_gpus(tmp_path, monkeypatch):
    (folder := tmp_path / "modules").mkdir()
    shutil.copy(ROOT / "tests" / "stand_in_gpus.py", folder / "pynvml.py")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")]))
    monkeypatch.setenv("STAND_IN_GPUS", "5")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,2,3")


def test_a_sweep_on_two_gpus_is_killed_leaves_nothing_and_resumes(five_gpus, tmp_path):
    out, pids = tmp_path / "out", tmp_path / "pids"
    script = f"--gap-ms {{gap}} --ttft-ms {{wait}} --output right --pids {pids}"
    runner = write_runner(tmp_path, script, matrix={"gap": [2, 3], "wait": [10, 20]}, launches=1, checks=True)
    arguments = ["run", runner, "--out", out, "--gpus", "0,2"]
    with subprocess.Popen([*ATTNSWEEP, *arguments], stderr=subprocess.DEVNULL) as driver:
        try:
            wait_for(lambda: list(out.glob("launches/block*/launch.json")), timeout_s=120)
            family = psutil.Process(driver.pid).children(recursive=True)
            given = set()
            for pid in living(pids):
                with contextlib.suppress(psutil.NoSuchProcess, KeyError):  # it has ended since
                    given.add(psutil.Process(pid).environ()["CUDA_VISIBLE_DEVICES"])
        finally:
            driver.kill()
    assert {"4", "3"} >= given != set()
    wait_for(lambda: all(has_ended(each.pid) for each in family))

    attnsweep(*arguments, fresh=True)
    assert [(each["status"], each["launches"]) for each in summary(out)] == [("ok", "1")] * 4
    assert Counter(each["output_check"] for each in summary(out)) == {"reference": 1, "passed": 3}
    made = [each.launch for each in open_run(out).launches if each.launch.windows]
    assert len({(each.cell.rpartition("/")[2], each.machine.id) for each in made}) == 2
    assert len({each.machine.id for each in made}) == 2
    apart = [
        pair
        for pair in compare(open_results(out)).pairs
        if "on_other_gpus" in {n.code for n in pair.footnotes}
    ]
    assert [pair.contrast.axis for pair in apart] == ["wait", "wait"]
    assert living(pids) == []


@pytest.mark.parametrize(
    ("gpus", "keys", "cause"),
    [("0,3", {}, "numbers from 0 to 2"), ("all", {"env": {"CUDA_VISIBLE_DEVICES": 1}}, "both choose GPUs")],
)
def test_gpus_that_cant_be_used_are_refused(five_gpus, tmp_path, gpus, keys, cause):
    runner = write_runner(tmp_path, **keys)
    assert cause in attnsweep("run", runner, "--out", tmp_path / "out", "--gpus", gpus, code=2, fresh=True)
    assert not (tmp_path / "out").exists()
