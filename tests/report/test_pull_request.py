"""The Markdown for a pull request, from figures that are chosen."""

from chosen import CALM, RATE, TTFT, probes, reply, row, table, times

from attnsweep.accuracy.outputs import judge_output
from attnsweep.gate.folders import gate_candidates, joined
from attnsweep.report.document import to_markdown
from attnsweep.report.pages.pull_request import pull_request
from attnsweep.schema.notes import note
from attnsweep.schema.suite import Checks, GateRules

RULES = GateRules(axis="x", metrics=[RATE])


def judged(*rows, also=(), **fields):
    results = table(*rows, gate=RULES, asked_launches=3, **fields)
    verdicts = gate_candidates(results)
    return joined(verdicts).exit_code, to_markdown(pull_request(results, verdicts, also))


def test_each_candidate_gets_its_own_verdict_and_the_worst_is_the_exit_code():
    code, text = judged(row("a"), row("b", times(0.8)), row("c", times(1.25)), row("d", times(1.02)))
    tally, faster, slower, slightly = text.split("\n### ")
    assert tally.startswith("## Regression in 1 of 3 comparisons\n")
    assert "candidate 2's output throughput on w is 20.0% lower" in tally
    assert code == 1
    assert faster.startswith("No regression: candidate 1")
    assert "| Output token throughput (tok/s) | 100 | 125 | +25.0% |" in faster
    assert "| better |" in faster
    assert slower.startswith("Regression: candidate 2")
    assert "is 20.0% lower (95% CI " in slower
    assert slightly.startswith("No regression: candidate 3")
    assert "| worse, within tolerance |" in slightly
    assert ["within the tolerance" in each for each in (faster, slower, slightly)] == [False, False, True]


def test_noise_is_neither_a_pass_nor_a_change():
    code, text = judged(row("a"), row("b", (60, 100, 150)), also=[TTFT])
    assert code == 3
    assert text.startswith("### Inconclusive")
    assert "not significantly different" in text
    assert "starts of each server" in text
    assert [line.split(" | ")[-1] for line in text.splitlines() if "(ms)" in line or "(tok/s)" in line] == [
        "too noisy to tell |",
        "no significant change (not gated) |",
    ]


def test_the_kernel_that_differed_is_named_and_a_users_text_stays_text():
    def ran(kernel):
        return {"effective": {"decode_kernel": kernel}, "notes": [note("quoted", text="<b>|[x](y)")]}

    _, text = judged(row("a", cell=ran("xqa")), row("b", times(1.3), cell=ran("native")))
    assert "| decode kernel | xqa | native | server's log |" in text
    assert text.count(r"- Both: &lt;b>\|\[x\](y)") == 1


def test_a_side_that_failed_is_named_with_its_cause():
    failed = {"status": "failed", "notes": [note("quoted", text="Out of memory.")]}
    code, text = judged(row("a"), row("b", (), **failed))
    assert (code, text.split("\n")[0]) == (1, "### Failed")
    assert "- Candidate: Out of memory." in text
    code, text = judged(row("a", (), **failed), row("b"))
    assert (code, text.split("\n")[0]) == (3, "### Inconclusive")
    assert "The baseline failed to start" in text
    assert "%" not in text


def test_each_command_has_its_own_verdict_across_builds():
    rows = [row({"x": x, "serve": each}, CALM) for x in "ab" for each in ("command1", "command2")]
    _, text = judged(*rows[:3], row({"x": "b", "serve": "command2"}, times(1.5)))
    assert [line for line in text.splitlines() if line.startswith("### ")] == [
        "### No regression: command1",
        "### Regression: command2",
    ]


def test_drift_is_put_down_to_the_baseline_only_if_that_was_the_reference():
    own, other_model = [probes("abab", script=1, wrote=True)], [probes("cdcd", script=2, wrote=True)]
    drifting = [probes(reply("abab", logprob=-1.5), script=1)]
    baseline = row("a", cell={"output": judge_output(own, own, Checks())})
    _, text = judged(baseline, row("b", times(1.001), cell={"output": judge_output(drifting, own, Checks())}))
    assert "the candidate has the same top token as the baseline 100.0% of the time" in text
    _, text = judged(
        baseline, row("b", times(1.001), cell={"output": judge_output(other_model, other_model, Checks())})
    )
    assert "Accuracy was not compared between the two" in text


def test_a_candidate_that_the_budget_did_not_reach_has_not_failed():
    unfinished = note("unfinished", launches="3 launches", count=1, total=2, is_sure=True)
    code, text = judged(row("a"), axes={"x": ["a", "b"]}, unfinished=unfinished)
    assert (code, text.split("\n")[0]) == (3, "### Inconclusive")


def test_a_loss_of_throughput_leads_though_another_regression_comes_first():
    slow_to_start = row("b", figures={TTFT: times(1.5)})
    rules = GateRules(axis="x", metrics=[RATE, TTFT])
    results = table(row("a"), slow_to_start, row("c", times(1.25)), gate=rules, asked_launches=3)
    tally = to_markdown(pull_request(results, gate_candidates(results))[:1])
    assert "Regression in 2 of 2" in tally
    assert "candidate 2's output throughput" in tally
