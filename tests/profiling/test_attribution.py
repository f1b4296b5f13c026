"""Gaps between servers whose true step costs are known. The wording of each case is golden text."""

import json
import random
from dataclasses import replace

import msgspec
import pytest
from chosen import table
from frozen import RUNS, assert_golden
from simulated import results

from attnsweep.compare.contrasts import compare
from attnsweep.gate.judge import gate
from attnsweep.profiling.attribution import as_explained, gap_between
from attnsweep.profiling.growth import growth
from attnsweep.report.analysis import analyse, caveats
from attnsweep.report.csvfiles import profile_records
from attnsweep.report.document import to_markdown
from attnsweep.report.findings.causes import profiled_cause
from attnsweep.report.findings.steps import gap_sentences, steps_sentences
from attnsweep.report.pages.gate import to_json, verdict_sections
from attnsweep.report.pages.profiles import gaps
from attnsweep.report.plots.profiles import gap_plot
from attnsweep.results.sources import open_results
from attnsweep.schema.launch import Machine
from attnsweep.schema.profile import GraphLimit, KernelTime, Profile, ProfiledStep, RankProfile, StepMix
from attnsweep.schema.suite import GateRules, Setup

pytestmark = pytest.mark.golden

ONE_CELL = {"attention": ["flashinfer"]}


def server(
    attention_ms=1.4,
    kernel="fa3",
    prompt_idle_ms=1.0,
    decode_idle_ms=0.0,
    stall_ms=0.0,
    accepted=1,
    prompts_per_step=1,
    profiled_prompts=1,
    slower=0.0,
    engine="vllm",
    prompt_matmul_ms=18,
):
    """A reply of 256 tokens meets 32 prompts. `stall_ms` lengthens each step, unless it is profiled."""

    def step(prompts):
        idle_ms = 15 if prompts else 2 * decode_idle_ms
        us = {
            "attention": attention_ms * 1e3,
            "matmul": 6e3 + prompt_matmul_ms * 1e3 * prompts,
            "idle": idle_ms * 1e3,
        }
        return ProfiledStep(prompts=prompts, prompt_tokens=1024 * prompts, replies=31, reply_tokens=31, us=us)

    kernels = [
        KernelTime(
            name=kernel, phase=phase, category="attention", us_per_step=attention_ms * 1e3, calls_per_step=32
        )
        for phase in ("decode", "mixed")
    ]
    rank = RankProfile(name="0", steps=[step(0), step(profiled_prompts), step(0), step(0)], kernels=kernels)
    steps, mixed_steps = 256 // accepted, 32 // prompts_per_step
    decode_ms = 6 + attention_ms + decode_idle_ms + stall_ms
    mix = StepMix(
        replies=1,
        tokens=256,
        steps=steps,
        total_ms=steps * decode_ms + 32 * prompt_matmul_ms + mixed_steps * prompt_idle_ms,
        mixed_steps=mixed_steps,
        prompt_tokens=32 * 1024,
        decode_ms=decode_ms,
    )
    run = results(random.Random(0), 0.001, axes=ONE_CELL, worse=lambda *_: slower)
    profile = Profile(point="p", ranks=[rank], graph_limit=GraphLimit(tokens=128, setting="--sizes"))
    observations = [replace(each, step_mix=mix) for each in run.rows[0].observations]
    cell = replace(run.rows[0].cell, setup=Setup(engine=engine, model="m"))
    return replace(run, rows=[replace(run.rows[0], cell=cell, profile=profile, observations=observations)])


def gap_of(**other):
    return gap_between(server().rows[0], server(**other).rows[0])


def assert_worded(name, gap):
    assert_golden(f"gaps/{name}.txt", gap_sentences(gap, "B") + "\n")


def assert_blamed(name, verdict):
    remarks = verdict_sections(verdict)[0].blocks[-1]
    assert_golden(f"gaps/gate-{name}.txt", "\n".join(remarks.items) + "\n")


