"""A tuning's folder, read into its standings."""

from pathlib import Path

from attnsweep.analysis.capacity import capacity
from attnsweep.analysis.collect import collect
from attnsweep.analysis.results import OTHER_WORK, Results, Row
from attnsweep.analysis.standings import Stage, Standings, Tried
from attnsweep.schema.launch import Launch
from attnsweep.schema.metrics import CAPACITY
from attnsweep.store.folder import Run, is_run, open_run
from attnsweep.store.tuning import RACE, SCREENING, confirming, open_stage

_AROUND_TRIALS = ("start", "warm-up", "stop")


def open_standings(path: Path) -> Standings:
    suite = open_run(path).manifest.suite
    names = [SCREENING, RACE, *map(confirming, suite.cells)]
    runs = {name: open_stage(path, name) for name in names if is_run(path / name)}
    results = {name: collect(run) for name, run in runs.items()}
    stages = {name: _stage(run, results[name]) for name, run in runs.items()}
    return Standings(
        suite,
        {cell.name: suite.gpus.get(cell.name, 1) for cell in suite.cells},
        stages.get(SCREENING, {}),
        stages.get(RACE, {}),
        {cell.name: stage for cell in suite.cells if (stage := stages.get(confirming(cell)))},
        results,
    )


def _stage(run: Run, results: Results) -> Stage:
    return {
        row.cell.name: _tried(
            row, [each.launch for each in run.launches if each.launch.cell == row.cell.name]
        )
        for row in results.rows
    }


def _tried(row: Row, launches: list[Launch]) -> Tried:
    last = next((launch for launch in reversed(launches) if launch.windows), launches[-1])
    trials = last.windows[0].trials if last.windows else []
    gave_up = last.aimed_at_bar and trials and not capacity(trials)
    return Tried(
        status=OTHER_WORK if row.did_other_work else row.status,
        capacities={each.block: each.figures.get(CAPACITY) or 0.0 for each in row.counted},
        dropped_at=trials[0].rate if gave_up else None,
        gpus=round(row.mean("gpus") or 1),
        spent_s=sum(sum(launch.phases_s.values()) for launch in launches),
        overhead_s=sum(last.phases_s.get(phase, 0.0) for phase in _AROUND_TRIALS),
        trial_s=last.phases_s.get("measure", 0.0) / (len(trials) or 1),
        row=row,
    )
