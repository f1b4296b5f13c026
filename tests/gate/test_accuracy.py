"""When a candidate's output fails the gate."""

import dataclasses
import math

import pytest
from chosen import row, table
from msgspec.structs import replace
from predictions import about, forced, script_for, verdict

from attnsweep.base.errors import ExitCode
from attnsweep.gate.accuracy import check_accuracy
from attnsweep.gate.judge import gate
from attnsweep.gate.verdict import Check
from attnsweep.results.differences import Difference
from attnsweep.schema.accuracy import Retrieval
from attnsweep.schema.metrics import KL
from attnsweep.schema.notes import note
from attnsweep.schema.suite import GateRules

OLD, NEW = ({"versions": {"vllm": each}} for each in "12")
UPGRADE = Difference("vllm", "1", "2", "software")


def side(kl, asked="fp8", script=None):
    probes = forced(about(kl) if isinstance(kl, float) else kl, script=script.script if script else 1)
    output = verdict(probes, script, max_logprob_distance=9)
    return table(row(cell={"output": output, "asked": {"kv_cache": asked}}))


def gated(baseline, candidate):
    found = gate(baseline, candidate, GateRules(metrics=["output_throughput"]))
    codes = [each.detail.code for each in found.checks if each.outcome != "pass"]
    assert found.exit_code == (ExitCode.FAILED if codes else ExitCode.FINE)
    return codes


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0.007, 0.007, []),
        (0.0137, 0.0172, []),  # two healthy backends
        (0.00001, 0.001, []),  # another 16-bit kernel
        (0.014, 0.007, []),
        (0.007, 0.014, ["drift_grew"]),
        (0.007, [0.0001, 0.06, 0.0001, 0.0001], []),  # one prompt proves nothing
        (0.021, 0.023, ["barred"]),
        (0.007, math.log(1.27), ["barred", "drift_grew"]),
    ],
)
def test_drift_fails_when_it_has_clearly_grown_or_is_over_max_kl(before, after, expected):
    assert gated(side(before), side(after)) == expected


def test_a_mean_that_is_over_max_kl_by_no_more_than_chance_is_inconclusive():
    """A healthy FP8 cache measured so on an H100 with 512 tokens, and 0.018 with 3,072."""
    candidate = side(about(0.0222, spread=0.4))
    found = gate(side(0.017), candidate, GateRules(metrics=["output_throughput"]))
    (check,) = (each for each in found.checks if each.outcome != "pass")
    assert (found.exit_code, check.detail.causes[0].code) == (ExitCode.INCONCLUSIVE, "maybe_over_max_kl")
    assert not candidate.rows[0].contends


def test_a_candidate_that_asks_for_fp8_is_held_only_to_max_kl():
    assert gated(side(0.0007, "bf16"), side(0.017)) == []
    assert gated(side(0.0007, "bf16"), side(0.04)) == ["barred"]


def test_max_kl_holds_where_the_baseline_has_no_drift():
    assert gated(table(row()), side(0.04)) == ["barred"]
    assert gated(table(row()), side(0.01)) == []


def test_harm_to_every_cell_shows_between_the_two_references():
    def run_whose_reference_drifts(kl):
        script = replace(forced(about(kl)), wrote=True, script=2)
        return side(kl, script=script)

    baseline = side(0.0001, script=script_for(forced(about(0.0))))
    assert gated(baseline, run_whose_reference_drifts(0.001)) == []
    assert gated(baseline, run_whose_reference_drifts(math.log(1.27))) == ["reference_moved"]


def held(own, script=None, *, name="a", point="p", workload="w", max_kl=0.022, **cell):
    output = verdict(own, script, max_logprob_distance=9, max_kl=max_kl)
    return row(name, point=point, workload=workload, cell={"output": output} | cell)


def drifting(*by_length, **fields):
    """Every prompt has the same KL, which leaves no doubt of it."""
    return held(forced(*([kl] * 6 for kl in by_length)), **fields)


def checked(*pairs):
    return check_accuracy(pairs, [other for _, other in pairs])


def outcomes(*pairs):
    return [each.outcome for each in checked(*pairs)]


def near(kl):
    return pytest.approx(kl, abs=1e-5)


def of_kl(outcome, **fields):
    return Check(cell="a", point="p", metric=KL, outcome=outcome, **fields)


def test_growth_is_given_with_both_figures_and_only_a_regression_with_what_changed():
    before = drifting(0.002, **OLD)
    assert checked((before, drifting(0.003, **NEW))) == [
        of_kl("pass", baseline=near(0.002), candidate=near(0.003))
    ]
    grew = note("drift_grew", length=512, allowed=near(0.0044))
    assert checked((before, drifting(0.01, **NEW))) == [
        of_kl("regression", baseline=near(0.002), candidate=near(0.01), detail=grew, changed=[UPGRADE])
    ]


