"""Each check that the gate makes, and what it says."""

import itertools
import re
from dataclasses import replace

import msgspec
import pytest
from chosen import RATE, TTFT, geometric_mean, row, table, times, unpaired_ratio
from simulated import traffic

from attnsweep.accuracy.outputs import OutputVerdict
from attnsweep.base.errors import UserError
from attnsweep.gate.judge import gate
from attnsweep.gate.verdict import Check, Verdict
from attnsweep.results.differences import Difference
from attnsweep.schema.launch import Machine
from attnsweep.schema.notes import note
from attnsweep.schema.profile import KernelTime, Profile, ProfiledStep, RankProfile, StepMix
from attnsweep.schema.suite import GateRules
from attnsweep.schema.workload import Workload
from attnsweep.stats.intervals import Variance
from attnsweep.stats.ratios import Level

DRIFTING = (100, 120, 140)
OLD, NEW = ({"versions": {"vllm": each}} for each in "12")
UPGRADE = Difference("vllm", "1", "2", "software")
GRAPHS = {"cuda_graphs": "full"}


def gated(before, after, *, interleaved=False, most_launches=None, metrics=(TTFT,), **rules):
    """A side is results, a row or a list of rows."""

    def side(rows):
        return rows if hasattr(rows, "rows") else table(*rows if isinstance(rows, list) else [rows], axes={})

    sides = [side(before), side(after)]
    if interleaved:
        sides = [replace(each, rows=[replace(own, run="one") for own in each.rows]) for each in sides]
    rules = GateRules(metrics=list(metrics), **{"given": ["threshold"]} | rules)
    return gate(*sides, rules, interleaved=interleaved, most_launches=most_launches)


def only(*sides, **options):
    (check,) = gated(*sides, **options).checks
    return check


def of_status(outcome, detail, cell="a", **fields):
    return Check(cell=cell, point="p", metric="status", outcome=outcome, detail=detail, **fields)


def sent(**fields):
    return msgspec.structs.replace(traffic(), **fields)


def test_a_regression_is_given_with_its_figures_its_interval_and_what_changed():
    for metric, before, after in ((TTFT, 100, 125), (RATE, 100, 80)):
        sides = table(row(cell=OLD), source="old"), table(row("a", times(1.25), cell=NEW), source="new")
        verdict = gated(*sides, metrics=[metric])
        ratio = unpaired_ratio(times(after), times(before))
        figures = {"baseline": before, "candidate": after, "change": after / before - 1}
        figures |= {"low": ratio.low - 1, "high": ratio.high - 1}
        near = {name: pytest.approx(value, rel=1e-5) for name, value in figures.items()}
        assert verdict.checks == [
            Check(
                cell="a",
                point="p",
                metric=metric,
                outcome="regression",
                launches=3,
                changed=[UPGRADE],
                **near,
            )
        ]
        assert (verdict.baseline, verdict.candidate, verdict.exit_code) == ("old", "new", 1)


def test_a_pass_blames_nothing_but_names_what_differs():
    verdict = gated(row(cell=OLD), row("a", times(0.5), cell=NEW))
    assert (verdict.exit_code, verdict.checks[0].changed, verdict.launches_needed) == (0, [], None)
    assert verdict.notes == [note("sides_differ", differences=["vllm: 1 -> 2"])]


def test_a_threshold_is_a_share_of_the_baseline_whichever_way_is_worse():
    for metric, edge in ((TTFT, 1.2), (RATE, 1 / 0.8)):
        for rules in ({"threshold": 0.2}, {"thresholds": {metric: 0.2}}):
            found = [
                only(row(), row("a", times(edge * by)), metrics=[metric], **rules) for by in (0.999, 1.001)
            ]
            assert [check.outcome for check in found] == ["pass", "regression"]
    assert only(row(), row("a", times(9)), metrics=[RATE], threshold=0.95).outcome == "pass"


