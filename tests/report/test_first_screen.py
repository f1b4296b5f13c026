import random
from dataclasses import replace

import chosen
import msgspec
import pytest
from frozen import assert_golden
from simulated import results, traffic

from attnsweep.compare.contrasts import compare
from attnsweep.compare.winners import answers
from attnsweep.report.analysis import analyse
from attnsweep.report.document import Table, to_markdown
from attnsweep.report.pages.brief import brief
from attnsweep.report.pages.effects import comparisons
from attnsweep.report.pages.opening import first_screen, recommendation
from attnsweep.report.wording import figure, figure_interval, times, with_interval
from attnsweep.schema.metrics import HEADLINE
from attnsweep.schema.notes import note
from attnsweep.stats.intervals import Estimate

AXES = {"attention": ["flash_attn", "flashinfer"], "kv_cache": ["fp8"], "speculation": ["off", "ngram"]}
WORSE = {
    "flash_attn/fp8/ngram": 0.0,
    "flashinfer/fp8/ngram": 0.1,
    "flashinfer/fp8/speculation=off": 0.2,
    "flash_attn/fp8/speculation=off": 0.4,
}


def caveats(run):
    return {each.code: each for each in analyse(run).caveats}


def speculating(launches=3):
    """FlashInfer wins without speculation, and loses its full graphs with it."""

    def as_run(row):
        ngram, short = row.cell.name.endswith("ngram"), row.cell.name == "flashinfer/fp8/ngram"
        cell = replace(
            row.cell,
            acceptance_length=2.26 if ngram else None,
            asked={"cuda_graphs": "full"},
            effective={"cuda_graphs": "piecewise" if short else "full"},
            command=["serve", row.cell.name],
        )
        return replace(row, cell=cell, status="degraded" if short else "ok")

    run = results(random.Random(0), 1e-5, launches, axes=AXES, worse=lambda cell, _: WORSE[cell.name])
    return replace(run, rows=list(map(as_run, run.rows)))


def test_a_simulated_acceptance_picks_neither_the_winner_nor_the_command_to_serve():
    run = speculating()
    (answer,) = answers(run)
    assert (answer.leader.cell.name, chosen.standing(answer)) == (
        "flashinfer/fp8/speculation=off",
        ["beaten"],
    )
    assert [each.ratio.value for each in answer.rivals] == [pytest.approx(4 / 3, rel=1e-3)]
    assert "\nserve flashinfer/fp8/speculation=off\n" in to_markdown(recommendation(analyse(run)))


def test_a_run_of_nothing_but_simulated_cells_shows_its_figures_and_no_winner():
    analysis = analyse(with_cells(lambda _: {"acceptance_length": 2.26}))
    assert analysis.answers == []
    (table,) = [each for each in brief(analysis).blocks if isinstance(each, Table)]
    assert {line[1] for line in table.rows} == {"simulated", "degraded"}


@pytest.mark.golden
@pytest.mark.parametrize(("launches", "lead"), [(1, "untested"), (3, "clear")])
def test_the_winner_without_speculation_is_unproven_after_one_launch(launches, lead):
    analysis = analyse(speculating(launches))
    assert analysis.answers[0].untested == (lead == "untested")
    assert_golden(f"speculation-{lead}.md", to_markdown([first_screen(analysis), *recommendation(analysis)]))


@pytest.mark.golden
def test_a_lead_is_worded_by_how_it_stands_against_each_rival():
    noisy = (100, 200, 150)
    rivals = {"alone": [], "tied": [chosen.CALM] * 5, "unproven": [noisy, chosen.times(2)]}
    standings = {"alone": [], "tied": ["equal"] * 5, "unproven": ["undecided", "beaten"]}
    sections = []
    for lead, times_ms in rivals.items():
        rows = [chosen.row(f"c{at}", each) for at, each in enumerate([chosen.CALM, *times_ms])]
        analysis = analyse(chosen.table(*rows, name=lead))
        assert chosen.standing(analysis.answers[0]) == standings[lead]
        sections += [first_screen(analysis), *recommendation(analysis)]
    assert_golden("leads.md", to_markdown(sections))


