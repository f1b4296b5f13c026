import random
from dataclasses import replace

import chosen
import pytest
from frozen import assert_golden
from simulated import results, traffic

from attnsweep.compare.frontier import curves
from attnsweep.compare.winners import headlines
from attnsweep.gate.verdict import Check, Verdict
from attnsweep.report.analysis import analyse
from attnsweep.report.document import to_markdown
from attnsweep.report.pages.brief import brief
from attnsweep.report.pages.gate import verdict_sections
from attnsweep.report.terminal import show
from attnsweep.schema.notes import note, sentence

BACKENDS = {"attention": ["flash_attn", "flashinfer"]}


def with_figures(row, **figures):
    return replace(row, observations=[replace(o, figures=o.figures | figures) for o in row.observations])


def loaded(by_concurrency):
    """From each load's throughput and TPOT for the two backends."""
    run = results(random.Random(0), axes=BACKENDS)
    rows = [
        with_figures(
            replace(row, point=f"w/c{load}", settings=traffic(concurrency=load)),
            output_throughput=total,
            median_tpot_ms=pace,
            gpus=2,
        )
        for load, both in by_concurrency.items()
        for row, (total, pace) in zip(run.rows, both, strict=True)
    ]
    return replace(run, rows=rows)


def printed(run, capsys):
    show([brief(analyse(run))])
    return capsys.readouterr().out


def test_the_frontier_is_per_gpu_and_holds_only_what_nothing_beats():
    loads = {64: [(900, 40), (1000, 20)], 1: [(100, 5), (90, 8)], 8: [(400, 10), (500, 12.5)]}
    (found,) = curves(loaded(loads))
    places = [(round(each.per_user.value), round(each.per_gpu.value)) for each in found.frontier]
    assert places == [(200, 50), (100, 200), (80, 250), (50, 500)]
    assert (found.points, found.joined) == (["w/c1", "w/c8", "w/c64"], True)
    assert not curves(loaded({load: loads[load] for load in (1, 8)}))[0].joined


@pytest.mark.golden
def test_the_answer_is_for_the_heaviest_load_and_says_where_another_leads(capsys):
    run = loaded({64: [(900, 40), (1000, 20)], 1: [(100, 5), (90, 8)]})
    (found,) = headlines(analyse(run).answers)
    leaders = [(each.leader.point, each.leader.cell.name) for each in (found.answer, *found.led_by_others)]
    assert leaders == [("w/c64", "flashinfer"), ("w/c1", "flash_attn")]
    assert_golden("led-by-another.txt", printed(run, capsys))


def test_speculation_that_accepted_no_drafts_says_so(capsys):
    run = results(random.Random(0), axes={"speculation": ["off", "ngram"]})
    run = replace(run, rows=[run.rows[0], with_figures(run.rows[1], acceptance_rate=0.0)])
    (said,) = (each for each in analyse(run).caveats if each.code == "no_drafts_accepted")
    assert said.figures["cells"] == ["ngram"]
    assert sentence(said) in " ".join(printed(run, capsys).split())


@pytest.mark.parametrize("workloads", [1, 2, 3, 5])
def test_the_terminal_keeps_to_its_lines_however_much_went_wrong(workloads, capsys):
    run = results(
        random.Random(0), axes={"variant": [f"{'long' * 30}{at}" for at in range(9)]}, model="m " * 200
    )
    statuses = ["failed", "incorrect", "mismatch", "unsupported", "degraded", *["ok"] * 4]
    rows = [
        replace(
            row, workload=f"w{at}", point=f"w{at}", status=status, notes=[note("quoted", text="why " * 90)]
        )
        for at in range(workloads)
        for row, status in zip(run.rows, statuses, strict=True)
    ]
    text = printed(replace(run, rows=rows), capsys)
    assert len(text.splitlines()) <= 23  # the page's path takes two more
    assert max(map(len, text.splitlines())) <= 100
    assert " failed. why" in text


def test_a_change_that_rounds_to_nothing_is_no_loss_but_an_intervals_end_keeps_its_side():
    check = Check(
        cell="c", point="p", metric="output_throughput", outcome="pass", change=-1e-4, low=-2e-4, high=0.01
    )
    text = to_markdown(verdict_sections(Verdict(baseline="a", candidate="b", checks=[check], notes=[])))
    assert "| +0.0% | -0.0% to +1.0% |" in text


def test_the_gates_markdown_is_short_and_leads_with_what_failed():
    checks = [
        Check(cell=f"c{at}", point="p", metric="status", outcome=outcome, detail=note("missing"))
        for at, outcome in enumerate([*["inconclusive"] * 40, "regression"])
    ]
    notes = [note("quoted", text=str(at)) for at in range(9)]
    verdict = Verdict(baseline="a", candidate="b", checks=checks, notes=notes)
    text = to_markdown(verdict_sections(verdict, brief=True))
    assert len(text.splitlines()) <= 25
    assert "| regression | c40 |" in text
    assert "33 more checks" in text


def test_cells_with_the_same_trouble_share_a_line_with_the_whole_of_its_note(capsys):
    why = note("quoted", text="The cache was too small. Conversations were evicted.")
    rows = [chosen.row(name, status="degraded", notes=[why]) for name in ("first", "second")]
    (line,) = printed(chosen.table(*rows), capsys).split("\n- ")[1:]
    assert ("first" in line, "second" in line, "1 more" in line) == (True, False, True)
    assert sentence(why) in " ".join(line.split())