def test_the_tolerance_follows_the_threshold_unless_it_is_set():
    noisy = row("a", (95, 100, 105))  # against itself, this rules out 9.1%
    assert (
        only(noisy, noisy, threshold=0.056).outcome == only(noisy, noisy, tolerance=0.095).outcome == "pass"
    )
    for rules in ({"threshold": 0.053}, {"tolerance": 0.085}):
        verdict = gated(noisy, noisy, **rules)
        assert (verdict.exit_code, verdict.launches_needed) == (3, 4)


def test_interleaved_sides_are_paired_in_the_blocks_that_both_hold():
    before, after = row("a", (*DRIFTING, 1, None)), row("a", (110, 133, 153, None, 1))
    check, ratio = (
        only(before, after, interleaved=True, drift=0.5),
        geometric_mean([1.1, 133 / 120, 153 / 140]),
    )
    assert (check.outcome, check.low) == ("regression", pytest.approx(ratio.low - 1))
    assert only(before, after).outcome == "inconclusive"
    rules = GateRules(metrics=[TTFT])
    assert gate(table(row("a", DRIFTING)), table(row("a", times(1.1, DRIFTING))), rules).exit_code == 3


def test_a_spoiled_block_neither_raises_an_alarm_nor_hides_one():
    for interleaved in (False, True):
        for factor, spoiled_ms, outcome in ((1, 900, "pass"), (1.2, 10, "regression")):
            after = row("a", [*times(factor), spoiled_ms], spoiled=[3])
            check = only(row("a", [*times(1), 100]), after, interleaved=interleaved)
            assert (check.outcome, check.candidate) == (outcome, pytest.approx(100 * factor, rel=1e-5))


def test_a_metric_without_enough_data_is_inconclusive_and_says_why():
    spoiled, empty = row(spoiled=range(3)), row("a", [None])
    for sides in ((spoiled, row()), (row(), spoiled)):
        assert (only(*sides).outcome, only(*sides).detail) == ("inconclusive", note("only_spoiled"))
    check = gated([row(), row("b")], [empty, row("b")]).checks[0]
    assert (check.outcome, check.detail, check.change) == ("inconclusive", note("no_samples"), None)
    check = only(row(), row("a", [150]))
    assert (check.outcome, check.detail) == ("inconclusive", note("no_interval"))
    assert check.change == pytest.approx(0.5, rel=1e-5)


def test_a_fall_to_zero_is_a_regression_and_a_baseline_of_zero_is_no_pass():
    def capacity(rps):
        return row(settings=sent(limits_ms={"p99_ttft_ms": 1}), figures={"capacity_rps": [rps] * 3})

    fallen = only(capacity(0.5), capacity(0), metrics=["capacity_rps"])
    assert (fallen.outcome, fallen.change) == ("regression", pytest.approx(-1))
    check = only(capacity(0), capacity(5), metrics=["capacity_rps"])
    assert (check.outcome, check.detail, check.candidate) == (
        "inconclusive",
        note("baseline_of_zero"),
        pytest.approx(5),
    )


def test_two_runs_on_one_machine_may_wander_by_a_hundredth_unless_a_drift_is_set():
    def outcome(factor, **options):
        return only(row(), row("a", times(factor)), threshold=0.001, **options).outcome

    assert [outcome(1.012), outcome(1.013)] == ["pass", "regression"]
    assert outcome(1.005, drift=0) == outcome(1.005, interleaved=True) == "regression"


def test_a_slowdown_that_only_its_group_shows_says_so():
    noisy = dict(zip("abcdef", itertools.permutations((97, 100, 103)), strict=True))
    sides = [[row(name, times(factor, own)) for name, own in noisy.items()] for factor in (1, 1.06)]
    assert {(c.outcome, c.detail) for c in gated(*sides).checks} == {("regression", note("shared_slowdown"))}
    apart = [[replace(each, point=each.cell.name) for each in side] for side in sides]
    assert "regression" not in {check.outcome for check in gated(*apart).checks}


