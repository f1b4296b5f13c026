"""What keeps a sweep from starting besides its runner file. A dry run is refused for the same."""

import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnsweep.base.errors import Mistakes, UserError
from attnsweep.config.cells import missing_programs
from attnsweep.config.runner import Runner
from attnsweep.report.own_files import OF_A_RUN, refuse_to_replace
from attnsweep.schema.launch import Manifest
from attnsweep.schema.suite import Cell
from attnsweep.store.folder import is_run, is_tuning, open_run
from attnsweep.sweep.job import Job, with_references
from attnsweep.sweep.places import HERE, Where
from attnsweep.sweep.run_folder import refuse_changes, refuse_other_files


def refuse_a_run(job: Job, has_folder: bool, where: Where = HERE) -> None:
    with Mistakes() as mistakes:
        mistakes.result(refuse_the_place, job.runner, job.cells, where)
        if has_folder:
            refuse_the_folder(job, job.out)


def refuse_the_place(runner: Runner, cells: Sequence[Cell], where: Where = HERE) -> None:
    with Mistakes() as mistakes:
        if where.ray is not None:  # its machines may have programs that this one lacks
            if where.gpus is not None:
                mistakes.add(
                    UserError("--gpus is for this machine, and Ray chooses its own. Give one of the two.")
                )
            mistakes.add(*_against_a_cluster(cells))
            return
        mistakes.result(where.machines, runner.suite)
        if where.accelerator:
            mistakes.add(UserError("--ray-accelerator has no effect without --ray."))
        mistakes.add(*missing_programs(with_references(runner.suite, cells), runner.path))


def _against_a_cluster(cells: Sequence[Cell]) -> Iterator[UserError]:
    if any(cell.setup.url for cell in cells):
        yield UserError("--ray would send several blocks to one endpoint at once. Leave it out.")
    elif importlib.util.find_spec("ray") is None:
        yield UserError("--ray needs attnsweep's `ray` extra: pip install '.[ray]' in its checkout.")


def refuse_the_folder(job: Job, out: Path) -> None:
    if is_tuning(out):
        raise UserError(f"{out} holds a tuning. Resume it with `attnsweep tune`, or choose another --out.")
    refuse_other_files(out)
    if is_run(out):
        refuse_to_replace(out, OF_A_RUN)
        if (begun := open_run(out)).launches:
            refuse_changes(begun, Manifest(suite=job.suite, labels=job.labels), job.redactor())
