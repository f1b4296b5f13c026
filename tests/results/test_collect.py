"""Which launches count, and what each row is told of them."""

import dataclasses
import re

import pytest
from chosen import POINT, RATE, geometric_mean, launch, probes, records, run, steady, window
from msgspec.structs import replace

from attnsweep.report.analysis import caveats
from attnsweep.report.wording import caption
from attnsweep.results.collect import collect
from attnsweep.schema.evidence import Counters, Evidence, Failure, Finding
from attnsweep.schema.launch import (
    CONVERSATION_FIGURES,
    ContextBin,
    ConversationFigures,
    GpuUse,
    Machine,
    Trial,
)
from attnsweep.schema.notes import note, quoted
from attnsweep.schema.profile import Profile, RankProfile, StepMix
from attnsweep.schema.requests import ClientHealth
from attnsweep.schema.suite import Checks, GateRules, Precision, Setup
from attnsweep.schema.workload import Load

CRASH = {"failure": Failure(kind="oom", cause="No memory"), "status": "failed"}
REFUSAL = {"failure": Failure(kind="no", cause="Refused", unsupported=True), "status": "unsupported"}
SEARCH = replace(POINT, limits_ms={"p99_ttft_ms": 100})


def collected(*launches, **keys):
    return collect(run(*launches, **keys))


def observed(of_launch=None, keys=None, **fields):
    (row,) = collected(launch(windows=[window(**fields)], **of_launch or {}), **keys or {}).rows
    return row.observations[0]


def blocks(results):
    return {row.cell.name: [each.block for each in row.observations] for row in results.rows}


def ran(**values):
    return {name: Evidence(value, "q") for name, value in values.items()}


def test_results_say_what_was_measured_and_on_what():
    said = {"name": "n", "description": "d", "engine": "e", "model": "o", "tokenizer": "t", "seed": 7}
    said |= {"gate": GateRules(threshold=0.5), "gpu_price": 2.5, "folder": "work"}
    launches = [launch(block=at, phases_s={"start": 2, "measure": at}) for at in range(2)]
    found = collected(*launches, notes=[note("repeats")], **said)
    assert {name: getattr(found, name) for name in said} == said
    assert (found.source, found.axes, found.notes) == ("no-such-run", {"x": ["a"]}, [note("repeats")])
    assert (found.device, found.machines) == ("GPU", [launches[0].machine])
    assert (found.phases_s, found.kernels) == ({"start": 4, "measure": 1}, [])
    (row,) = found.rows
    assert (row.point, row.workload, row.settings.workload, row.status) == ("p", "w", POINT.workload, "ok")
    assert (row.work.model, row.work.input_tokens.value, row.notes, row.cell.notes) == ("m", 8, [], [])
    assert [(each.block, each.machine, each.started) for each in row.observations] == [
        (0, "here", "000"),
        (1, "here", "001"),
    ]


def test_a_cell_is_described_by_its_first_launch_that_shows_evidence():
    said = {"asked": {"k": "v"}, "flag_effects": {"--f": "k"}, "command": ["serve"]}
    said |= {"dummy_weights": True, "acceptance_length": 2, "env": {"K": "1"}}
    (cell,) = collected(launch(**CRASH), launch(block=1, effective=ran(k="v"), **said)).cells
    assert {name: getattr(cell, name) for name in said} == said
    assert (cell.labels, cell.effective, cell.setup) == ({"x": "a"}, {"k": "v"}, Setup(model="m"))


def test_every_version_driver_and_switch_that_a_cell_met_is_named():
    machines = [Machine(id="a"), *(Machine(id="a", driver=each, switches={"A": "1"}) for each in "12")]
    (cell,) = collected(*(launch("a", *each, versions={"vllm": "9"}) for each in enumerate(machines))).cells
    assert (cell.versions, cell.switches) == ({"vllm": "9", "driver": "1 and 2"}, {"A": "1"})


def test_an_unfinished_block_that_another_machine_made_again_is_left_out():
    found = collected(launch("a", 0, "old"), launch("a", 1, "new"), launch("b", 1, "new"))
    assert (blocks(found), found.notes) == ({"a": [1], "b": [1]}, [note("blocks_superseded", count=1)])
    assert [machine.id for machine in found.machines] == ["new"]


