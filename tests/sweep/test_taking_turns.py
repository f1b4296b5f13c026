"""Any server that holds only the host's memory takes turns, and further windows go where needed."""

import json
from itertools import groupby

import pytest
from in_process import swept
from support import WORKLOAD, attnsweep, free_port, living, write_runner

from attnsweep import read_run
from attnsweep.store.folder import open_run
from attnsweep.sweep import scheduler
from attnsweep.sweep.forecast import Forecast
from attnsweep.sweep.further import MOST_WINDOWS
from attnsweep.sweep.ledger import Ledger

TWO = {"matrix": {"gap": [1, 2]}}
TWO_POINTS = {"w": WORKLOAD | {"concurrency": [1, 2]}}


def launches(folder):
    return [stored.launch for stored in open_run(folder).launches]


def test_commands_take_turns_point_by_point_and_need_no_lone_launch(tmp_path):
    flags = f"--gap-ms {{gap}} --prompts {tmp_path / 'prompts'} --pids {tmp_path / 'pids'}"
    results = swept(
        write_runner(tmp_path, flags, workloads=TWO_POINTS, **TWO), tmp_path / "out", to_the_end=True
    )
    asked = (json.loads(line)[0] for line in (tmp_path / "prompts").read_text().splitlines())
    first, second, *later = (pid for pid, _ in groupby(asked))
    assert later == [first, second]
    assert [(each.neighbours, each.shared_gpu) for each in launches(tmp_path / "out")] == [(1, False)] * 2
    assert not any(row.cell.side_by_side for row in results.rows)
    assert living(tmp_path / "pids") == []


@pytest.mark.parametrize("holds", ["a device", "a second port"])
def test_commands_that_hold_more_than_memory_go_one_after_another_and_do_not_fail(tmp_path, holds):
    flags = "--device /dev/full" if holds == "a device" else f"--second-port {free_port()}"
    results = swept(write_runner(tmp_path, f"--gap-ms {{gap}} {flags}", launches=2, **TWO), tmp_path / "out")
    assert [(row.status, row.launches) for row in results.rows] == [("ok", 2)] * 2
    assert sum(each.neighbours for each in launches(tmp_path / "out")) == (holds == "a second port")


def test_further_windows_go_to_the_wide_intervals_and_never_count_as_launches(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "FURTHER_SHARE", 100)
    monkeypatch.setattr(Ledger, "still_wide", lambda _: {("gap=1", "w/c2"), ("gap=2", "w/c2")})
    runner = write_runner(tmp_path, "--gap-ms {gap}", workloads=TWO_POINTS, matrix={"gap": [1, 2, 3]})
    results = swept(runner, out := tmp_path / "out")
    windows = {(row.cell.name, row.point): len(row.observations) for row in results.rows}
    assert {key for key, count in windows.items() if count > 1} == {("gap=1", "w/c2"), ("gap=2", "w/c2")}
    assert (max(windows.values()), {row.launches for row in results.rows}) == (MOST_WINDOWS, {1})
    order = sorted(
        (w.started, w.number, each.cell) for each in launches(out) for w in each.windows if w.number
    )
    assert [each[2] for each in order[2:4]] == [each[2] for each in order[1::-1]]
    requests = read_run(out).requests
    assert set(requests.groupby(["cell", "point", "window"]).size()) == {WORKLOAD["requests"]}
    assert len(requests) == sum(windows.values()) * WORKLOAD["requests"]


@pytest.mark.parametrize(("winners_s", "windows"), [(0, MOST_WINDOWS), (600, 1)])
def test_further_windows_leave_a_budget_room_for_the_lone_winners(tmp_path, monkeypatch, winners_s, windows):
    monkeypatch.setattr(scheduler, "FURTHER_SHARE", 100)
    monkeypatch.setattr(Ledger, "still_wide", lambda _: {("gap=1", "w/c2"), ("gap=2", "w/c2")})
    monkeypatch.setattr(Forecast, "winners_s", lambda _: winners_s)
    results = swept(write_runner(tmp_path, "--gap-ms {gap}", **TWO), tmp_path / "out", budget_s=600)
    assert [len(row.observations) for row in results.rows] == [windows] * 2


def test_the_time_of_every_command_that_made_a_run_is_added_up(tmp_path):
    runner, out, totals_s = write_runner(tmp_path), tmp_path / "out", []
    for count in (1, 2):
        attnsweep("run", runner, "--out", out, "--set", f"launches={count}")
        totals_s.append(json.loads((out / "run.json").read_text())["wall_s"])
    first_s, second_s = (sum(each.phases_s.values()) for each in launches(out))
    assert totals_s[0] >= first_s - 0.1
    assert totals_s[1] >= totals_s[0] + second_s - 0.2
