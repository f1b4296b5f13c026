"""A tuning's folder: a run folder with no launches of its own, and a run folder inside it for each stage."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.redact import Redactor
from attnsweep.schema.launch import Manifest
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.changes import changes
from attnsweep.store.folder import Run, RunWriter, Stored, is_run, open_run, write_run

SCREENING, RACE = "screening", "race"


def confirming(cell: Cell) -> str:
    return f"confirming/{cell.slug}"


def is_tuning(path: Path) -> bool:
    return is_run(path) and is_run(path / SCREENING)


def refuse_tuning(path: Path) -> None:
    if is_tuning(path):
        raise UserError(
            f"{path} holds a tuning, which measures each cell only as far as it needs to choose. "
            "Use a folder of `attnsweep run`."
        )


def open_stage(path: Path, stage: str) -> Run:
    """With its logs cited from the tuning's folder, since a cell's launches have like names in each stage."""

    def cited(stored: Stored) -> Stored:
        was, now = stored.log_name, f"{stage}/{stored.log_name}"
        findings = [replace(each, message=each.message.replace(was, now)) for each in stored.launch.findings]
        return Stored(stored.folder, replace(stored.launch, findings=findings), within=f"{stage}/")

    run = open_run(path / stage)
    return Run(run.path, run.manifest, list(map(cited, run.launches)))


def write_tuning(
    path: Path, suite: Suite, document: dict[str, Any], redactor: Redactor
) -> AbstractContextManager[RunWriter]:
    """Start a tuning's folder, or resume one that was started with the same settings."""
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
    return write_run(path, Manifest(suite=suite), document, redactor)