def test_a_faster_kernel_and_a_slower_host_are_told_apart():
    gap = gap_of(attention_ms=1.0, kernel="xqa", prompt_idle_ms=4.4)
    assert gap.measured_ms == pytest.approx(-0.4 + 3.4 / 8)
    assert gap.parts_ms["decode"]["attention"] == pytest.approx(-0.4 * 7 / 8)
    assert gap.parts_ms["mixed"]["idle"] == pytest.approx(3.4 / 8)
    assert gap.unexplained_ms == pytest.approx(0, abs=1e-9)
    assert [(step.cause, step.waits_on_host) for step in gap.steps] == [("attention", False), ("idle", True)]
    (ungraphed,) = gap.ungraphed
    assert (ungraphed.tokens, ungraphed.limit.tokens, ungraphed.size_to_try) == (1055, 128, 1088)
    assert_worded("kernel-and-host", gap)


@pytest.mark.parametrize(
    ("engine", "matmul_ms", "is_said"), [("sglang", 24, True), ("vllm", 24, False), ("sglang", 12, False)]
)
def test_more_matmul_in_a_server_that_prefills_alone_is_from_its_second_pass(engine, matmul_ms, is_said):
    rows = server().rows[0], server(engine=engine, prompt_matmul_ms=matmul_ms).rows[0]
    gap, turned = gap_between(*rows), gap_between(*rows[::-1])
    cause = profiled_cause(gap, "B", is_ahead=matmul_ms < 18)
    assert "on matmul in each prefill step" in cause
    assert ("as two passes through the model" in cause) is is_said
    assert ("as one pass through the model" in gap_sentences(turned, "A")) is is_said


def test_one_slow_launch_is_no_slower_step_and_gets_no_cause():
    """The steps with a prompt were 0.5, 23 and 1.1 ms longer in the three blocks."""
    rows = [row for row in open_results(RUNS / "moe").rows if row.point == "text/c32"]
    gap = gap_between(*rows)
    assert gap.steps[1].range_ms == pytest.approx((-23.6, 39.9), abs=0.1)
    assert [(step.unclear, step.cause) for step in gap.steps] == [(False, "attention"), (True, None)]
    assert_worded("one-slow-launch", gap)


@pytest.mark.parametrize("launches", [1, 3])
def test_a_gap_from_one_pair_of_launches_has_no_interval_and_is_called_so(launches):
    rows = open_results(RUNS / "moe").at("text/c1")
    run = table(*(replace(row, observations=row.observations[:launches]) for row in rows))
    ((_, gap),) = explained = analyse(run).token_gaps
    assert (gap.range_ms is None) == (launches == 1)
    assert_golden(f"gaps/launches-{launches}.md", to_markdown([gaps(explained, gap_plot(explained, ""))]))


@pytest.mark.parametrize(
    ("point", "other", "named"),
    [("text/c1", "eagle3", ["nvjet_sm90_tst_384x8_64x4_2x1_v_bz_TNT"]), ("text/c32", "draft_model", [])],
)
def test_a_kernel_is_named_only_if_it_is_most_of_the_cause_and_a_tiny_copy_is_no_stand_in(
    point, other, named
):
    rows = {row.cell.labels["speculation"]: row for row in open_results(RUNS / "drafting").at(point)}
    decode = gap_between(rows["ngram"], rows[other]).steps[0]
    assert decode.cause == "drafting"
    assert {each.name for each in decode.kernels if each.name in steps_sentences("B", [decode])} == set(named)


def test_time_that_no_profile_shows_is_unexplained_and_not_called_idle():
    gap = gap_of(stall_ms=1.0)
    assert (gap.parts_ms["mixed"]["idle"], gap.unexplained_ms) == pytest.approx((0, 1))
    assert (gap.steps[0].cause, gap.is_explained) == (None, False)
    assert_worded("unexplained", gap)