def test_a_metric_is_checked_only_where_the_point_has_it():
    def checked(settings, *metrics):
        figures = dict.fromkeys(["median_tpot_ms", "p99_itl_ms", "request_goodput", "capacity_rps"], times(1))
        rows = [row(settings=settings), row("b", figures=figures)]
        return [c.metric for c in gated(rows, rows, metrics=metrics).checks if c.cell == "a"]

    assert checked(traffic(output_len=(1, 1)), TTFT, "median_tpot_ms", "p99_itl_ms") == [TTFT]
    assert checked(traffic(output_len=(1, 2)), "median_tpot_ms") == ["median_tpot_ms"]
    assert checked(traffic(), "request_goodput") == []
    assert checked(sent(goodput_ms={"ttft": 1}), "request_goodput") == ["request_goodput"]


def test_a_metric_that_only_the_baseline_has_at_a_point_is_no_pass():
    having = [row(name, figures={"request_goodput": times(1)}) for name in "ab"]
    assert gated(having, [row(), having[1]], metrics=["request_goodput"]).exit_code == 3


def test_a_named_metric_that_a_side_lacks_is_refused_but_a_default_one_is_not():
    having = row(figures={"p99_ttft_ms": times(1)})
    for sides in ((row(), having), (having, row())):
        with pytest.raises(UserError, match="has p99_ttft_ms or p90_ttft_ms to compare"):
            gated(*sides, metrics=[TTFT, "p99_ttft_ms"], thresholds={"p90_ttft_ms": 0.1})
    assert gate(table(row()), table(row()), GateRules()).exit_code == 3


def test_goodput_scored_by_other_limits_is_refused():
    sides = [
        row(
            settings=sent(goodput_ms={"ttft": ms, "tpot": ms}),
            figures={"request_goodput": times(1)},
            cell=cell,
        )
        for ms, cell in ((1, OLD), (2, NEW))
    ]
    assert only(*sides).outcome == "pass"
    with pytest.raises(UserError, match=r"at p: goodput.ttft: 1 -> 2; goodput.tpot: 1 -> 2\.$"):
        gated(*sides, metrics=["request_goodput"])


def test_a_cell_that_got_worse_in_status_is_broken_with_its_reasons():
    why = {"cell": NEW | {"notes": [note("of_cell")]}, "notes": [note("of_row")]}
    causes = note("of_cell"), note("of_row")
    for was, now, detail in (
        ("ok", "incorrect", note("newly", "", *causes, status="incorrect")),
        ("ok", "degraded", note("newly", "", *causes, status="degraded")),
        ("degraded", "failed", note("newly", "", *causes, status="failed")),
        ("unsupported", "failed", note("other_status", "", *causes, status="failed", was="unsupported")),
    ):
        checks = gated(row(status=was, cell=OLD), row(status=now, **why)).checks
        assert checks[0] == of_status("broken", detail, changed=[UPGRADE])
        assert len(checks) == 1 + (now == "degraded")
    assert only(row(status="degraded"), row(status="degraded")).outcome == "pass"
    assert only(row(), []) == of_status("broken", note("missing"))


def test_a_cell_that_never_worked_is_skipped_and_alone_is_no_pass():
    nothing = Check(
        cell="all", point="all", metric="status", outcome="inconclusive", detail=note("nothing_compared")
    )
    assert gated(row(status="failed", cell=OLD), row(status="failed", cell=NEW)).checks == [
        of_status("skipped", note("on_both_sides", status="failed")),
        nothing,
    ]
    assert gated(row(status="unsupported"), []).checks[0] == of_status("skipped", note("unsupported_before"))
    assert only(row(status="failed"), row()) == of_status(
        "inconclusive", note("stale_baseline", status="failed")
    )


def test_a_new_cell_fails_the_gate_only_if_it_is_broken():
    for status, outcome in (("ok", "skipped"), ("unsupported", "skipped"), ("failed", "broken")):
        checks = gated(row(), [row(), row("b", status=status)]).checks
        assert checks[1:] == [of_status(outcome, note("new_row", status=status), "b")]


def test_losing_a_larger_share_of_the_requests_is_broken():
    def losing(failed, completed, **fields):
        return row(figures={"failed": [failed, 0, 0], "completed": [completed, 0, 0]}, **fields)

    assert only(losing(1, 9), losing(2, 18)).outcome == only(losing(0, 0), losing(0, 0)).outcome == "pass"
    assert gated(losing(2, 98), losing(1, 9, notes=[note("why")])).checks[0] == of_status(
        "broken", note("losing_requests", "", note("why"), count=1, was=2)
    )
    assert gated(losing(1, 1), losing(1, 0)).exit_code == 1