@pytest.mark.golden
def test_a_change_of_winner_is_said_once_for_all_its_metrics():
    compared = compare(run := speculating())
    assert len({each.metric for each in compared.reversals if each.wins.contrast.axis == "attention"}) > 1
    section = comparisons(run, compared)[0]
    assert sum("The winner changes" in item for item in section.blocks[-1].items) == 1
    assert_golden("change-of-winner.md", to_markdown([section]))


@pytest.mark.parametrize(
    ("settings", "in_waves"),
    [
        ({"concurrency": 32, "output_len": (256, 256)}, True),
        ({"concurrency": 1, "output_len": (256, 256)}, False),
        ({"concurrency": 32, "output_len": (128, 256)}, False),
        ({"concurrency": 32, "output_len": (256, 256), "rate": 10}, False),
    ],
)
def test_a_closed_loop_of_like_requests_is_warned_of(settings, in_waves):
    run = speculating()
    run = replace(run, rows=[replace(row, settings=traffic(**settings)) for row in run.rows])
    assert ("sent_in_waves" in caveats(run)) == in_waves


@pytest.mark.parametrize("launches", [2, 3])
def test_too_few_launches_are_told_how_many_they_need(launches):
    said = caveats(speculating(launches)).get("few_launches")
    assert (said and said.figures) == ({"count": 2, "useful": 3} if launches == 2 else None)


def test_one_cells_single_launch_is_not_said_to_leave_every_difference_unproven():
    run = speculating(2)
    first, *rest = run.rows
    said = caveats(replace(run, rows=[replace(first, observations=first.observations[:1]), *rest]))
    assert "one_launch_in_places" in said
    assert said["few_launches"].figures["count"] == 2
    assert "one_launch" not in said


@pytest.mark.parametrize(("ids", "share"), [("aab", 0.2), ("abb", 0.1), ("aaa", None)])
def test_machines_are_told_apart_from_launches_that_scatter(ids, share):
    def placed(row):
        return replace(
            row, observations=[replace(each, machine=ids[each.block]) for each in row.observations]
        )

    run = results(random.Random(0), 0, machines=[1, 1, 1.2])
    said = caveats(replace(run, rows=list(map(placed, run.rows)))).get("machines_differ")
    assert (said and round(said.figures["share"], 2)) == share


@pytest.mark.parametrize(("second_ms", "said"), [((95, 104, 104), True), ((95, 99, 99), False)])
def test_a_lead_that_changes_with_the_machine_is_named(second_ms, said):
    def placed(name, times_ms):
        made = chosen.row(name, times_ms)
        hosts = zip(made.observations, "abb", strict=True)
        return replace(made, observations=[replace(each, machine=host) for each, host in hosts])

    found = caveats(chosen.table(placed("a", (100, 100, 100)), placed("b", second_ms))).get("lead_by_machine")
    turn = {"point": "p", "base": "a", "other": "b", "lowest": 100 / 104, "highest": 100 / 95}
    assert (found and found.figures) == (pytest.approx(turn) if said else None)


@pytest.mark.parametrize(
    ("graphs", "scheduling", "waits"), [("full", "on", False), ("full", "off", True), ("off", "on", True)]
)
def test_cells_that_wait_on_the_host_are_warned_of(graphs, scheduling, waits):
    run, effective = speculating(), {"cuda_graphs": graphs, "async_scheduling": scheduling}
    run = replace(run, rows=[replace(row, cell=replace(row.cell, effective=effective)) for row in run.rows])
    assert ("waits_on_the_host" in caveats(run)) == waits


