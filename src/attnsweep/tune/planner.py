"""The planner of `attnsweep tune`: screen every cell briefly, race the best, and confirm the leader."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from attnsweep.base.errors import UserError, suggest
from attnsweep.base.text import clock
from attnsweep.config.runner import Runner
from attnsweep.engines.base import Say
from attnsweep.measuring.inputs import SweepInputs
from attnsweep.metrics.capacity import RESOLUTION, Aim
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.folder import RACE, SCREENING, is_tuning
from attnsweep.sweep.durations import AIMED_TRIALS
from attnsweep.sweep.forecast import supposed_forecast
from attnsweep.sweep.job import Job
from attnsweep.sweep.order import PlannedLaunch
from attnsweep.sweep.planners import Round
from attnsweep.tune.folder import asked_gpus, confirming, open_standings
from attnsweep.tune.recommendation import confirmed_blocks, is_chosen, looks, recommend, to_confirm
from attnsweep.tune.standings import Standings, Tried, most_race_launches

SCREENING_TRIALS = 3  # about as many as a search takes
_UNDROPPED_TRIALS = 6  # in the screening of a cell that holds the bar
_SHORT_SHARE, _SHORTEST_S = 0.25, 2.0
# A search's first step, and its resolution.
_SCREENING, _FINE, _COARSE = (1.12, 0.04), (1.035, RESOLUTION), (1.05, 0.051)
_CLEAR_GAIN = 1.25  # which a coarse search confirms as surely as a fine one
_MOST_REPEATS = 3
_WAVE = 4  # cells that are screened against one bar, and take turns


class _Step(NamedTuple):
    stage: str
    cells: list[str]
    blocks: int
    told: str


def for_tuning(runner: Runner, workload: str | None) -> Runner:
    """With only the workload to tune for."""
    suite = runner.suite
    if any(cell.setup.url for cell in suite.cells):
        raise UserError(
            f"{runner.path}: tuning starts its own servers. Compare endpoints with `attnsweep run`."
        )
    names = list(dict.fromkeys(point.workload_name for point in suite.points))
    if workload is not None and workload not in names:
        raise UserError(
            f"--workload {workload}: {runner.path} has no such workload. {suggest(workload, names)}"
        )
    points = [p for p in suite.points if p.limits_ms and workload in (None, p.workload_name)]
    if not points:
        raise UserError(
            f"{runner.path}: workloads.{workload or names[0]}: tuning looks for the most capacity within "
            "latency limits. In place of its concurrency or rate, give "
            "`limits: {p99_ttft_ms: 500, p99_tpot_ms: 30}`."
        )
    if len(points) == 1 and points[0].workload.conversational:
        raise UserError(
            f"{runner.path}: workloads.{points[0].workload_name}: tuning compares requests a second, and "
            "this workload's capacity is a number of live conversations. `attnsweep run` finds that."
        )
    if len(points) > 1:
        raise UserError(
            f"{runner.path}: {' and '.join(point.workload_name for point in points)} each have limits, and "
            "may each have another best cell. Choose one with --workload, or mix their prompts in one file."
        )
    suite = replace(suite, points=points, precision=None, profile="off")
    return dataclasses.replace(runner, suite=suite)


def screening_suite(suite: Suite) -> Suite:
    """Its trials are steady, since one so short would otherwise end before the server had filled."""
    (point,) = suite.points
    full_s = point.load.duration_s or 0.0
    load = replace(point.load, duration_s=max(full_s * _SHORT_SHARE, min(full_s, _SHORTEST_S)), steady=True)
    return replace(suite, points=[replace(point, load=load, redraw=False)])


def outline(suite: Suite, inputs: SweepInputs, cells: Sequence[Cell], out: Path | None = None) -> list[str]:
    """For a dry run, of a tuning that may have been begun in `out`."""
    lines = [f"{suite.name}: tuning {len(cells)} cells for {suite.points[0].name}, against {cells[0].name}"]
    if out and is_tuning(out):
        begun = open_standings(out)
        done, spent = len(begun.suite.cells) - len(begun.unscreened), clock(begun.spent_gpu_s)
        lines.append(f"{out} has screened {done} of them, and has already used {spent} of GPU time.")
    if any(cell.name not in inputs.prompts for cell in cells):
        return lines
    least_s, most_s, basis = tuning_forecast(suite, inputs, cells)
    return [
        *lines,
        f"Estimated GPU time: {clock(least_s)} with a clear winner, and {clock(most_s)} with a close race, "
        f"supposing {basis}.",
    ]


def tuning_forecast(suite: Suite, inputs: SweepInputs, cells: Sequence[Cell]) -> tuple[float, float, str]:
    """The GPU seconds with a clear winner and with a close race, and what they suppose."""
    blocks, screening = looks(suite), screening_suite(suite)
    briefer = {each: dataclasses.replace(each, suite=screening) for each in set(inputs.prompts.values())}
    short = dataclasses.replace(inputs, prompts={c: briefer[each] for c, each in inputs.prompts.items()})
    gpus, (point,) = asked_gpus(suite), suite.points
    launches = [PlannedLaunch(cell, 0, (point.name,)) for cell in cells]
    yours = supposed_forecast(screening, short, cells)
    full = supposed_forecast(suite, inputs, cells, AIMED_TRIALS)
    launch_s = fmean(
        (full.paces[each.cell.name].start_s + full.work_s(each)) * gpus[each.cell.name] for each in launches
    )

    def total_s(screening_trials: int, full_launches: int) -> float:
        others = supposed_forecast(screening, short, cells, screening_trials)
        others.grouping.lessons.has_started = True
        waves = [launches[at : at + _WAVE] for at in range(1, len(launches), _WAVE)]
        waves_s = sum(others.total_s(wave) * fmean(gpus[each.cell.name] for each in wave) for wave in waves)
        return yours.total_s(launches[:1]) * gpus[cells[0].name] + waves_s + full_launches * launch_s

    least_s = total_s(SCREENING_TRIALS, 2 * blocks[0])
    most_s = total_s(_UNDROPPED_TRIALS, most_race_launches(len(cells)) + 2 * blocks[-1])
    return least_s, most_s, yours.paces[cells[0].name].basis


def tune(
    job: Job,
    say: Say,
    gpu_budget_s: float = math.inf,
    read: Callable[[Path], Standings] = open_standings,
    width: Callable[[], int] = lambda: 1,
) -> Iterator[Round]:
    """Each step follows from the saved launches, so a tuning goes on wherever it was stopped."""
    if job.retry_failed:
        yield from _retries(job, read(job.out))
    standings, asked, hurried = read(job.out), Counter[str](), False
    allowed_s = standings.spent_gpu_s + gpu_budget_s
    while (left_s := min(job.budget.left_s(), allowed_s - standings.spent_gpu_s)) > 0:
        choosing, confirmation = _choosing(standings, width()), _confirmation(standings)
        if choosing and confirmation and not hurried and standings.leader != standings.baseline:
            reserve_s = _cost_s(standings, confirmation) * (confirmation.blocks - _made(standings))
            last_chance = reserve_s <= left_s < reserve_s + _cost_s(standings, choosing)
            if hurried := last_chance and reserve_s <= gpu_budget_s / 2:
                say("What is left of the budget goes to confirming the best cell so far.")
        if (step := confirmation if hurried else choosing or confirmation) is None:
            return
        if step is confirmation:
            affordable = min(left_s / (_cost_s(standings, step) or 1.0), step.blocks)
            step = step._replace(blocks=min(step.blocks, _made(standings) + max(1, int(affordable))))
        if asked[repr(step)] > _MOST_REPEATS:
            say("The launches keep being spoiled, so the tuning stops here.")
            return
        say(step.told)
        # If a step changed nothing, some of its launches don't count, so it asks for another block.
        yield _round(job, standings, step._replace(blocks=step.blocks + asked[repr(step)]))
        asked[repr(step)] += 1
        standings = read(job.out)
        if step is choosing and (leader := standings.leader):
            say(f"{leader} leads, with about {standings.expected(leader).capacity_rps:.3g} requests/s.")


def _choosing(standings: Standings, width: int) -> _Step | None:
    if standings.unscreened:
        return _screening(standings, width)
    if is_chosen(standings):
        return None
    cells, done = standings.contenders
    return _Step(RACE, cells, done + 1, f"Racing {len(cells)} cells with full trials, round {done + 1}.")


def _screening(standings: Standings, width: int) -> _Step:
    """Cells like the best come first: they raise the bar soonest, and matter most if the budget ends."""
    if standings.baseline not in standings.screening:
        return _Step(SCREENING, [standings.baseline], 1, "Finding the capacity of yours with short trials.")
    labels = {cell.name: cell.labels.items() for cell in standings.suite.cells}
    best = labels[standings.best_screened or standings.baseline]
    made = {cell: len(standings.screening.get(cell, Tried()).rates) for cell in standings.unscreened}
    fewest = min(made.values())
    cells = sorted((cell for cell in made if made[cell] == fewest), key=lambda cell: len(labels[cell] - best))
    wave = cells[: max(_WAVE, 2 * width) if standings.best_screened else 1]
    last = "the last cell" if len(made) == 1 else f"the last {len(made)} cells"
    which = f"{len(wave)} of the {len(made)} cells that are left" if len(wave) < len(made) else last
    return _Step(SCREENING, wave, fewest + 1, f"Screening {which}.")


def _confirmation(standings: Standings) -> _Step | None:
    blocks, cells = recommend(standings).wanted_blocks, to_confirm(standings)
    if not blocks:
        return None
    leader = next(cell for cell in standings.suite.cells if cell.name == standings.leader)
    against = " against yours" if len(cells) > 1 else ""
    return _Step(
        confirming(leader), cells, blocks, f"Confirming {leader.name}{against} in {blocks} fresh blocks."
    )


def _made(standings: Standings) -> int:
    return len(confirmed_blocks(standings))


def _cost_s(standings: Standings, step: _Step) -> float:
    """The GPU time of one block of it, by the leader's launches."""
    leader = standings.leader or standings.baseline
    tried = standings.stages(leader)[0 if step.stage == SCREENING else -1]
    trials_s = (SCREENING_TRIALS if step.stage == SCREENING else AIMED_TRIALS) * tried.trial_s
    if step.stage != SCREENING and tried is standings.screening[leader]:
        full, short = (each.points[0].load for each in (standings.suite, screening_suite(standings.suite)))
        trials_s += AIMED_TRIALS * ((full.duration_s or 0) - (short.duration_s or 0))
    return (tried.overhead_s + trials_s) * sum(map(standings.gpus, step.cells))


