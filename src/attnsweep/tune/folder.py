"""A tuning's folder: a run folder with no launches of its own, and a run folder inside it for each stage."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.redact import Redactor
from attnsweep.engines.known import ENGINES
from attnsweep.metrics.capacity import capacity
from attnsweep.results.collect import collect
from attnsweep.results.differences import changes
from attnsweep.results.table import OTHER_WORK, SIMULATED, Row
from attnsweep.schema.launch import Manifest
from attnsweep.schema.metrics import CAPACITY
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.folder import RACE, SCREENING, Run, RunWriter, Stored, is_run, is_tuning, open_run
from attnsweep.sweep.run_folder import write_run
from attnsweep.tune.standings import Standings, Tried

_AROUND_TRIALS = ("start", "turn", "warm-up", "stop")


def confirming(cell: Cell) -> str:
    return f"confirming/{cell.slug}"


def open_stage(path: Path, stage: str) -> Run:
    """With its logs cited from the tuning's folder, since a cell's launches have like names in each stage."""

    def cited(stored: Stored) -> Stored:
        was, now = stored.log_name, f"{stage}/{stored.log_name}"
        findings = [replace(each, message=each.message.replace(was, now)) for each in stored.launch.findings]
        return stored.seen_from_above(replace(stored.launch, findings=findings), stage)

    run = open_run(path / stage)
    return Run(run.path, run.manifest, list(map(cited, run.launches)))


def write_tuning(
    path: Path, suite: Suite, document: dict[str, Any], redactor: Redactor
) -> AbstractContextManager[RunWriter]:
    """Start a tuning's folder, or resume one that was started with the same settings."""
    refuse_other_tuning(path, suite, redactor)
    return write_run(path, Manifest(suite=suite), document, redactor)


def refuse_other_tuning(path: Path, suite: Suite, redactor: Redactor) -> None:
    if is_run(path) and open_run(path).launches:
        raise UserError(
            f"{path} holds a sweep, and a tuning needs a folder of its own. Choose another --out."
        )
    if is_tuning(path) and open_run(path / SCREENING).launches:
        as_stored = msgspec.convert(redactor.data(msgspec.to_builtins(suite)), Suite)
        if found := changes(open_run(path).manifest.suite, as_stored):
            raise UserError(
                f"{path} holds a tuning with other settings, and the two are never mixed: "
                f"{'; '.join(found)}. Choose another --out."
            )


def asked_gpus(suite: Suite) -> dict[str, int]:
    """By cell. A stored one may be of an engine that this attnsweep lacks."""
    gpus = {}
    for cell in suite.cells:
        engine = ENGINES.get(cell.setup.engine or "")
        gpus[cell.name] = (engine and engine.sizing.gpus(cell.setup)) or 1
    return gpus


def open_standings(path: Path) -> Standings:
    suite = open_run(path).manifest.suite
    names = [SCREENING, RACE, *map(confirming, suite.cells)]
    runs = {name: open_stage(path, name) for name in names if is_run(path / name)}
    results = {name: collect(run) for name, run in runs.items()}
    stages = {
        name: {row.cell.name: _tried(row, run) for row in results[name].rows} for name, run in runs.items()
    }
    return Standings(
        suite,
        asked_gpus(suite),
        stages.get(SCREENING, {}),
        stages.get(RACE, {}),
        {cell.name: stage for cell in suite.cells if (stage := stages.get(confirming(cell)))},
        results,
    )


def _tried(row: Row, run: Run) -> Tried:
    launches = [each.launch for each in run.launches if each.launch.cell == row.cell.name]
    last = next((launch for launch in reversed(launches) if launch.windows), launches[-1])
    trials = last.windows[0].trials if last.windows else []
    gave_up = last.aimed_at_bar and trials and not capacity(trials)
    bars = [*row.cell.output.bars, *[SIMULATED] * (SIMULATED in row.remarks)]
    status = bars[0] if row.ranked and bars else row.status
    return Tried(
        status=OTHER_WORK if row.did_other_work else status,
        capacities={each.block: each.figures.get(CAPACITY) or 0.0 for each in row.counted},
        dropped_at=trials[0].rate if gave_up else None,
        offered_rps=capacity(trials) or None,
        gpus=round(row.mean("gpus") or 1),
        spent_s=sum(sum(launch.phases_s.values()) for launch in launches),
        overhead_s=sum(last.phases_s.get(phase, 0.0) for phase in _AROUND_TRIALS),
        trial_s=last.phases_s.get("measure", 0.0) / (len(trials) or 1),
        row=row,
    )