def test_output_that_is_no_longer_checked_is_no_pass():
    unchecked = row(cell={"output": OutputVerdict(verdict="not checked", reasons=[note("checks_off")])})
    for verdict in ("passed", "reference"):
        checked = row(cell={"output": OutputVerdict(verdict=verdict)})
        detail = note("no_longer_checked", "", note("checks_off"))
        assert gated(checked, unchecked).checks[0] == of_status("inconclusive", detail)
        assert [gated(checked, each).exit_code for each in (unchecked, checked)] == [3, 0]


def test_a_limit_is_a_ceiling_on_latency_and_a_floor_on_throughput():
    steady = row("a", figures=dict.fromkeys([RATE, "p99_ttft_ms"], (1, 1, 1)))
    for metric, code, beyond in (("p99_ttft_ms", "at_most", 0.99), (RATE, "at_least", 1.01)):
        for limit, outcome in ((1, "pass"), (beyond, "over limit")):
            verdict = gated(row(), steady, limits={metric: limit})
            said = {"candidate": 1, "limit": limit, "detail": note(code, metric, limit=limit)}
            assert verdict.checks[1:] == [Check(cell="a", point="p", metric=metric, outcome=outcome, **said)]
            assert verdict.exit_code == (outcome != "pass")


def test_a_limit_with_no_samples_is_never_met():
    rows = [row("a"), row("b", [None] * 3), row("c", spoiled=range(3)), row("d", status="failed")]
    limit = note("at_most", TTFT, limit=500)
    assert [(c.outcome, c.detail) for c in gated(rows, rows, limits={TTFT: 500}).checks if c.limit] == [
        ("pass", limit),
        ("inconclusive", note("limit_unmeasured", "", limit)),
        ("inconclusive", note("limit_spoiled", "", limit)),
    ]
    with pytest.raises(UserError, match="run has no p99_ttft_ms or capacity_rps, so"):
        gated(rows, rows, limits={"p99_ttft_ms": 1, "capacity_rps": 1})
    assert only(row(), row(status="failed"), limits={"p99_ttft_ms": 1}).outcome == "broken"


def test_a_capacity_limit_holds_only_searched_points():
    rows = [row(settings=sent(limits_ms={"p99_ttft_ms": 1}), figures={"capacity_rps": (4, 4, 4)}), row("b")]
    checks = gated(rows, rows, limits={"capacity_rps": 5}).checks
    assert [(check.cell, check.outcome) for check in checks if check.limit] == [("a", "over limit")]


def test_a_gate_that_can_measure_more_passes_early_only_on_stronger_evidence():
    sides = row(), row("a", (98.5, 100, 101.5))  # it rules out 2.7% at 95%, and 6.5% at 99%
    found = [only(*sides, interleaved=True, most_launches=most).outcome for most in (None, 3, 4)]
    assert found == ["pass", "pass", "inconclusive"]


def undecided(*others, **launches):
    checks = [
        Check(cell=cell, point="p", metric=TTFT, outcome="inconclusive", launches=count, launches_needed=99)
        for cell, count in launches.items()
    ]
    return Verdict(baseline="", candidate="", checks=[*checks, *others], notes=[])


def test_the_undecided_cells_with_the_fewest_launches_get_more_first():
    def look(verdict, **asked):
        return verdict.next_look([3, 6, 9], asked)

    assert look(undecided(of_status("pass", None, "c"), a=3, b=5, d=6)) == ({"a", "b"}, 6)
    assert look(undecided(a=6, b=9)) == ({"a"}, 9)
    assert look(undecided(a=9)) is look(undecided(of_status("inconclusive", None))) is None
    assert look(undecided(of_status("broken", None), a=3)) is None