def test_rounding_adds_neither_a_digit_nor_certainty():
    assert figure(9.998) == "10.0"
    assert with_interval(Estimate(6.24, 3, 6.2399, 6.2401)) == "6.24 ±0.1%"
    assert figure_interval(150.794, 151.437) == " (95% CI 150.8 to 151.4)"
    assert figure_interval(2623.8, 2673.4) == " (95% CI 2,624 to 2,673)"


@pytest.mark.parametrize(
    ("ratio", "said"),
    [
        ((1.0618, 1.0603, 1.0634), "1.062× (1.060 to 1.063)"),
        ((1.032, 1.003, 1.061), "1.032× (1.003 to 1.061)"),
        ((0.98, 0.96, 0.9998), "0.9800× (0.9600 to 0.9998)"),
        ((2.16, 1.86, 2.51), "2.16× (1.86 to 2.51)"),
        ((1, 1, 1), "1.00× (1.00 to 1.00)"),
    ],
)
def test_rounding_hides_neither_the_width_of_a_ratios_interval_nor_its_side_of_1(ratio, said):
    value, low, high = ratio
    assert times(Estimate(value, 3, low, high), 2) == said


def with_cells(change):
    run = speculating()
    return replace(run, rows=[replace(row, cell=replace(row.cell, **change(row.cell))) for row in run.rows])


@pytest.mark.parametrize("dummy", [True, False])
@pytest.mark.parametrize(
    ("effective", "said"),
    [({"speculation": "eagle3"}, "dummy_eagle_head"), ({"moe_backend": "triton"}, "dummy_routing")],
)
def test_what_dummy_weights_change_in_a_model_is_said_only_where_they_ran(effective, said, dummy):
    common = {"dummy_weights": dummy, "versions": {"vllm": "0.35.0"}}
    assert (said in caveats(with_cells(lambda _: common | {"effective": effective}))) == dummy
    assert said not in caveats(with_cells(lambda _: common))


@pytest.mark.parametrize("config", ["default", "tuned"])
def test_experts_that_ran_untuned_are_a_limit(config):
    said = caveats(with_cells(lambda _: {"effective": {"moe_config": config}}))
    assert ("untuned_experts" in said) == (config == "default")


@pytest.mark.parametrize(
    ("pauses", "redrawn", "said"),
    [((1, 3), False, True), ((1, 3), True, False), ((2, 2), False, False), (None, False, False)],
)
def test_intervals_are_said_to_leave_out_the_luck_of_pauses_drawn_once(pauses, redrawn, said):
    run, change = speculating(), msgspec.structs.replace
    settings = run.rows[0].settings
    settings = change(
        settings, workload=change(settings.workload, dataset="agent", think_time_s=pauses), redraw=redrawn
    )
    run = replace(run, rows=[replace(row, settings=settings) for row in run.rows])
    assert ("one_draw_of_pauses" in caveats(run)) == said


def test_a_table_with_no_footnote_has_no_column_for_them():
    run = results(random.Random(0), axes=AXES)
    table = comparisons(run, compare(run))[0].blocks[0]
    assert (table.text_columns, len(table.header)) == (3, 3 + len(HEADLINE))


def test_the_terminal_gives_the_winners_figure_from_its_lone_launch():
    winner = chosen.row("a", alone=chosen.row("a", [125]).observations)
    said = to_markdown([brief(analyse(chosen.table(winner, chosen.row("b", chosen.times(2)))))])
    assert "Alone on the GPU, it measured 80.0 tokens/s." in said


def test_the_terminal_marks_a_problem_that_it_cuts_short():
    run, notes = speculating(), [note("ended_beside_others", "a long cause " * 20)]
    statuses = ("failed", "incorrect", "mismatch", "unsupported")
    rows = [replace(row, status=status, notes=notes) for row, status in zip(run.rows, statuses, strict=True)]
    *lines, last = (
        brief(analyse(replace(run, rows=[*rows, *(replace(row, point="q") for row in run.rows)])))
        .blocks[-1]
        .text.splitlines()
    )
    assert last == "The report's notes have the rest."
    assert all(line.endswith((".", "…")) for line in lines)
