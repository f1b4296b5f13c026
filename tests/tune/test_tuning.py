import contextlib
import html
import itertools
import json
import math
import random
import re
import shutil
from collections import defaultdict
from statistics import fmean

import pytest
from frozen import RUNS
from support import attnsweep, write_runner
from tuning_simulation import Bench, figures, suite_of

from attnsweep.base.errors import UserError
from attnsweep.base.redact import Redactor
from attnsweep.config.runner import load_runner
from attnsweep.metrics.capacity import Aim, next_rate
from attnsweep.report.analysis import caveats
from attnsweep.results.sources import open_results
from attnsweep.schema.launch import Trial
from attnsweep.schema.notes import note
from attnsweep.store.folder import RACE, SCREENING
from attnsweep.store.parts import Done
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.job import Job
from attnsweep.sweep.local import Local
from attnsweep.sweep.planners import Round, follow
from attnsweep.sweep.progress import Display
from attnsweep.tune.folder import write_tuning
from attnsweep.tune.planner import _stage_job, for_tuning
from attnsweep.tune.recommendation import fate
from attnsweep.tune.standings import Goal, Offer, Standings, Tried
from attnsweep.workloads.sample import scheduled

LIMITED = {"input_len": 16, "output_len": 4, "limits": {"p99_ttft_ms": 500}}


def bench(rates, seed=0, *, gpus=None, status=lambda stage, cell: "ok", **fields):
    """Its cells are axis0=0, which is the baseline, axis0=1 and so on."""
    suite = suite_of([len(rates)], seed, **fields)
    names = [cell.name for cell in suite.cells]
    cards = dict(zip(names, gpus, strict=True)) if gpus else None
    return Bench(suite, dict(zip(names, rates, strict=True)), random.Random(seed), cards, status)


def test_the_pick_is_near_the_best_for_a_quarter_of_the_grid_and_its_interval_holds():
    found = figures(25, 0.05)
    assert found["within 3%"] >= 0.9
    assert found["covered"] >= 0.9
    assert found["most time"] <= 0.25


def test_like_cells_are_kept_and_the_luckiest_one_is_not_flattered():
    found = [bench([20] * 12, seed).tune() for seed in range(40)]
    assert sum(each.change for each in found) <= 1
    assert fmean(math.log(each.ratio.value) for each in found if each.ratio) == pytest.approx(0, abs=0.007)


def test_a_cluster_makes_no_more_launches_though_it_never_continues_a_block():
    tuned = bench([10, 20, 20, *[12] * 9])
    assert tuned.tune(on_cluster=True).blocks == 4
    assert len(tuned.done[SCREENING]) == 12
    assert len(tuned.done[RACE]) <= 6


def test_a_race_that_is_resumed_on_a_faster_machine_compares_cells_within_a_machine(monkeypatch):
    monkeypatch.setattr("tuning_simulation.LAUNCH_NOISE", 0)
    monkeypatch.setattr("tuning_simulation.TRIAL_NOISE", 0)
    tuned = bench([10, 21, 20])
    tuned.tune()
    # As if it had been stopped once the best cell had raced.
    tuned.stages = defaultdict(dict, {SCREENING: tuned.stages[SCREENING]})
    tuned.stages[RACE] = {"axis0=1": Tried(capacities={0: 21})}
    tuned.done = defaultdict(list, {RACE: [Done("axis0=1", 0, tuned.machine, False)]})
    tuned.machine, tuned.speed = "there", 1.4
    assert tuned.tune().chosen.cell == "axis0=1"
    assert 0 not in tuned.stages[RACE]["axis0=2"].capacities


@pytest.mark.parametrize(("demand", "rounds"), [(None, 3), (50, 1), (60, 3)])
def test_a_race_ends_early_only_where_the_winner_cannot_change_the_cost(demand, rounds, monkeypatch):
    monkeypatch.setattr("tuning_simulation.LAUNCH_NOISE", 0)
    tuned = bench([10, 20, 20], demand=demand)
    assert tuned.tune().finished
    assert len(tuned.done[RACE]) == 2 * rounds