def test_an_unfinished_block_counts_until_the_run_has_its_launches_without_it():
    made = [launch("a", 0, "old"), launch("a", 1, "new"), launch("b", 1, "new")]
    short = collected(*made, launches=2)
    assert blocks(short) == {"a": [0, 1], "b": [1]}
    assert short.notes == [note("launches_lacking", count=1, asked=2), note("uneven_machines")]
    done = collected(*made, launch("a", 2, "new"), launch("b", 2, "new"), launches=2)
    assert (blocks(done), done.notes) == ({"a": [1, 2], "b": [1, 2]}, [note("blocks_superseded", count=1)])


def test_a_block_that_is_whole_or_last_or_on_the_same_machine_still_counts():
    whole = collected(*(launch(cell, *place) for place in enumerate(["old", "new"]) for cell in "ab"))
    assert (blocks(whole), whole.notes) == ({"a": [0, 1], "b": [0, 1]}, [])
    same = collected(launch("a", 0), launch("a", 1), launch("b", 1))
    assert (blocks(same), same.notes) == ({"a": [0, 1], "b": [1]}, [])
    last = collected(launch("a", 0, "old"), launch("b", 0, "old"), launch("a", 1, "new"))
    assert (blocks(last), last.notes) == ({"a": [0, 1], "b": [0]}, [note("uneven_machines")])


def test_an_unsupported_cell_is_tried_once_and_leaves_no_block_unfinished():
    first = [launch("a", 0, "old"), launch("c", 0, "old", **REFUSAL)]
    found = collected(*first, launch("a", 1, "new"), launch("b", 1, "new"))
    assert [(row.status, len(row.observations)) for row in found.rows] == [
        ("ok", 1),
        ("ok", 1),
        ("unsupported", 0),
    ]
    assert collected(*first, launch("a", 1, "new"), launches=2).notes == []


def test_cells_and_launches_that_are_missing_are_counted():
    found = collected(launch("a", 0), launch("a", 1), launch("b", 0), cells="abcde", launches=2)
    assert found.notes == [
        note("cells_not_run", count=3, total=5),
        note("launches_lacking", count=1, asked=2),
    ]
    assert (collected(cells="a").rows, collected(cells="a").device) == ([], None)


def test_a_reference_launch_gives_no_row_and_its_failure_is_told():
    found = collected(launch("a"), launch("r", None, **CRASH), launch("a", None), cells="a")
    why = quoted("No memory (see launches/rNone/server.log).")
    assert (blocks(found), found.notes) == ({"a": [0]}, [note("reference_failed", "", why)])


def test_one_failed_launch_fails_the_cell_and_the_first_failure_is_quoted():
    found = collected(launch(), launch(block=1, **CRASH), launch(block=2, **CRASH))
    assert (found.rows[0].status, found.notes) == ("failed", [])
    assert found.cells[0].notes == [quoted("No memory (see launches/a1/server.log).")]


def test_a_cells_findings_and_notes_are_each_told_once():
    def made(block):
        findings = [Finding("degraded", "graphs", f"line {block}"), Finding("unverified", "page", "unseen")]
        return launch(block=block, findings=findings, notes=[note("forked")])

    (row,) = collected(made(0), made(1), launch(block=2, probes=probes("a", notes=[note("short")]))).rows
    assert row.cell.notes == [quoted("line 0"), quoted("unseen"), note("forked"), note("short")]
    assert (row.status, row.cell.unverified) == ("degraded", ["page"])


def test_launches_that_ran_differently_are_pointed_out():
    shown = [ran(attention=each, kv_capacity_tokens=each, page="16") for each in "ba"]
    (cell,) = collected(*(launch(block=at, effective=each) for at, each in enumerate([*shown, {}]))).cells
    assert cell.notes == [note("launches_differ", "attention", values=["a", "b"])]


def test_output_is_judged_against_the_reference_under_the_runners_checks():
    launches = [launch(cell, probes=probes(text)) for cell, text in (("a", "ab"), ("b", "ac"), ("c", "az"))]
    found = collected(*launches, launch("c", 1))
    assert [cell.output.verdict for cell in found.cells] == ["reference", "passed", "incorrect"]
    assert [row.status for row in found.rows] == ["ok", "ok", "incorrect"]
    assert found.cells[2].notes == [note("incorrect", "", *found.cells[2].output.reasons)]
    assert collected(*launches, checks=Checks(min_top5_agreement=0)).rows[2].status == "ok"