def _round(job: Job, standings: Standings, step: _Step) -> Round:
    if step.stage == SCREENING:
        bars = {cell: standings.bar(cell) for cell in step.cells}
        aims = {c: Aim(bar, *_SCREENING, is_bar=True) for c, bar in bars.items() if bar}
    else:
        search = _COARSE if _confirms_a_clear_gain(standings, step) else _FINE
        aims = {c: Aim(standings.likely_rate(c), *search) for c in step.cells}
    return Round(_stage_job(job, step.stage, step.cells, aims), step.blocks)


def _confirms_a_clear_gain(standings: Standings, step: _Step) -> bool:
    """If its first look does not settle it after all, the later ones search finely."""
    if step.stage == RACE or step.blocks > looks(standings.suite)[0]:
        return False
    yours, leader = (standings.expected(step.cells[at]) for at in (0, -1))
    return standings.goal.advantage(leader, yours) > _CLEAR_GAIN


def _stage_job(job: Job, stage: str, cells: Sequence[str], aims: dict[str, Aim]) -> Job:
    """After the screening, blocks differ in their arrivals, so that no one draw's luck decides."""
    suite = job.suite
    points = [replace(point, redraw=True) for point in suite.points]
    suite = screening_suite(suite) if stage == SCREENING else replace(suite, stage=stage, points=points)
    # The capacity and cost that it reports come from the confirmation, so those servers are alone.
    suite = replace(suite, launches=1, side_by_side=suite.side_by_side and stage in (SCREENING, RACE))
    return Job(
        dataclasses.replace(job.runner, suite=suite),
        [cell for cell in suite.cells if cell.name in cells],
        job.out / stage,
        job.budget,
        probe=stage == SCREENING,
        follows=None if stage == SCREENING else job.out / SCREENING,
        aims=aims,
        apart=list(suite.axes) if stage == SCREENING else (),  # the later stages compare within one GPU
    )


def _retries(job: Job, standings: Standings) -> Iterator[Round]:
    stages = {SCREENING: standings.screening, RACE: standings.race}
    stages |= {confirming(cell): standings.confirming.get(cell.name, {}) for cell in standings.suite.cells}
    for name, stage in stages.items():
        if failed := [cell for cell, tried in stage.items() if tried.status in ("failed", "unsupported")]:
            yield Round(dataclasses.replace(_stage_job(job, name, failed, {}), retry_failed=True), 1)