@pytest.mark.parametrize("base_stall_ms", [0, 7])
def test_tokens_that_come_far_slower_than_the_steps_are_flagged_and_not_split(base_stall_ms):
    behind = server(attention_ms=1.0, stall_ms=7)
    assert gap_between(server(stall_ms=base_stall_ms).rows[0], behind.rows[0]) is None
    (said,) = (each for each in caveats(behind) if each.code == "profile_misfit")
    assert (said.subject, said.figures["timed_ms"], said.figures["profiled_ms"]) == ("flashinfer", 14, 7)
    assert {each["unprofiled_step_us"] for each in profile_records(behind)} == {None}


@pytest.mark.parametrize(("profiled", "said"), [(0, []), (1, [{"count": 1, "total": 2}]), (2, [])])
def test_a_run_says_when_only_some_cells_have_profiles(profiled, said):
    run = server()
    (one,) = run.rows
    rows = [
        replace(one, cell=replace(one.cell, name=name), profile=one.profile if at < profiled else None)
        for at, name in enumerate("ab")
    ]
    assert [
        each.figures for each in caveats(replace(run, rows=rows)) if each.code == "partly_profiled"
    ] == said


@pytest.mark.parametrize(("machines", "said"), [("aa", []), ("ab", [{"count": 2}])])
def test_a_run_says_when_its_profiles_are_from_several_machines(machines, said):
    run = server()
    rows = [replace(run.rows[0], profiled_on=machine) for machine in machines]
    assert [
        each.figures for each in caveats(replace(run, rows=rows)) if each.code == "profiled_apart"
    ] == said


def test_the_gaps_are_credited_only_to_the_machine_and_cells_that_they_are_from():
    run = results(random.Random(0), axes={"attention": ["a", "b"], "cuda_graphs": ["on", "off"]})
    rows = [
        replace(
            row,
            profiled_on=row.cell.labels["cuda_graphs"],
            observations=[replace(o, machine=("on", "off", "third")[o.block]) for o in row.observations],
        )
        for row in run.rows
    ]
    run = replace(run, rows=rows, machines=[Machine(id=each) for each in ("on", "off", "third")])
    shown = as_explained(run, [pair for pair in compare(run).pairs if pair.context == {"cuda_graphs": "on"}])
    assert [each.id for each in shown.machines] == ["on"]
    assert shown.axes == {"attention": ["a", "b"], "cuda_graphs": ["on"]}


@pytest.mark.parametrize(("tpot_ms", "said"), [(9, True), (9.99, False), (11, False)])
def test_a_gap_that_another_machine_turns_round_says_so(tpot_ms, said):
    def row(run, tpot_ms):
        here, there = run.rows[0].observations[:2]
        unprofiled = replace(there, machine="there", step_mix=None, figures={"mean_tpot_ms": tpot_ms})
        made = [replace(here, machine="here"), unprofiled]
        return replace(run.rows[0], observations=made, profiled_on="here")

    gap = gap_between(row(server(), 10), row(server(attention_ms=2.0), tpot_ms))
    assert gap.measured_ms == pytest.approx(0.6)
    assert gap.turns_elsewhere == said
    assert (profiled_cause(gap, "B", is_ahead=False) == "") == said
    assert_worded("turned-elsewhere" if said else "slower-kernel", gap)


def test_a_host_that_the_profiler_slowed_is_no_misfit():
    run = server(decode_idle_ms=5, stall_ms=1)
    assert "profile_misfit" not in [each.code for each in caveats(run)]
    assert profile_records(run)[0]["unprofiled_step_us"] == pytest.approx(13_400)


def test_a_cause_much_larger_than_its_gap_is_given_its_own_size():
    gap = gap_of(attention_ms=2.0, stall_ms=-0.4)
    assert (gap.steps[0].gap_ms, gap.steps[0].parts_ms["attention"]) == pytest.approx((0.2, 0.6))
    assert_worded("partly-offset", gap)


def test_idle_time_is_never_more_than_the_profile_showed():
    gap = gap_of(prompt_idle_ms=23)
    assert gap.parts_ms["mixed"]["idle"] == pytest.approx((15 - 1) / 8)
    assert (gap.unexplained_ms, gap.is_explained) == (pytest.approx((23 - 15) / 8), False)