def test_a_row_that_lost_over_a_tenth_of_its_requests_is_failed():
    statuses = [collected(launch(), served=records(20, lost)).rows[0].status for lost in (2, 3, 20)]
    assert statuses == ["degraded", "failed", "failed"]
    assert collected(launch(), served=[]).rows[0].mean(RATE) is None


def test_a_windows_finding_marks_its_own_point_and_repeats_are_counted():
    def made(block, *notes):
        return launch(block=block, windows=[window(notes=list(notes)), window(point="q")])

    slow = [note("slow", severity="degraded", ms=ms) for ms in (1, 2)]
    launches = made(0, slow[0], note("once")), made(1, slow[1]), made(2)
    rows = collected(*launches, points=[POINT, replace(POINT, name="q")]).rows
    assert [(row.status, row.notes, row.flags) for row in rows] == [
        ("degraded", [note("repeated", "", slow[0], count=2), note("once")], []),
        ("ok", [], []),
    ]


def test_intervals_are_drawn_wider_when_what_was_measured_stops_the_run():
    launches = [launch(block=at, windows=[window(duration_s=s)]) for at, s in enumerate((2, 4, 5))]
    for keys, level in (
        ({}, 0.95),
        ({"precision": Precision()}, 1 - 0.05 / 3),
        ({"gate": GateRules(axis="x")}, 1 - 0.05 / 3),
        ({"gate": GateRules(axis="x", confirm=False)}, 0.95),
    ):
        (row,) = collected(*launches, **keys).rows
        assert row.estimate(RATE) == geometric_mean([500, 250, 200], level)


def test_the_servers_counters_and_the_cards_readings_join_the_figures():
    counters = Counters(drafts=10, draft_tokens=40, accepted_tokens=20, cache_hit_tokens=7, preemptions=1)
    gpu = GpuUse(cards=2, peak_memory_mib=9, energy_j=500, mean_power_w=300)
    expected = {
        "acceptance_rate": 0.5,
        "acceptance_length": 3,
        "prefix_cache_hit_tokens": 7,
        "preemptions": 1,
    }
    expected |= {"peak_memory_mib": 9, "gpus": 2, "mean_power_w": 300, "joules_per_output_token": 0.5}
    mix = StepMix(replies=1, tokens=2, steps=2, total_ms=1, mixed_steps=0, prompt_tokens=0, decode_ms=None)
    found = observed(counters=counters, gpu=gpu, step_mix=mix)
    assert found.figures.items() >= expected.items()
    assert (found.step_mix, set(found.samples_ms["ttft"])) == (mix, {10})
    assert observed().figures.items() >= dict.fromkeys(expected).items()
    figures = observed(gpu=gpu, steady=steady(output_tokens=3000)).figures
    assert (figures[RATE], figures["joules_per_output_token"]) == (1500, pytest.approx(0.2))


def test_goodput_is_scored_by_the_points_own_limits():
    point = replace(POINT, goodput_ms={"ttft": 50})
    assert observed(keys={"points": [point]}).figures["request_goodput"] == 5


def test_a_window_is_flagged_for_what_makes_it_doubtful():
    assert observed().flags == ()
    assert observed(spoiled=[note("compiled")], client_bound=True).flags == ("spoiled", "client-bound")
    assert observed(steady=steady(untimed_failed=1)).flags == ("unsteady",)
    drafting = {"asked": {"speculation": "ngram"}}
    assert observed(drafting, counters=Counters(draft_tokens=0)).flags == ("short of drafts",)
    assert observed(drafting, counters=Counters(drafts=1, draft_tokens=3)).flags == ()
    assert collected(launch(**drafting)).cells[0].unverified == ["drafting"]


def test_a_search_has_no_capacity_if_no_rate_held_or_a_limit_had_no_samples():
    def searched(missed=(), point=SEARCH):
        trials = [Trial(rate=4, requests=100, missed=list(missed))]
        (row,) = collected(launch(windows=[window(trials=trials)]), points=[point]).rows
        return row.mean("capacity_rps"), row.flags, [each.code for each in row.notes]

    assert searched() == (4, [], ["capacity_is_a_floor"])
    assert searched([note("queue_grew")]) == (0, ["without capacity in a launch"], ["no_capacity"])
    capacity, _, codes = searched(point=replace(POINT, limits_ms={"p99_tpot_ms": 1}))
    assert (capacity, "no_capacity" in codes) == (0, True)


