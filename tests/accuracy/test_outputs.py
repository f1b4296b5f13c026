"""What the verdict on a cell's output holds besides its name."""

import pytest
from chosen import probes
from msgspec.structs import replace
from predictions import about, forced, script_for, verdict

from attnsweep.accuracy.outputs import judge_output
from attnsweep.schema.accuracy import Retrieval, TaskScores
from attnsweep.schema.notes import note
from attnsweep.schema.suite import Checks


def facts(found, digest=1):
    return Retrieval(prompt_len=4096, digest=digest, found=found)


def task(scores, name="gsm8k"):
    return TaskScores(task=name, metric="exact", scores={str(at): each for at, each in enumerate(scores)})


def test_a_clear_loss_is_told_with_its_counts_and_its_task_or_length():
    ours, theirs = [False] * 12 + [True] * 4, [True] * 15 + [False]
    own = forced(about(0.001), retrieval=facts(ours), tasks=[task(ours)])
    found = verdict(own, script_for(own, retrieval=facts(theirs), tasks=[task(theirs)]))
    counts = {"lost": 12, "gained": 1, "total": 16}
    assert (found.verdict, found.reasons) == (
        "inaccurate",
        [note("retrieval_lost", length=4096, **counts), note("task_lost", "gsm8k", **counts)],
    )
    assert [(each.metric, each.score, each.reference_score) for each in found.flips] == [
        ("", 4 / 16, 15 / 16),
        ("exact", 4 / 16, 15 / 16),
    ]
    low, high = found.flips[0].change_range
    assert low < -11 / 16 < high < 0


def test_only_questions_that_the_reference_was_asked_too_are_compared():
    own = forced(about(0.001), retrieval=facts([False] * 9), tasks=[task([0] * 9, "new"), task([1] * 9)])
    found = verdict(own, script_for(own, retrieval=facts([True] * 9, digest=2), tasks=[task([1] * 4)]))
    (same,) = found.flips
    assert (found.verdict, same.task, same.questions, same.change_range) == ("passed", "gsm8k", 4, None)
    assert verdict(own).flips == []


def test_a_length_that_is_clearly_over_max_kl_outweighs_a_higher_one_that_may_not_be():
    found = verdict(forced(about(0.025), about(0.03, spread=0.9)))
    assert [(each.code, each.figures["length"]) for each in found.reasons] == [("over_max_kl", 512)]


def test_of_the_lengths_over_max_kl_only_the_worst_is_told():
    found = verdict(forced(about(0.03), about(0.05), about(0.04)), max_kl=0.01)
    assert found.reasons == [note("over_max_kl", length=1024, found=found.worst.kl.value, allowed=0.01)]
    assert found.max_kl == 0.01


def test_a_drift_of_just_max_kl_passes():
    own = forced(about(0.01))
    assert verdict(own, max_kl=verdict(own).worst.kl.value).verdict == "passed"


def test_a_workload_has_the_drift_at_its_own_length_and_none_if_it_was_not_probed():
    found = verdict(forced(about(0.001), about(0.002)))
    assert [found.at("w"), found.at("ww"), found.at("other")] == [*found.drift, None]


def test_in_older_folders_the_longest_length_stands_for_every_workload():
    own = forced(*[about(0.001)] * 3)
    own = replace(own, contexts=[replace(each, workloads=[]) for each in own.contexts])
    assert verdict(own).at("any").prompt_len == 1536


def test_an_incorrect_cell_keeps_the_figures_that_show_it():
    own = forced(about(2.0), retrieval=facts([True]))
    reference = [script_for(own, retrieval=facts([True])), forced(about(0.0005))]
    found = judge_output([own], reference, Checks(max_kl=0.5))
    assert (found.verdict, found.max_kl, len(found.flips)) == ("incorrect", 0.5, 1)
    assert [found.drift[0].kl.value, found.floor[0].kl.value] == pytest.approx([2, 0.0005], abs=1e-4)


def test_an_incorrect_cells_text_is_shown_beside_the_references():
    found = judge_output([probes("az")], [probes("ab")], Checks())
    assert (found.verdict, found.sample, found.reference_sample) == ("incorrect", "az", "ab")


def test_the_last_launch_is_judged_unless_an_earlier_one_wrote_the_completions():
    launches = [forced(about(kl)) for kl in (0.001, 0.002, 0.003)]
    script = script_for(launches[0])
    assert judge_output(launches, [script], Checks()).worst.kl.value == pytest.approx(0.003, abs=1e-5)
    reference = [script, forced(about(0.001), skipped=note("stopped"))]
    assert judge_output(reference, reference, Checks()).verdict == "reference"


def test_a_cell_that_lacks_one_of_the_references_lengths_has_not_passed():
    found = verdict(forced(about(0.001)), script_for(forced(about(0), about(0))))
    assert (found.verdict, found.reasons) == ("not checked", [note("unlike_tokens")])
