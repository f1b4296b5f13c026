"""Results in the one shape that comparisons, the gate and the report all read."""

from dataclasses import dataclass, field
from typing import Any

from attnsweep.analysis.metrics import Figures
from attnsweep.analysis.outputs import OutputVerdict
from attnsweep.analysis.status import RANKED
from attnsweep.store.records import Machine, Status
from attnsweep.suite.model import GateRules


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One launch's figures at one point."""

    block: int
    figures: Figures
    flags: tuple[str, ...] = ()  # "spoiled", "client-bound"


@dataclass(frozen=True, kw_only=True)
class CellResult:
    name: str
    labels: dict[str, str]
    asked: dict[str, str] = field(default_factory=dict)
    effective: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)  # its own flags and variables
    command: list[str] = field(default_factory=list)
    dummy_weights: bool = False
    acceptance_length: float | None = None
    output: OutputVerdict = field(default_factory=lambda: OutputVerdict(verdict="not checked"))
    unverified: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Row:
    """One cell at one point."""

    cell: CellResult
    point: str
    workload: str
    settings: dict[str, Any]  # what makes the point what it is
    status: Status
    observations: list[Observation]
    notes: list[str] = field(default_factory=list)

    @property
    def ranked(self) -> bool:
        return self.status in RANKED and bool(self.observations)

    @property
    def flags(self) -> list[str]:
        return sorted({flag for observation in self.observations for flag in observation.flags})

    def by_block(self, metric: str) -> dict[int, float]:
        values = {observation.block: observation.figures.get(metric) for observation in self.observations}
        return {block: value for block, value in values.items() if value is not None}

    def total(self, figure: str) -> int:
        return round(sum(self.by_block(figure).values()))


@dataclass(frozen=True, kw_only=True)
class Results:
    name: str
    source: str
    model: str
    axes: dict[str, list[str]]
    rows: list[Row]
    engine: str | None = None
    device: str | None = None
    machines: list[Machine] = field(default_factory=list)
    imported: bool = False  # repeats on one server, not launches in blocks
    description: str = ""
    notes: list[str] = field(default_factory=list)
    gate: GateRules = field(default_factory=GateRules)
    phases_s: dict[str, float] = field(default_factory=dict)

    @property
    def cells(self) -> list[CellResult]:
        return list({row.cell.name: row.cell for row in self.rows}.values())

    @property
    def points(self) -> list[str]:
        return list(dict.fromkeys(row.point for row in self.rows))

    def at(self, point: str) -> list[Row]:
        return [row for row in self.rows if row.point == point]