def test_accepted_drafts_save_steps_but_no_prompts():
    gap = gap_of(accepted=2)
    assert gap.accepted_ms == pytest.approx(gap.measured_ms) == pytest.approx(-7.4 / 2)
    assert_worded("accepted-drafts", gap)


@pytest.mark.parametrize("other", [{"prompts_per_step": 2}, {"profiled_prompts": 2}])
def test_prompts_that_share_a_step_are_no_slower_matmul(other):
    gap = gap_of(**other)
    assert gap.parts_ms["mixed"]["matmul"] == pytest.approx(0)
    assert gap.mix_ms == pytest.approx(gap.measured_ms)
    assert all(step.alike for step in gap.steps)


def test_a_profile_that_caught_no_prompt_explains_only_the_decode_steps():
    gap = gap_of(profiled_prompts=0, prompt_idle_ms=5)
    assert (list(gap.parts_ms), gap.unexplained_ms) == (["decode"], pytest.approx(4 / 8))


def test_an_idle_decode_without_full_graphs_points_to_their_axis():
    (row,) = server(decode_idle_ms=5).rows
    eager = replace(row, cell=replace(row.cell, effective={"cuda_graphs": "off"}))
    gap = gap_between(server().rows[0], eager)
    assert ("decode", None) in [(each.phase, each.limit) for each in gap.ungraphed]
    assert "decode" not in [each.phase for each in gap_between(server().rows[0], row).ungraphed]
    assert_worded("no-graphs", gap)


@pytest.mark.parametrize(("idle_ms", "name"), [(0.15, "between-kernels"), (5, "host")])
def test_the_gaps_inside_a_graph_are_not_blamed_on_the_host(idle_ms, name):
    gap = gap_of(decode_idle_ms=idle_ms)
    assert (gap.steps[0].cause, gap.steps[0].waits_on_host) == ("idle", name == "host")
    assert_worded(f"idle-{name}", gap)
    verdict = gate(server(), server(decode_idle_ms=idle_ms, slower=0.25), GateRules())
    assert_blamed(f"idle-{name}", verdict)


def test_the_gate_names_the_category_and_the_kernel_that_grew():
    verdict = gate(server(1.0, "xqa"), server(3.5, "native", slower=0.25), GateRules())
    assert_blamed("new-kernel", verdict)
    assert json.loads(to_json(verdict))["checks"][0]["grew"][0] == {
        "phase": "decode",
        "category": "attention",
        "grew_ms": pytest.approx(2.5),
        "step_grew_ms": pytest.approx(2.5),
        "kernels": [{"name": "native", "category": "attention", "base_us": 0, "other_us": 3500}],
        "waits_on_host": False,
    }


def test_the_gate_blames_nothing_without_evidence():
    unprofiled = results(random.Random(1), 0.001, axes=ONE_CELL)
    checks = gate(unprofiled, server(slower=0.25), GateRules()).checks
    assert {(check.outcome, check.grew) for check in checks} == {("regression", None)}
    verdict = gate(server(), server(slower=0.25), GateRules())
    assert all(check.grew == [] for check in verdict.checks)
    assert_blamed("no-cause", verdict)


def test_a_profile_is_held_only_against_the_windows_of_its_own_machine():
    def on_two_machines(here, there):
        first, second = server(**here).rows[0], server(**there).rows[0]
        made = [replace(first.observations[0], machine="a"), replace(second.observations[1], machine="b")]
        return replace(first, observations=made, profiled_on="a")

    gap = gap_between(on_two_machines({}, {}), on_two_machines({"attention_ms": 1.0}, {"stall_ms": 3}))
    assert gap.measured_ms == pytest.approx(-0.4)
    assert gap.is_explained