def test_rounds_that_were_raced_all_count_though_the_cost_is_the_same():
    tuned = bench([10, 20, 20], demand=50)
    tuned.tune()
    raced = {"axis0=1": [20.2, 20, 20], "axis0=2": [20, 20.5, 20.5]}
    tuned.stages[RACE] = {cell: Tried(capacities=dict(enumerate(rates))) for cell, rates in raced.items()}
    assert tuned.standings().leader == "axis0=2"


def test_a_large_gain_is_confirmed_in_fewer_trials_and_its_ratio_is_not_moved():
    def confirmed(gain):
        benches = [bench([20, 20 * gain], seed) for seed in range(40)]
        found = [each.tune() for each in benches]
        stages = (each.standings().confirming["axis0=1"] for each in benches)
        launch_s = fmean(tried.spent_s / len(tried.rates) for stage in stages for tried in stage.values())
        return launch_s, fmean(each.ratio.value / gain for each in found)

    (fine_s, _), (coarse_s, share) = confirmed(1.15), confirmed(2)
    assert coarse_s < 0.9 * fine_s
    assert share == pytest.approx(1, abs=0.01)


def test_launches_that_scatter_more_than_the_screening_allows_are_remarked_on(monkeypatch):
    assert bench([10, 20]).tune().scatter is None
    monkeypatch.setattr("tuning_simulation.LAUNCH_NOISE", 0.3)
    assert bench([10, 20]).tune().scatter > 0.24


def test_full_trials_start_between_what_a_short_one_completed_and_was_offered():
    suite = suite_of((2,))
    yours, other = (cell.name for cell in suite.cells)
    screening = {cell: Tried(capacities={0: 25}, offered_rps=36) for cell in (yours, other)}
    standings = Standings(suite, {yours: 1, other: 1}, screening, {other: Tried(capacities={0: 25})}, {})
    assert [standings.likely_rate(yours), standings.likely_rate(other)] == pytest.approx([30, 25])


def test_a_hopeless_cell_gets_one_short_trial():
    tuned = bench([20, 5, 30])
    assert tuned.tune().chosen.cell == "axis0=2"
    tried = tuned.stages[SCREENING]["axis0=1"]
    assert tried.spent_s == tried.overhead_s + tried.trial_s
    assert fate(tuned.standings(), "axis0=1") == "dropped"


@pytest.mark.parametrize(
    ("fault", "stages"), [("incorrect", SCREENING), ("mismatch", SCREENING), ("failed", (RACE, "confirming"))]
)
def test_a_faulty_cell_never_wins_and_those_that_it_pushed_out_come_back(fault, stages):
    def status(stage, cell):
        return fault if cell == "axis0=1" and stage.startswith(stages) else "ok"

    found = bench([10, 60, 9, 9, 9, 9, 20, 9], status=status).tune()
    assert (found.chosen.cell, found.confirmed) == ("axis0=6", True)


def test_a_broken_baseline_is_replaced_and_a_broken_matrix_gives_nothing():
    found = bench([30, 20], status=lambda stage, cell: "incorrect" if cell == "axis0=0" else "ok").tune()
    assert (found.chosen.cell, found.yours, found.confirmed) == ("axis0=1", None, True)
    found = bench([30, 20], status=lambda stage, cell: "failed").tune()
    assert (found.chosen, found.finished) == (None, True)


@pytest.mark.parametrize(
    ("fields", "cell", "replicas"),
    [
        ({}, 2, None),  # the most for each GPU
        ({"goal": "capacity"}, 3, None),
        ({"demand": 46}, 1, 3),  # three cards, where two replicas of two would take four
    ],
)
def test_cost_counts_every_gpu(fields, cell, replicas):
    chosen = bench([10, 17, 41, 60], gpus=[1, 1, 2, 4], **fields).tune().chosen
    assert (chosen.cell, chosen.replicas) == (f"axis0={cell}", replicas)


def test_the_rate_to_match_is_where_worth_changes_sides():
    rng = random.Random(0)
    for _ in range(500):
        goal = Goal(rng.random() < 0.8, rng.choice([None, rng.uniform(1, 200)]))
        rival, gpus = Offer(rng.uniform(1, 50), rng.choice([1, 2, 4])), rng.choice([1, 2, 4])
        rate = min(goal.rate_to_match(rival, gpus), 1e9)
        assert goal.worth(Offer(rate * 0.999, gpus)) < goal.worth(rival)
        assert rate == 1e9 or goal.worth(Offer(rate * 1.001, gpus)) > goal.worth(rival)


