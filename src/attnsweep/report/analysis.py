"""All that is concluded from one set of results, with caveats. A report shows this, and decides nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import Comparison, Comparisons, compare
from attnsweep.compare.effects import Effects, effects_of
from attnsweep.compare.machines import widest_host_change, widest_machine_gap, widest_reversal
from attnsweep.compare.winners import Answer, answers
from attnsweep.gate.releases import release_caveats
from attnsweep.kernels.findings import kernel_gaps
from attnsweep.profiling.attribution import TokenGap, explained_pairs, misfit_ms, prefills_alone
from attnsweep.profiling.step_gaps import StepGap
from attnsweep.report.wording import stacks
from attnsweep.results.table import FEW_DRAFTS, CellResult, Results, Row
from attnsweep.results.titles import flash_attention, flash_attn_version, title
from attnsweep.schema.evidence import FLASH_ATTN_VERSION
from attnsweep.schema.notes import Note, note
from attnsweep.schema.suite import fixed_length
from attnsweep.stats.intervals import USEFUL_LAUNCHES


def caveats(results: Results) -> list[Note]:
    def where(code: str, holds: Callable[[Row], object]) -> list[Note]:
        rows = [row for row in results.rows if holds(row)]
        points, cells = (
            list(dict.fromkeys(each)) for each in ([r.point for r in rows], [title(r.cell) for r in rows])
        )
        return [note(code, points=points, cells=cells)] if rows else []

    def drawn_once(row: Row) -> bool:
        """An endpoint's blocks have always had draws of their own, with their prompts."""
        return row.ranked and not (row.settings.redraw or results.imported or results.engine == "endpoint")

    some_mix_steps = any(row.ranked and not prefills_alone(row.cell) for row in results.rows)
    versions = stacks(results) if any(cell.versions for cell in results.cells) else []
    return [
        *where("work_not_ranked", lambda row: row.did_other_work),
        *where("spoiled_left_out", lambda row: row.ranked and row.unspoiled and "spoiled" in row.flags),
        *where("all_spoiled", lambda row: row.ranked and not row.unspoiled),
        *where("one_token_repeated", lambda row: row.repeats_one_token),
        *where("dummy_weights", lambda row: row.cell.dummy_weights),
        *where("dummy_routing", lambda row: row.cell.dummy_weights and row.cell.effective.get("moe_backend")),
        *where("untuned_experts", lambda row: row.cell.effective.get("moe_config") == "default"),
        *release_caveats(results),
        *where("short_of_drafts", lambda row: FEW_DRAFTS in row.flags),
        *where("no_drafts_accepted", lambda row: row.ranked and row.mean("acceptance_rate") == 0),
        *where("set_acceptance", lambda row: row.ranked and row.cell.acceptance == "simulated"),
        *where("forced_acceptance", lambda row: row.ranked and row.cell.acceptance == "forced"),
        *where("side_by_side", lambda row: row.cell.side_by_side),
        *where("endpoints", lambda _: results.engine == "endpoint"),
        *where("not_the_gpu_comparison", lambda _: results.engine == "llamacpp"),
        *([note("software", names=versions)] if versions else []),
        *_versions_chosen(results),
        *where("prefills_alone", lambda row: some_mix_steps and row.ranked and prefills_alone(row.cell)),
        *where("waits_on_the_host", _waits_on_the_host),
        *where("crowded_with_prefills", _has_an_erratic_itl),
        *_unprofiled(results),
        *_misfit_profiles(results),
        *where("unsteady_points", lambda row: "unsteady" in row.flags),
        *where("one_draw", lambda row: drawn_once(row) and row.settings.arrives_at_random),
        *where("one_draw_of_pauses", lambda row: drawn_once(row) and row.settings.workload.pauses_at_random),
        *where("sent_in_waves", lambda row: _starts_idle(row) and _in_waves(row)),
        *where("imported_from_idle" if results.imported else "from_idle", _starts_idle),
        *_of_the_sample(results),
        *results.notes,
    ]


def _versions_chosen(results: Results) -> Iterator[Note]:
    """Where one value of the attention axis, or none, stands for two versions of FlashAttention."""
    chosen = [
        cell for cell in results.cells if FLASH_ATTN_VERSION not in cell.asked and flash_attn_version(cell)
    ]
    by_version = grouped((flash_attention([cell]), cell) for cell in chosen)
    if len(by_version) > 1:
        said = [f"{name} for {_picked_out(cells, chosen)}" for name, cells in sorted(by_version.items())]
        yield note("flash_attn_versions", chosen=said)


