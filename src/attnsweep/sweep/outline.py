"""The head of a dry run: what a sweep has left to make, how long that will take, and what a budget buys."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attnsweep.base.errors import UserError
from attnsweep.base.text import clock, counted
from attnsweep.measuring.inputs import SweepInputs
from attnsweep.schema.launch import Manifest
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.folder import Run, RunWriter, is_run, open_run
from attnsweep.sweep.forecast import Forecast, supposed_forecast
from attnsweep.sweep.further import FURTHER_SHARE
from attnsweep.sweep.job import Job
from attnsweep.sweep.ledger import Ledger, to_retry
from attnsweep.sweep.order import PlannedLaunch
from attnsweep.sweep.places import HERE, Where
from attnsweep.sweep.planners import winners_alone
from attnsweep.sweep.run_folder import refuse_changes
from attnsweep.sweep.shares import deal

_REPORT_S_PER_ROW, _REPORT_S = 0.1, 5.0


def sweep_outline(
    job: Job, has_folder: bool, where: Where, suite: Suite, inputs: SweepInputs, cells: Sequence[Cell]
) -> list[str]:
    points = ", ".join(point.name for point in suite.points)
    launches = f"{suite.launches} or more launches" if suite.precision else counted(suite.launches, "launch")
    lines = [f"{suite.name}: {counted(len(cells), 'cell')} × {launches}, each measuring {points}"]
    run = _begun(job, has_folder)
    ledger = _as_resumed(job, run)
    pending = ledger.pending(machines := where.machines(suite))
    if run.launches:
        place, more = "this machine" if machines else "a cluster", " or more" if suite.precision else ""
        lines.append(
            f"Launches already made: {len(run.launches)}. Still to make on {place}: {len(pending)}{more}."
        )
    if pending and all(cell.name in inputs.prompts for cell in job.launched):
        forecast = _forecast(ledger, inputs)
        basis = forecast.paces[pending[0].cell.name].basis
        basis = (
            "at the pace of those made"
            if any(each.windows for each in ledger.launches)
            else f"supposing {basis}"
        )
        lines += _estimate(job, forecast, pending, basis, len(machines) or 1)
    return lines


def time_left_s(job: Job, inputs: SweepInputs) -> float:
    """That the job's folder still needs on this machine, or 0 if it is whole."""
    ledger = _as_resumed(job, _begun(job, has_folder=True))
    pending = ledger.pending(HERE.machines(job.suite))
    return sweep_s(job, _forecast(ledger, inputs), pending) if pending or any(winners_alone(job)) else 0.0


def _begun(job: Job, has_folder: bool) -> Run:
    run = Run(job.out, Manifest(suite=job.suite, labels=job.labels), [])
    if has_folder and is_run(job.out) and (begun := open_run(job.out)).launches:
        with contextlib.suppress(UserError):  # the command ends with it, after the plan
            refuse_changes(begun, run.manifest, job.redactor())
            return begun
    return run


def _as_resumed(job: Job, run: Run) -> Ledger:
    retried = to_retry(job, run)
    kept = replace(run, launches=[stored for stored in run.launches if stored not in retried])
    return Ledger(job, RunWriter(kept, job.redactor()))  # only read, so the folder needs no lock


def _forecast(ledger: Ledger, inputs: SweepInputs) -> Forecast:
    forecast = supposed_forecast(ledger.job.suite, inputs, ledger.job.launched)
    forecast.learn_from(ledger.launches)
    return forecast


def sweep_s(job: Job, forecast: Forecast, pending: list[PlannedLaunch], width: int = 1) -> float:
    """With `width` groups of servers at once."""
    launches_s = _launches_s(job, forecast, pending, width)
    # Further windows need an interval, and so two blocks.
    further_s = launches_s * FURTHER_SHARE * (job.suite.launches - 1) / job.suite.launches
    report_s = _REPORT_S + _REPORT_S_PER_ROW * len(job.cells) * len(job.suite.points)
    return launches_s + further_s + forecast.winners_s() + report_s


def _launches_s(job: Job, forecast: Forecast, launches: list[PlannedLaunch], width: int) -> float:
    if width == 1 or not launches:
        return forecast.total_s(launches)
    # A new cell's other launches wait for its first, which may be on another GPU.
    waiting_s = forecast.paces[launches[0].cell.name].start_s
    return max(map(forecast.total_s, deal(launches, job.cuttable, width, forecast.total_s))) + waiting_s


def _estimate(
    job: Job, forecast: Forecast, pending: list[PlannedLaunch], basis: str, width: int
) -> Iterator[str]:
    at_once = f" with {width} GPUs' launches at once" if width > 1 else ""
    yield f"Estimated duration: about {clock(sweep_s(job, forecast, pending, width))}{at_once}, {basis}."
    if job.budget.seconds is not None:
        yield f"A budget of {clock(job.budget.seconds)} {_bought(job, forecast, pending, width)}."


def _bought(job: Job, forecast: Forecast, pending: list[PlannedLaunch], width: int) -> str:
    left_s, whole_s = (
        job.budget.left_s(),
        _launches_s(job, forecast, pending, width) + forecast.winners_s(),
    )
    if whole_s <= left_s:
        spare = f"the {clock(left_s - whole_s)} that are left can go to the widest intervals"
        return f"covers that, and {spare}" if job.suite.stops_early else "covers that"
    blocks = list(dict.fromkeys(planned.block for planned in pending if planned.block is not None))
    timed = [planned._replace(profile=False) for planned in pending]
    costs_s = [
        _launches_s(job, forecast, [each for each in timed if each.block not in blocks[count:]], width)
        for count in range(1, len(blocks) + 1)
    ]
    if not (count := sum(cost_s <= left_s for cost_s in costs_s)):
        least_s = job.budget.reserve_s + (costs_s[0] if costs_s else whole_s)
        return f"is too little: one launch of every cell takes about {clock(least_s)}"
    lacking = ", without every profile" if job.suite.profile != "off" else ""
    return f"buys {counted(count, 'launch')} of every cell{lacking}. The same command would then resume"