def test_a_short_budget_gives_an_unconfirmed_answer_and_resuming_finishes_it():
    tuned = bench([10, 20, *[12] * 10])
    early = tuned.tune(400)
    assert (early.chosen.cell, early.confirmed, early.finished) == ("axis0=1", False, False)
    assert early.ratio.low is None
    assert tuned.tune().finished
    spent_s = tuned.standings().spent_gpu_s
    assert tuned.tune().confirmed
    assert tuned.standings().spent_gpu_s == spent_s


def test_a_budget_too_short_for_every_cell_keeps_enough_to_confirm_the_best_so_far():
    tuned = bench([10, 20, *[12] * 98])
    found = tuned.tune(3500)
    assert (found.chosen.cell, found.confirmed, found.finished) == ("axis0=1", True, False)
    assert tuned.standings().spent_gpu_s <= 3500


@pytest.mark.parametrize("holds", [1, 9.7, 10.2, 100])
def test_an_aimed_search_finds_a_capacity_however_far_off(holds):
    aim, trials = Aim(10, 1.035, 0.02), []
    rate = aim.first_rate("a launch")
    while rate:
        trials.append(Trial(rate=rate, requests=1, missed=[note("over_limit")] * (rate > holds)))
        rate = next_rate(trials, aim)
    assert holds / 1.02 <= max(trial.rate for trial in trials if not trial.missed) <= holds
    assert len(trials) <= 5 or abs(holds - 10) > 1


@pytest.mark.parametrize(
    ("keys", "workload", "message"),
    [
        ({}, None, "workloads.w: .* give `limits"),
        ({"workloads": {"a": LIMITED, "b": LIMITED}}, None, "a and b each have limits.*--workload"),
        ({"workloads": {"chat": LIMITED}}, "chta", "Did you mean 'chat'"),
        ({"workloads": {"a": LIMITED | {"demand": -1}}}, None, "workloads.a.demand"),
        ({"workloads": {"a": {"input_len": 4, "output_len": 4, "rate": 2, "demand": 3}}}, None, "no effect"),
    ],
)
def test_a_workload_that_cannot_be_tuned_for_is_named(tmp_path, keys, workload, message):
    with pytest.raises(UserError, match=message):
        for_tuning(load_runner(str(write_runner(tmp_path, **keys))), workload)


