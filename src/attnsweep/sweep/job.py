"""One sweep to make, and what comes of each of its launches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from attnsweep.base.redact import Redactor
from attnsweep.config.runner import Runner
from attnsweep.metrics.capacity import Aim
from attnsweep.schema.launch import Launch
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.requests import Requests
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.order import missing_references, other_axes


@dataclass(frozen=True)
class Job:
    runner: Runner
    cells: Sequence[Cell]
    out: Path
    budget: Budget
    retry_failed: bool = False
    probe: bool = True
    checks_output: bool = True  # if not, probing only profiles
    labels: dict[str, str] = field(default_factory=dict)
    follows: Path | None = None  # a run folder whose card and software these launches must share
    aims: dict[str, Aim] = field(default_factory=dict)  # by cell, for its capacity search
    is_optional: bool = False  # its launches only narrow intervals, so they are made if the budget has room
    alone: dict[str, list[str]] = field(
        default_factory=dict
    )  # winners' points, to measure in place of blocks
    apart: Sequence[str] | None = (
        None  # the axes whose values need not share a GPU; None is all but the main one
    )

    @property
    def cuttable(self) -> Sequence[str]:
        return other_axes(self.suite) if self.apart is None else self.apart

    @property
    def suite(self) -> Suite:
        return self.runner.suite

    @property
    def launched(self) -> list[Cell]:
        return with_references(self.suite, self.cells)

    def redactor(self) -> Redactor:
        """Made anew, since starting a cluster adds a secret to the environment."""
        return redactor_for(self.suite)


class LaunchResult(NamedTuple):
    launch: Launch
    log: str  # its server's
    requests: Requests
    ended: bool  # if not, it will be given again with more


def with_references(suite: Suite, cells: Sequence[Cell]) -> list[Cell]:
    return [*cells, *(planned.cell for planned in missing_references(suite, cells, []))]


def redactor_for(suite: Suite) -> Redactor:
    given = [*(cell.setup for cell in suite.cells), *(point.workload for point in suite.points)]
    names = [suite.engine, *(each.name for each in suite.cells), *(each.name for each in suite.points)]
    return Redactor([("", msgspec.to_builtins(given))], public=re.findall(r"[a-z]+", " ".join(names)))