@pytest.mark.parametrize(("point", "gap_ms"), [("c64", -0.57), ("c128", -1.48)])
def test_where_prompts_leave_no_decode_step_to_time_the_mean_step_is_explained(point, gap_ms):
    """At 128, one cell had such steps in blocks 0 and 1, and the other in block 2."""
    run = open_results(RUNS / "crowded")
    gap = gap_between(*(row for row in run.rows if row.point == f"chat/{point}"))
    assert [step.phase for step in gap.steps] == ["mixed"]
    assert gap.mean_step.gap_ms == pytest.approx(gap_ms, abs=0.01)
    assert gap.mean_step.range_ms[0] < gap_ms < gap.mean_step.range_ms[1] < 0
    assert (gap.is_timed_by_kind, gap.mean_step.cause) == (False, "attention")
    assert_worded(f"mean-step-{point}", gap)


def test_the_mean_step_leaves_out_what_accepted_drafts_save():
    gap = gap_of(attention_ms=2.4, accepted=2)
    assert gap.measured_ms < 0
    assert (gap.mean_step.gap_ms, gap.mean_step.cause) == (pytest.approx(1.0), "attention")


@pytest.mark.parametrize(("noise_ms", "cause"), [(0, "attention"), (2, None)])
def test_a_clear_gap_is_explained_though_neither_kind_of_step_shows_it(noise_ms, cause):
    """The blocks differ in how their time divides, and by `noise_ms` a step in the whole of it."""
    other = server(attention_ms=2.4).rows[0]
    observations = [
        replace(
            each,
            step_mix=msgspec.structs.replace(
                each.step_mix,
                decode_ms=each.step_mix.decode_ms + way,
                total_ms=each.step_mix.total_ms + way * noise_ms * 256,
            ),
        )
        for each, way in zip(other.observations, (-1, 0, 1), strict=True)
    ]
    gap = gap_between(server().rows[0], replace(other, observations=observations))
    assert all(step.unclear for step in gap.steps)
    assert gap.mean_step.cause == cause
    assert_worded(f"unclear-steps-{noise_ms}", gap)


@pytest.mark.parametrize(
    ("other", "is_ahead", "said"),
    [
        ({}, True, ""),
        (
            {"attention_ms": 2.0, "kernel": "xqa"},
            False,
            "spends 0.60 ms more on attention in each decode step and 0.60 ms more in each prefill step",
        ),
        (
            {"attention_ms": 0.4, "prompt_idle_ms": 4.4},
            True,
            "spends 1.0 ms less on attention in each decode step",
        ),
        (
            {"attention_ms": 2.4, "accepted": 2},
            True,
            "gives each request 2.00 tokens per step instead of 1.00, which saves 4.0 ms per token",
        ),
        ({"stall_ms": 1.0}, False, ""),
    ],
)
def test_a_findings_cause_is_the_largest_that_goes_the_way_of_the_gap(other, is_ahead, said):
    assert profiled_cause(gap_of(**other), "B", is_ahead=is_ahead) == (said and f"cause is that B {said}")
    assert profiled_cause(gap_of(**other), "B", is_ahead=not is_ahead) == ""


def test_a_gap_that_is_not_significant_is_given_no_cause():
    gap = replace(gap_of(attention_ms=2.0), range_ms=(-0.1, 1.3))
    assert profiled_cause(gap, "B", is_ahead=False) == ""


def test_without_graphs_the_hosts_time_is_explained_though_no_decode_step_could_be_timed():
    rows = {row.cell.labels["version"]: row for row in open_results(RUNS / "eager").rows if row.profile}
    gap = gap_between(rows["0.35.0"], rows["0.36.0"])
    assert (gap.is_timed_by_kind, gap.is_explained, gap.mean_step.cause) == (False, True, "idle")
    assert gap.mean_step.parts_ms["attention"] == pytest.approx(-0.4, abs=0.05)
    (grew,) = growth(rows["0.35.0"], rows["0.36.0"])
    assert (grew.is_mean, grew.cause, grew.gap_ms) == (True, "idle", pytest.approx(5.7, abs=0.5))
