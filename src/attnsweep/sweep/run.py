"""The one loop that makes the launches which a planner asks for, wherever they are made."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Protocol

from attnsweep.engines.base import Say
from attnsweep.engines.known import ENGINES
from attnsweep.launch.inputs import SweepInputs, prepare
from attnsweep.report.notes import sentences
from attnsweep.schema.launch import Manifest
from attnsweep.store.folder import write_run
from attnsweep.sweep.job import Job, Ledger, redactor_for, to_retry, with_references
from attnsweep.sweep.planners import Round, until_precise


class Place(Protocol):
    """This machine, or a cluster."""

    def prepare(self, job: Job, material: SweepInputs) -> None: ...

    def make(self, ledger: Ledger) -> int:
        """Make the launches that the ledger lacks. Returns how many the budget left unmade."""

    def close(self) -> None: ...


def follow(plan: Iterator[Round], place: Place, say: Say) -> int:
    """Returns how many launches of its last round the budget left unmade."""
    for job, rounds in itertools.groupby(plan, lambda each: each.job):
        with _opened(job, place, say) as ledger:
            for each in rounds:
                ledger.blocks = max(ledger.blocks, each.blocks)
                if unmade := place.make(ledger):
                    return unmade
    return 0


def sweep(job: Job, place: Place, say: Say) -> int:
    """Make the launches that one run folder lacks."""
    return follow(until_precise(job, say), place, say)


@contextlib.contextmanager
def _opened(job: Job, place: Place, say: Say) -> Iterator[Ledger]:
    suite = job.runner.suite
    launched = with_references(suite, job.cells)
    inputs = prepare(job.runner, ENGINES[suite.engine], launched)
    place.prepare(job, inputs)
    for note in sentences(inputs.notes):
        say(note)
    manifest = Manifest(suite=suite, labels=job.labels, notes=inputs.notes)
    with write_run(job.out, manifest, job.runner.document, redactor_for(suite)) as writer:
        for stored in to_retry(job, writer.run):
            writer.set_aside(stored)
        yield Ledger(job, writer)