def test_a_row_has_its_profile_and_a_failed_one_is_told():
    taken = Profile(point="p", ranks=[RankProfile(name="0", steps=[], kernels=[])])
    failed = [Profile(point=name, failure="no trace") for name in "pq"]
    (row,) = collected(launch(profiles=[taken]), launch(block=1, profiles=failed)).rows
    assert (row.profile, row.cell.notes) == (taken, [note("no_profile", "no trace", points=["p", "q"])])


@pytest.mark.parametrize(
    ("blocks_of_b", "pairs"), [([0, 1, 2], None), ([0, 1], None), ([0, 2, 3], 2), ([2, 3, 4], 1)]
)
def test_ratios_with_fewer_pairs_than_either_cell_has_launches_are_pointed_out(blocks_of_b, pairs):
    made = [*(launch("a", block) for block in range(3)), *(launch("b", block) for block in blocks_of_b)]
    found = collected(*made, launches=3)
    said = [each.figures["count"] for each in caveats(found) if each.code == "few_pairs"]
    assert said == ([pairs] if pairs else [])
    assert re.findall(r"Some ratios rest on (\d) pair", caption(found)) == list(map(str, said))


def test_each_window_knows_its_launchs_turn_and_the_run_how_many_were_asked_for():
    found = collected(launch("a"), launch("b"), launch("b", 1), launch("a", 1), launches=5)
    assert [[each.turn for each in row.observations] for row in found.rows] == [[0, 3], [1, 2]]
    assert found.asked_launches == 5


def test_results_have_the_runs_labels_its_start_and_every_cell_that_was_planned():
    made = run(launch("a"), launch("a", 1), cells="ab")
    found = collect(dataclasses.replace(made, manifest=replace(made.manifest, labels={"commit": "1"})))
    assert (found.labels, found.started, found.planned) == ({"commit": "1"}, "000", [{"x": "a"}, {"x": "b"}])
    assert (found.unfinished.code, found.unfinished.figures["count"]) == ("unfinished", 1)
    assert (collected(launch()).unfinished, collected(cells="a").started) == (None, "")


def test_brief_results_leave_out_distributions_and_the_references_completions():
    made = run(launch(probes=probes("ab")))
    (whole,), (brief,) = collect(made).rows, collect(made, brief=True).rows
    assert (whole.cell.output.script, "ttft" in whole.observations[0].samples_ms) == (probes("ab"), True)
    assert (brief.cell.output.script, brief.observations[0].samples_ms) == (None, {})
    assert (brief.cell, brief.observations[0].figures) == (whole.cell, whole.observations[0].figures)


def test_only_whole_results_set_apart_a_cell_that_did_other_work():
    cached = [window(counters=Counters(cache_hit_tokens=hits)) for hits in (0, 80)]
    made = run(*(launch(cell, windows=[each]) for cell, each in zip("ab", cached, strict=True)))
    assert [row.did_other_work for row in collect(made).rows] == [False, True]
    assert [row.did_other_work for row in collect(made, brief=True).rows] == [False, False]


def with_setups(*setups, **keys):
    """The results of one launch of each of the cells a, b and so on."""
    made = run(*(launch(cell) for cell in "abc"[: len(setups)]), **keys)
    cells = [replace(cell, setup=own) for cell, own in zip(made.manifest.suite.cells, setups, strict=True)]
    manifest = replace(made.manifest, suite=replace(made.manifest.suite, cells=cells))
    return collect(dataclasses.replace(made, manifest=manifest))


def test_a_fixed_flag_is_alike_in_every_cell_and_of_no_axis():
    alike = {"--fixed": 1, "--axis": 1, "--json": {}}
    setups = [Setup(model="m", args=alike | own) for own in ({"--n": 1, "--first": 1}, {"--n": 2})]
    found = with_setups(*setups, axes={"x": ["a", "b"], "--axis": ["1"], "--json.a.b": ["1"]})
    assert [cell.fixed_flags for cell in found.cells] == [["--fixed"]] * 2


def test_an_endpoint_has_the_gpus_that_its_runner_names():
    found = with_setups(Setup(model="m", gpus=4), Setup(model="m"))
    assert [row.mean("gpus") for row in found.rows] == [4, None]


def test_a_cell_is_side_by_side_if_any_launch_shared_its_gpu():
    found = collected(launch("a"), launch("a", 1, neighbours=1), launch("b"))
    assert [cell.side_by_side for cell in found.cells] == [True, False]


def alone(cell="a", **fields):
    return launch(cell, None, alone=True, **fields)


