"""A whole sweep: the launches that a run folder still lacks, one after another."""

import contextlib
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from attnsweep.engines.base import Engine, Say
from attnsweep.engines.known import ENGINES
from attnsweep.errors import UserError
from attnsweep.redact import HIDDEN, Redactor, is_secret_name
from attnsweep.store.folder import Run, RunWriter, write_run
from attnsweep.store.records import Launch, Machine, Manifest
from attnsweep.suite.model import Cell, Setup, Suite
from attnsweep.suite.order import Done, Turn, launch_order, missing_references
from attnsweep.suite.runner import Runner
from attnsweep.sweep.budget import Budget, BudgetSpent
from attnsweep.sweep.environment import describe_machine, versions
from attnsweep.sweep.gpu import Cards
from attnsweep.sweep.launch import Launcher
from attnsweep.sweep.material import prepare
from attnsweep.sweep.progress import Display, clock
from attnsweep.sweep.server import Servers

_EXAMPLE_PORT = 8000


@dataclass(frozen=True)
class Job:
    runner: Runner
    cells: Sequence[Cell]
    out: Path
    budget: Budget
    retry_failed: bool = False
    probe: bool = True


def dry_run(runner: Runner, cells: Sequence[Cell], say: Say) -> list[str]:
    """Lines of shell: each cell's command, under a comment that names it."""
    suite, engine, redactor = runner.suite, ENGINES[runner.suite.engine], _redactor(runner.suite)
    launched = _with_references(suite, cells)
    material = prepare(runner, engine, launched, lenient=say)
    points = ", ".join(point.name for point in suite.points)
    lines = [f"# {suite.name}: {len(cells)} cells × {suite.launches} launches, each measuring {points}"]
    lines += [f"# {note}" for note in material.notes]
    for cell in launched:
        command = engine.command(cell.setup, material.needs[cell.name], _EXAMPLE_PORT)
        variables = [
            f"{name}={HIDDEN if is_secret_name(name) else shlex.quote(value)}"
            for name, value in command.env.items()
        ]
        dummy = " (dummy weights)" if engine.dummy_weights(cell.setup) else ""
        lines += [
            "",
            f"# {cell.name}{dummy}",
            redactor.secrets(" ".join([*variables, shlex.join(command.argv)])),
        ]
    return lines


def start_servers(suite: Suite, display: Display) -> AbstractContextManager[Servers]:
    return contextlib.closing(Servers(ENGINES[suite.engine], suite.fork, suite.timeouts.start_s, display.say))


def sweep(job: Job, servers: Servers, display: Display) -> int:
    """Make the missing launches. Returns how many the budget left unmade."""
    suite, engine = job.runner.suite, ENGINES[job.runner.suite.engine]
    launched = _with_references(suite, job.cells)
    material = prepare(job.runner, engine, launched)
    setups = {cell.name: _install(job.runner, engine, cell, display) for cell in launched}
    cards = Cards()
    machine = describe_machine(cards)
    for note in material.notes:
        display.say(note)
    manifest = Manifest(suite=suite, notes=material.notes)
    with write_run(job.out, manifest, job.runner.document, _redactor(suite)) as writer:
        _refuse_other_ground(writer.run, machine, setups)
        launcher = Launcher(
            suite, engine, setups, material, servers, cards, machine, job.budget, display.phase
        )
        for stored in list(writer.run.launches) if job.retry_failed else []:
            if stored.launch.failure and stored.launch.cell in setups:
                writer.set_aside(stored)
        with display.running(len(_turns(job, writer.run, machine))), contextlib.suppress(BudgetSpent):
            _launch_all(job, launcher, writer, display)
        return len(_turns(job, writer.run, machine))


def _launch_all(job: Job, launcher: Launcher, writer: RunWriter, display: Display) -> None:
    made = 0
    while turns := _turns(job, writer.run, launcher.machine):
        turn, earlier = turns[0], [stored.launch for stored in writer.run.launches]
        served = [launch for launch in earlier if launch.windows and not launch.failure]
        if job.budget.left_s() < min(map(_seconds, served), default=0.0):
            return
        left_s = min(median(map(_seconds, served)) * len(turns), job.budget.left_s()) if served else None
        display.begin(made, made + len(turns), turn.cell.name, left_s)
        probed = any(launch.probes and launch.cell == turn.cell.name for launch in earlier)
        stored = writer.save(turn.cell, *launcher.launch(turn, probe=job.probe and not probed))
        failure = stored.launch.failure
        reason = f". {failure.describe(str(job.out / stored.log_name))}" if failure else ""
        display.end(f"{stored.launch.status} in {clock(_seconds(stored.launch))}{reason}")
        made += 1


def _turns(job: Job, run: Run, machine: Machine) -> list[Turn]:
    launches = [stored.launch for stored in run.launches]
    done = [Done(each.cell, each.block, each.machine.id, each.status == "unsupported") for each in launches]
    suite = job.runner.suite
    references = missing_references(suite, job.cells, done) if job.probe else []
    return references + launch_order(suite, job.cells, done, machine.id)


def _with_references(suite: Suite, cells: Sequence[Cell]) -> list[Cell]:
    return [*cells, *(turn.cell for turn in missing_references(suite, cells, []))]


def _install(runner: Runner, engine: Engine, cell: Cell, display: Display) -> Setup:
    try:
        return engine.install(cell.setup, display.say)
    except UserError as error:
        raise type(error)(f"{runner.path}: {error}") from error


def _refuse_other_ground(run: Run, machine: Machine, setups: dict[str, Setup]) -> None:
    for launch in (stored.launch for stored in run.launches if stored.launch.windows):
        before = {"the device": launch.machine.device} | launch.versions
        now = {"the device": machine.device} | (
            versions(setups[launch.cell].executable) if launch.cell in setups else {}
        )
        for name, value in now.items():
            if before.get(name, value) != value and not name.startswith("attnsweep"):
                raise UserError(
                    f"{run.path} was measured with {name} {before[name]}, and this is {value}. "
                    "The two are never mixed: choose another --out."
                )


def _redactor(suite: Suite) -> Redactor:
    setups = [cell.setup for cell in suite.cells]
    settings = [item for setup in setups for item in (*setup.env.items(), *setup.args.items())]
    return Redactor([*settings, *(("", " ".join(setup.command)) for setup in setups)])


def _seconds(launch: Launch) -> float:
    return sum(launch.phases_s.values())