def test_a_spoiled_launch_does_not_keep_a_cell_from_its_further_ones():
    assert undecided(a=2, b=3).next_look([3, 6, 9], {}) == ({"a", "b"}, 6)
    assert undecided(a=5).next_look([3, 6, 9], {"a": 6}) == ({"a"}, 9)
    assert undecided(a=8).next_look([3, 6, 9], {"a": 9}) is None
    assert undecided(*undecided(a=2).checks, a=6).next_look([3, 6, 9], {}) == ({"a"}, 9)


def test_against_a_level_one_launch_is_enough_and_more_are_not_asked_for():
    def against(factor, deviation):
        level = Level([50, 200], Variance(deviation**2, 20))
        return only(row("a", [1], levels={TTFT: level}), row("a", [100 * factor]), threshold=0.001)

    slow, unsure = against(1.005, 1e-4), against(1, 0.1)
    assert (slow.outcome, slow.baseline, slow.change) == (
        "regression",
        pytest.approx(100),
        pytest.approx(0.005),
    )
    assert (unsure.outcome, unsure.launches_needed) == ("inconclusive", None)


def elsewhere(before, after, factor=1.2, metric=RATE, **rules):
    moved = table(row("a", times(factor), cell={"effective": after}), machines=[Machine(id="b")])
    return gated(table(row(cell={"effective": before})), moved, metrics=[metric], **rules)


def test_on_another_machine_a_cell_is_card_bound_only_by_evidence_on_both_sides():
    verdict = elsewhere(GRAPHS, GRAPHS)
    assert (verdict.exit_code, verdict.notes) == (1, [note("other_machine", shared=0.1, own=1.0)])
    waiting = GRAPHS | {"async_scheduling": "off"}
    for case in ((GRAPHS, {}), ({}, GRAPHS), (waiting, waiting), (GRAPHS, GRAPHS, 1.2, TTFT)):
        (check,) = elsewhere(*case).checks
        assert (check.outcome, check.detail) == ("inconclusive", note("may_be_the_host"))
    assert elsewhere({}, {}, interleaved=True).exit_code == 1


def test_a_drift_that_is_set_replaces_the_usual_allowance_and_what_it_excused_is_told():
    assert elsewhere({}, {}, drift=0).exit_code == 1
    verdict = elsewhere({}, {}, 1.05, TTFT, drift=0.04, tolerance=0.1)
    assert (verdict.exit_code, verdict.notes) == (
        0,
        [note("drift", allowed=0.04, credited=pytest.approx(0.04))],
    )
    assert elsewhere({}, {}, 1.004, drift=0.04).notes == gated(row(), [], drift=0.04).notes == []


def test_what_weakens_the_verdict_is_noted_once():
    unknown = table(row(), machines=[], device=None, imported=True, notes=[note("one_server")])
    for sides in ((unknown, table(row(), notes=[note("own")])), (table(row()), unknown)):
        assert gated(*sides).notes == [note("machine_unknown"), note("one_server"), note("gpu_unnamed")]
    doubtful = row(cell={"dummy_weights": True}, spoiled=[0])
    assert gated(doubtful, doubtful).notes == [
        note("speed_only"),
        note("remarks", "a at p", remarks=["spoiled"]),
    ]


def profiled(factor=1, kernels_us=(1000,), idle_us=0, replies=8, timed_ms=None, blocks=0):
    """Its steps are 5 ms of matmul, and attention kernels of these lengths."""
    us = {"attention": sum(kernels_us), "matmul": 5000, "idle": idle_us}
    step = ProfiledStep(prompts=0, prompt_tokens=0, replies=replies, reply_tokens=replies, us=us)
    kernels = [
        KernelTime(name=f"k{at}", phase="decode", category="attention", us_per_step=each, calls_per_step=1)
        for at, each in enumerate(kernels_us)
    ]
    made = row(
        "a",
        times(factor),
        profile=Profile(point="p", ranks=[RankProfile(name="0", steps=[step], kernels=kernels)]),
    )
    mix = timed_ms and StepMix(
        replies=1,
        tokens=9,
        steps=9,
        total_ms=9 * timed_ms,
        mixed_steps=0,
        prompt_tokens=0,
        decode_ms=timed_ms,
    )
    return replace(
        made, observations=[replace(o, step_mix=mix, block=o.block + blocks) for o in made.observations]
    )