def _picked_out(cells: list[CellResult], among: list[CellResult]) -> str:
    """By one setting, if one tells them from the rest."""
    for axis, label in cells[0].labels.items():
        if [cell.name for cell in among if cell.labels[axis] == label] == [cell.name for cell in cells]:
            return f"{axis} {label}"
    return ", ".join(cell.name for cell in cells)


def _unprofiled(results: Results) -> Iterator[Note]:
    ranked = {row.cell.name for row in results.rows if row.ranked}
    profiled = {row.cell.name for row in results.rows if row.ranked and row.profile}
    if profiled and ranked - profiled:
        yield note("partly_profiled", count=len(profiled), total=len(ranked))
    if len(machines := {row.profiled_on for row in results.rows if row.ranked and row.profile}) > 1:
        yield note("profiled_apart", count=len(machines))


def _misfit_profiles(results: Results) -> Iterator[Note]:
    misfits = [(row, found) for row in results.rows if row.ranked and (found := misfit_ms(row))]
    if misfits:
        worst, (timed_ms, profiled_ms) = max(misfits, key=lambda each: each[1][0] / each[1][1])
        yield note(
            "profile_misfit",
            title(worst.cell),
            points=list(dict.fromkeys(row.point for row, _ in misfits)),
            point=worst.point,
            timed_ms=timed_ms,
            profiled_ms=profiled_ms,
        )


def _of_the_sample(results: Results) -> Iterator[Note]:
    counts = results.launch_counts
    if 1 in counts:
        yield note("one_launch" if counts == [1] else "one_launch_in_places", count=1, useful=USEFUL_LAUNCHES)
    if few := [count for count in counts if 1 < count < USEFUL_LAUNCHES]:
        yield note("few_launches", count=few[0], useful=USEFUL_LAUNCHES)
    if (pairs := results.fewest_pairs) and pairs < USEFUL_LAUNCHES:
        yield note("few_pairs", count=pairs, useful=USEFUL_LAUNCHES)
    if gap := widest_machine_gap(results):
        yield note(
            "machines_differ", title(gap.row.cell), share=gap.share, metric=gap.metric, point=gap.row.point
        )
    if turn := widest_reversal(results):
        yield note(
            "lead_by_machine",
            turn.metric,
            point=turn.base.point,
            base=title(turn.base.cell),
            other=title(turn.other.cell),
            lowest=turn.lowest,
            highest=turn.highest,
        )
    if change := widest_host_change(results):
        yield note("host_changed_speed", times=change.times, slower=change.slower, faster=change.faster)
    if unranked := {row.cell.name: row.status for row in results.rows if not row.ranked}:
        yield note("not_ranked", count=len(unranked), statuses=sorted(set(map(str, unranked.values()))))


def _waits_on_the_host(row: Row) -> bool:
    effective = row.cell.effective
    return effective.get("cuda_graphs") in ("off", "piecewise") or effective.get("async_scheduling") == "off"


def _has_an_erratic_itl(row: Row) -> bool:
    return row.ranked and row.is_crowded_with_prefills and not row.settings.limits_ms


def _starts_idle(row: Row) -> bool:
    return row.ranked and not row.settings.load.steady and row.settings.load.concurrency != 1


def _in_waves(row: Row) -> bool:
    """Replies of one length end together, so a closed loop sends their successors together."""
    point = row.settings
    closed = point.load.is_concurrent_loop and not (point.limits_ms or point.workload.conversational)
    return closed and bool(fixed_length(point.workload.output_len))


@dataclass(frozen=True)
class Analysis:
    results: Results  # the figures and statuses
    comparisons: Comparisons
    answers: list[Answer]
    effects: Effects
    caveats: list[Note]
    kernel_gaps: list[tuple[Comparison, StepGap]]  # of the pairs that no profiles explain
    token_gaps: list[tuple[Comparison, TokenGap]]


def analyse(results: Results) -> Analysis:
    compared = compare(results)
    explained = explained_pairs(compared.pairs)
    profiled = {id(pair) for pair, _ in explained}
    gaps = [(pair, gap) for pair, gap in kernel_gaps(results, compared) if id(pair) not in profiled]
    best = answers(results)
    effects = effects_of(results, compared, best)
    return Analysis(results, compared, best, effects, caveats(results), gaps, explained)