def test_a_lone_launch_gives_the_figures_to_expect_in_service_and_no_others():
    lone = alone(windows=[window(duration_s=4)])
    points = [POINT, replace(POINT, name="q")]
    shared = [launch(cell, windows=[window(), window(point="q")]) for cell in "ab"]
    rows = collected(*shared, lone, points=points).rows
    assert [(row.mean(RATE), row.deployed.mean(RATE)) for row in rows] == [(500, 250), *[(500, 500)] * 3]
    assert [[each.turn for each in row.alone] for row in rows] == [[2], [], [], []]


@pytest.mark.parametrize(
    "trouble",
    [
        {"windows": [window(spoiled=[note("compiled")])]},
        {"findings": [Finding("mismatch", "attention", "m")]},
    ],
)
def test_a_lone_launch_that_was_disturbed_or_ran_otherwise_stands_for_nothing(trouble):
    (row,) = collected(launch(), alone(**trouble)).rows
    assert (row.alone, row.status, row.flags) == ([], "ok", [])


def test_a_lone_launch_that_failed_is_told_and_does_not_fail_its_cell():
    found = collected(launch(), alone(**CRASH))
    why = quoted("No memory (see launches/aNone/server.log).")
    assert (found.rows[0].status, found.notes) == ("ok", [note("alone_failed", "a", why)])


def test_windows_take_their_turns_by_their_own_times():
    def made(cell, *times):
        return launch(cell, windows=[window(number=at, started=each) for at, each in enumerate(times)])

    rows = collected(made("a", "1", "4"), made("b", "2", "3")).rows
    assert [[(each.window, each.turn) for each in row.observations] for row in rows] == [
        [(0, 0), (1, 3)],
        [(0, 1), (1, 2)],
    ]


def test_a_note_counts_once_for_a_launch_however_many_of_its_windows_have_it():
    windows = [window(number=at, notes=[note("slow")]) for at in range(3)]
    assert collected(launch(windows=windows)).rows[0].notes == [note("slow")]


def test_a_row_knows_the_machine_that_was_last_profiled():
    taken = [Profile(point="p", ranks=[RankProfile(name="0", steps=[], kernels=[])])]
    made = (
        launch("a", 0, "old", profiles=taken),
        launch("a", 1, "new", profiles=taken),
        launch("a", 2, "last"),
    )
    assert [collected(*each).rows[0].profiled_on for each in (made, made[2:])] == ["new", None]


def test_only_a_paced_load_has_a_time_in_the_queue():
    def queued(**load):
        figures = observed(keys={"points": [replace(POINT, load=Load(**load))]}).figures
        return {value for name, value in figures.items() if name.endswith("_queue_ms")}

    assert (queued(rate=1), queued(concurrency=1)) == ({0}, {None})


def conversed(**figures):
    unknown = dict.fromkeys(CONVERSATION_FIGURES) | {"ttft_by_context": []}
    return ConversationFigures(**unknown | figures)


def test_a_window_keeps_its_conversations_figures_and_the_clients_cpu_time():
    bins = [ContextBin(context_tokens=900, turns=5, median_ttft_ms=20)]
    held = conversed(ttft_by_context=bins, mean_conversation_s=4, capacity_conversations=8)
    found = observed(conversations=held, client=ClientHealth(cpu_s=1.5))
    assert (found.ttft_by_context, found.client_cpu_s, observed().ttft_by_context) == (bins, 1.5, ())
    assert (found.figures["capacity_rps"], found.figures["capacity_tokens_per_s"]) == (2, 500)


def test_conversations_that_were_cut_short_have_no_mean_length_unless_the_window_is_steady():
    def length_s(turns, **fields):
        served = [replace(each, turn=0, turns=turns) for each in records()]
        held = conversed(mean_conversation_s=4)
        return observed(keys={"served": served}, conversations=held, **fields).figures["mean_conversation_s"]

    assert [length_s(1), length_s(2), length_s(2, steady=steady())] == [4, None, 4]


def test_a_window_of_conversations_is_flagged_for_what_makes_it_doubtful():
    assert observed(notes=[note("live_conversations_drift")]).flags == ("unsteady",)
    assert observed(notes=[note("few_turns_timed")]).flags == ("timed over few turns",)
    flags = [observed(conversations=conversed(expected_hit_rate=0.9, hit_rate=at)).flags for at in (0.9, 0.1)]
    assert flags == [(), ("off the expected hit rate",)]