def test_a_regression_names_the_kernels_that_grew_most():
    for kernels_us, names in (((1000, 1700, 210, 90), "k1 k2"), ((1400, 600, 550, 450), "k1 k2 k3")):
        (grew,) = only(profiled(), profiled(2, kernels_us, idle_us=500)).grew
        assert (grew.phase, grew.cause, grew.cause_ms, grew.gap_ms) == ("decode", "attention", 2, 2.5)
        assert [kernel.name for kernel in grew.kernels] == names.split()
    assert only(profiled(), profiled(1, [3000])).grew is only(profiled(), row("a", times(2))).grew is None


def test_steps_that_shrank_or_differ_in_size_or_only_idled_under_the_profiler_are_not_blamed():
    for other in ({"kernels_us": [100]}, {"kernels_us": [3000], "replies": 16}, {"idle_us": 2000}, {}):
        assert only(profiled(), profiled(2, **other)).grew == []
    (grew,) = only(profiled(timed_ms=6), profiled(2, idle_us=2000, timed_ms=6.5, blocks=5)).grew
    assert (grew.cause, grew.cause_ms) == ("idle", pytest.approx(0.5))


def cut_short(launches, is_sure=True):
    return table(row(), unfinished=note("unfinished", launches=launches, is_sure=is_sure))


def test_a_side_that_is_known_to_be_unfinished_is_told_once_and_the_candidate_first():
    whole, why = table(row()), note("gate_unfinished", launches="2")
    for sides in ((cut_short("2"), whole), (whole, cut_short("2")), (cut_short("1"), cut_short("2"))):
        assert gated(*sides).checks[1:] == [
            Check(cell="all", point="all", metric="status", outcome="inconclusive", detail=why)
        ]
    assert only(whole, cut_short("2", is_sure=False)).outcome == "pass"


def test_a_cell_that_the_candidates_runner_excludes_is_skipped_only_within_one_sweep():
    sides = table(row(), row("b")), table(row(), planned=[{"x": "a"}])
    skipped = of_status("skipped", note("excluded_from_candidate"), "b")
    assert gated(*sides, interleaved=True).checks[0] == skipped
    assert gated(*sides).checks[0] == of_status("broken", note("missing"), "b")


def test_a_point_of_conversations_is_held_to_a_limit_on_their_rate_only_if_it_has_one():
    search = sent(workload=Workload(dataset="agent"), limits_ms={TTFT: 9})
    rows = [row(settings=search, figures={"capacity_rps": times(1)}), row("b", settings=search)]
    rows.append(row("c", settings=sent(limits_ms={TTFT: 9})))
    checks = gated(rows, rows, metrics=[], limits={"capacity_rps": 500}).checks
    assert {c.cell: c.outcome for c in checks if c.limit} == {"a": "over limit", "c": "inconclusive"}


def test_each_sides_own_labels_are_noted():
    assert gated(table(row(), labels={"commit": "1"}), table(row(), labels={"commit": "2"})).notes == [
        note("run_labels", "baseline", labels=["commit=1"]),
        note("run_labels", "candidate", labels=["commit=2"]),
    ]


def test_a_gate_on_endpoints_says_so():
    assert gated(*[table(row(), engine="endpoint")] * 2).notes == [note("endpoints")]


def test_an_untested_release_on_either_side_is_noted():
    unknown, future = row(), row(cell={"versions": {"vllm": "99.0.0"}})
    for sides in ((unknown, future), (future, unknown)):
        assert [each.code for each in gated(*sides).notes] == ["untested_release"]


def test_a_cells_title_has_the_version_of_flash_attention_on_each_side():
    def ran(name, version):
        return row(name, cell={"effective": {"attention": "flash_attn", "flash_attn_version": version}})

    verdict = gated([ran("a", "2"), ran("gone", "2")], [ran("a", "3"), ran("new", "3")])
    versions = {each.cell: re.findall(r"\d", verdict.title(each)) for each in verdict.checks}
    assert versions == {"a": ["2", "3"], "gone": ["2"], "new": ["3"]}
    assert verdict.title(of_status("inconclusive", None, "all")) == "all"