def test_tune_ends_with_what_to_deploy_and_never_with_wrong_output(tmp_path):
    flags = {"mine": (1, "right"), "wider": (4, "right"), "wrong": (8, "nan")}
    variants = {name: {"args": {"slots": slots, "output": output}} for name, (slots, output) in flags.items()}
    variants["drifting"] = {"args": {"slots": 8, "output": "right", "drift": 0.04}}
    load = {"duration": 0.2, "arrivals": "even", "demand": 100, "limits": {"median_ttft_ms": 100}}
    runner = write_runner(
        tmp_path,
        "--ttft-ms 50 --gap-ms 1",
        matrix={"server": variants},
        workloads={"w": LIMITED | load},
        checks={"prompts": 2, "sampled_prompts": 1, "sampled_len": 8, "output_len": 4},
        gpu_price=2,
    )
    output = attnsweep("tune", runner, "--out", (out := tmp_path / "out"), plots=True)

    found = json.loads((out / "recommendation.json").read_text())
    assert (found["cell"], found["confirmed"], found["outcomes"]["wrong"]) == ("wider", True, "incorrect")
    assert (found["outcomes"]["drifting"], found["kl"]) == ("over max_kl", 0)
    assert found["replicas"] == math.ceil(100 / found["capacity"]) < found["baseline"]["replicas"]
    cost = 2 * found["replicas"] / 3600 / (100 * 4) * 1e6
    assert found["cost_per_million_output_tokens"] == pytest.approx(cost)
    assert "--slots 4" in found["command"]
    assert re.search(r"- Switch to .*wider.* capacity is .* higher .* SLO of median TTFT 100 ms\.", output)
    assert f"Deploy: {found['command']}\n" in output
    page = (out / "index.html").read_text()
    assert html.unescape(re.search(r"<pre>(.*?)</pre>", page)[1]) == found["command"]  # what Copy takes
    assert page.index("<pre>") < page.index("<table")
    assert f"100 requests/s needs {found['replicas']} GPU" in (out / "report.md").read_text()
    assert f"{out} has screened 4 of them" in attnsweep("tune", runner, "--out", out, "--dry-run")
    changed = for_tuning(load_runner(str(runner), ["workloads.w.duration=1"]), None)
    with pytest.raises(UserError, match=r"never mixed: workloads\.w/capacity\.duration_s"):
        write_tuning(out, changed.suite, changed.document, Redactor())

    first = min(out.glob(f"{SCREENING}/launches/*/launch.json"))
    launch = json.loads(first.read_text())
    here = launch["machine"]["id"]
    first.write_text(json.dumps(launch | {"machine": launch["machine"] | {"id": "there"}}))
    attnsweep("report", out)
    report = (out / "report.md").read_text()
    assert "The screening ran on 2 machines" in report
    assert re.search(rf"\| confirming/wider\S* \| {here} \|", report)

    shutil.rmtree(out / "confirming")
    first.write_text(json.dumps(launch | {"machine": launch["machine"] | {"gpu": "A100", "gpu_count": 1}}))
    refusal = attnsweep("tune", runner, "--out", out, code=2)
    assert re.search(rf"{SCREENING} was measured with device .*A100.*never mixed", refusal)


def test_after_the_screening_each_block_has_its_own_arrivals_for_all_its_cells(tmp_path, monkeypatch):
    seeds, slots = [], {name: {"args": {"slots": 2}} for name in ("a", "b")}

    def watched(requests, rate, burstiness, seed):
        seeds.append(seed)
        return scheduled(requests, rate, burstiness, seed)

    def held_once(trials, aim):
        return None

    monkeypatch.setattr("attnsweep.measuring.search.scheduled", watched)
    monkeypatch.setattr("attnsweep.measuring.search.next_rate", held_once)
    load = LIMITED | {"duration": 0.1, "limits": {"p99_ttft_ms": 60_000}}
    path = write_runner(tmp_path, matrix={"server": slots}, workloads={"w": load}, checks="off")
    runner = for_tuning(load_runner(str(path)), None)
    job = Job(runner, runner.suite.cells, tmp_path / "out", Budget(None))
    stages = [Round(_stage_job(job, stage, ["a", "b"], {}), 2) for stage in (SCREENING, RACE, "confirming/b")]
    with contextlib.closing(Local(runner.suite, Display())) as local:
        follow(iter(stages), local, print)
    assert [len(list(same)) for _, same in itertools.groupby(seeds)] == [4, 2, 2, 2, 2]
    assert len(set(seeds)) == 5
    assert "one_draw" in [each.code for each in caveats(open_results(job.out / SCREENING))]
    assert "one_draw" not in [each.code for each in caveats(open_results(job.out / RACE))]


def test_a_tunings_notes_cite_logs_by_their_place_in_its_folder(tmp_path):
    folder = RUNS / "tuning"
    attnsweep("report", folder, "--out", tmp_path)
    cited = re.findall(r'\((\S+) line (\d+): "(\w+)', (tmp_path / "report.md").read_text())
    assert cited
    for log, line, word in cited:
        assert word in (folder / log).read_text().splitlines()[int(line) - 1]


def test_a_tuning_is_listed_in_an_index_and_is_not_taken_for_a_sweep(tmp_path):
    folder = shutil.copytree(RUNS / "tuning", tmp_path / "tuned")
    attnsweep("report", tmp_path)
    index = (tmp_path / "report.md").read_text()
    assert "Switch to max-num-seqs=128" in index
    assert (
        json.loads((folder / "recommendation.json").read_text())["command"]
        in (folder / "report.md").read_text()
    )
    assert "(./tuned/index.html)" in index
    assert "holds a tuning" in attnsweep("gate", RUNS / "tuning", folder, code=2)