@pytest.mark.parametrize(("before", "allowed"), [(0.01, 0.1 / 5), (0.09, 0.09 / 4)])
def test_drift_may_grow_by_a_fifth_of_max_kl_or_a_quarter_of_itself_if_that_is_more(before, allowed):
    def outcome(share):
        return outcomes((drifting(before), drifting(before + share * allowed, max_kl=0.1)))[-1]

    assert [outcome(0.99), outcome(1.01)] == ["pass", "regression"]


@pytest.mark.parametrize("setting", ["kv_cache", "weights", "dtype"])
def test_growth_that_another_precision_explains_passes_and_says_so(setting):
    (check,) = checked((drifting(0.001), drifting(0.02, asked={setting: "fp8"})))
    assert (check.outcome, check.detail) == ("pass", note("other_precision"))


def test_a_side_with_one_prompt_cannot_show_growth():
    assert outcomes((held(forced([0.001])), drifting(0.02))) == ["pass"]
    assert outcomes((drifting(0.001), held(forced([0.02])))) == ["pass"]


def test_the_more_cells_are_checked_the_more_growth_each_must_show():
    def among(count):
        others = [(drifting(0.001, name=f"c{at}"),) * 2 for at in range(count - 1)]
        return outcomes((drifting(0.001), held(forced(about(0.0076, spread=0.4)))), *others)[0]

    assert [among(1), among(4)] == ["regression", "pass"]


def test_each_length_of_a_cell_is_checked_once_at_its_first_point():
    sides = drifting(0.001, 0.001), drifting(0.001, 0.02)
    points = {"p": "w", "q": "w", "r": "ww"}
    pairs = [[dataclasses.replace(each, point=p, workload=w) for each in sides] for p, w in points.items()]
    assert [(each.point, each.outcome) for each in checked(*pairs)] == [("p", "pass"), ("r", "regression")]


def test_drifts_that_were_measured_in_unlike_ways_are_not_compared():
    decoded, prefilled, greedy = (
        held(forced(about(0.001), method=each)) for each in ("decode", "prefill", "greedy")
    )
    assert outcomes((decoded, prefilled)) == outcomes((greedy, greedy)) == ["pass"]
    assert checked((decoded, greedy)) == checked((greedy, decoded)) == []
    assert checked((decoded, drifting(0.001, 0.001, workload="ww"))) == []


def test_a_barred_cell_is_told_once_with_its_worst_drift_unless_it_is_broken_anyway():
    rows = [drifting(0.02, 0.04, point=point, max_kl=0.03) for point in "pq"]
    failed = dataclasses.replace(drifting(0.04, name="b"), status="failed")
    why = note("barred", "", note("over_max_kl", length=1024, found=near(0.04), allowed=0.03))
    assert check_accuracy([], [*rows, failed]) == [
        of_kl("over limit", candidate=near(0.04), limit=0.03, detail=why)
    ]


def test_a_cell_that_is_barred_for_its_answers_is_given_no_kl():
    ours, theirs = (Retrieval(prompt_len=512, digest=1, found=[each] * 9) for each in (False, True))
    own = forced(about(0.001), retrieval=ours)
    (check,) = check_accuracy([], [held(own, script_for(own, retrieval=theirs))])
    assert (check.metric, check.outcome, check.candidate) == ("accuracy", "over limit", None)
    assert [each.code for each in check.detail.causes] == ["retrieval_lost"]


def with_reference(*by_length, digest, **fields):
    """A cell that agrees with its own run's reference, which has these KLs from a fair coin."""
    own = forced(*by_length, script=digest)
    return held(own, replace(own, wrote=True), **fields)


def moved(*pairs):
    return [each for each in checked(*pairs) if each.outcome != "pass"]


def test_a_reference_that_moved_is_told_once_at_its_worst_length():
    before = with_reference(*[about(0)] * 3, digest=1, **OLD)
    after = with_reference(about(0.05), about(0.2), about(0.1), digest=2, **NEW)
    unchecked = row("b"), row("b")
    why = note("reference_moved", length=1024, found=near(0.2), allowed=0.022)
    assert moved(unchecked, (before, after), (before, after)) == [
        of_kl("regression", candidate=near(0.2), detail=why, changed=[UPGRADE])
    ]


def test_a_reference_has_moved_only_if_its_completions_differ_and_its_whole_interval_is_over_max_kl():
    fair = with_reference(about(0), digest=1)
    assert moved((fair, with_reference(about(0.2), digest=1))) == []
    assert moved((with_reference(about(0), digest=None), with_reference(about(0.2), digest=2))) == []
    for doubtful in (about(0.03, spread=0.9), [0.2]):
        assert moved((fair, with_reference(doubtful, digest=2))) == []
