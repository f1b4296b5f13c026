"""The table of observations, which everything that judges or reports a run reads.

A line of it is one metric's value in one window of one launch on one machine, for one cell at one point.
It is held grouped: `Results` has a `Row` for each cell and point, and a row an `Observation` for each window.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from attnsweep.accuracy.drift import Drift
from attnsweep.accuracy.outputs import OutputVerdict
from attnsweep.metrics.figures import Figures
from attnsweep.results.differences import Conditions, Traffic
from attnsweep.results.status import RANKED
from attnsweep.results.work import Work
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.launch import ContextBin, Machine, Status
from attnsweep.schema.metrics import CAPACITIES, LIVE_CAPACITY
from attnsweep.schema.notes import Note
from attnsweep.schema.profile import MOST_MIXED_SHARE, Profile, StepMix
from attnsweep.schema.suite import GateRules, Setup
from attnsweep.stats.intervals import CONFIDENCE, Estimate
from attnsweep.stats.pools import Pool
from attnsweep.stats.ratios import Level, Replicate, Sample, mean

FEW_DRAFTS = "short of drafts"
OTHER_WORK = "not comparable"
SIMULATED = "simulated"
UNKNOWN_MODEL = "unknown"


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One window's figures."""

    block: int  # which of its cell's launches; cells that took turns share the number
    window: int = 0  # within that launch, at this point
    figures: Figures
    machine: str | None = None  # its id
    started: str = ""
    turn: int = 0  # its place in the order of the run
    flags: tuple[str, ...] = ()  # "spoiled", "client-bound", "unsteady", FEW_DRAFTS
    step_mix: StepMix | None = None
    client_cpu_s: float = 0.0
    samples_ms: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # evenly spaced quantiles
    ttft_by_context: Sequence[ContextBin] = ()


def launches_of(windows: Iterable[Observation], metric: str) -> dict[int, Replicate]:
    """By block."""
    launches: dict[int, Replicate] = {}
    for each in windows:
        if (value := each.figures.get(metric)) is None:
            continue
        if (earlier := launches.get(each.block)) is None:
            launches[each.block] = Replicate([value], each.machine, each.turn)
        else:
            turn = earlier.turn + (each.turn - earlier.turn) / (len(earlier.windows) + 1)
            launches[each.block] = Replicate([*earlier.windows, value], each.machine, turn)
    return launches


@dataclass(frozen=True, kw_only=True)
class CellResult:
    name: str
    labels: dict[str, str]
    asked: dict[str, str] = field(default_factory=dict)
    effective: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    switches: dict[str, str] | None = None
    setup: Setup | None = None
    fixed_flags: list[str] = field(default_factory=list)  # the runner's, alike in every cell and of no axis
    flag_effects: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)  # set for it
    side_by_side: bool = False  # whether any launch shared its GPU
    dummy_weights: bool = False
    acceptance_length: float | None = None
    output: OutputVerdict = field(default_factory=lambda: OutputVerdict(verdict="not checked"))
    reference_cache: str | None = None  # the KV cache of the server that its output was held against
    unverified: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def speculates(self) -> bool:
        return self.asked.get("speculation", "off") != "off"

    @property
    def acceptance(self) -> Literal["earned", "forced", "simulated"]:
        """Where it comes from. Dummy weights that are left to themselves loop, and so earn nothing."""
        if self.setup and self.setup.is_forced:
            return "forced"
        return "simulated" if self.acceptance_length or (self.speculates and self.dummy_weights) else "earned"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One cell at one point."""

    cell: CellResult
    point: str
    workload: str
    settings: Traffic
    status: Status
    observations: list[Observation]
    alone: list[Observation] = field(default_factory=list)  # of a winner, again with the GPU to itself
    notes: list[Note] = field(default_factory=list)
    confidence: float = CONFIDENCE
    work: Work | None = None
    did_other_work: bool = False  # than the other cells at its point
    profile: Profile | None = None
    profiled_on: str | None = None  # the machine's id
    # Set by noise.py. `run` is the same object in the rows of one run, and `pool` takes a metric.
    run: object = field(default=None, compare=False, repr=False)
    pool: Callable[[str], Pool | None] | None = field(default=None, compare=False, repr=False)
    levels: dict[str, Level] = field(default_factory=dict)  # by metric, where a history is the baseline

    @property
    def ranked(self) -> bool:
        return self.status in RANKED and bool(self.observations)

    @property
    def contends(self) -> bool:
        """Whether it can be named the best."""
        is_real = self.cell.acceptance != SIMULATED
        is_barred = self.did_other_work or self.cell.output.bars
        return is_real and self.ranked and bool(self.unspoiled) and not is_barred

    @property
    def drift(self) -> Drift | None:
        """From the reference's output, at its workload's length of prompt."""
        return self.cell.output.at(self.workload)

    @property
    def unspoiled(self) -> list[Observation]:
        return [each for each in self.observations if "spoiled" not in each.flags]

    @property
    def counted(self) -> list[Observation]:
        """Those behind its figures. Spoiled ones are shown where there is no other, and decide nothing."""
        return self.unspoiled or self.observations

    @property
    def conditions(self) -> Conditions:
        cell = self.cell
        return Conditions(
            traffic=self.settings,
            work=self.work,
            effective=cell.effective,
            versions=cell.versions,
            switches=cell.switches,
            setup=cell.setup,
            side_by_side=cell.side_by_side,
        )

    @property
    def paced(self) -> bool:
        return self.settings.load.paced

    @property
    def repeats_one_token(self) -> bool:
        """The first version of the shapes' tokenizer read every word as the same token."""
        return self.settings.shape_tokenizer == 1

    @property
    def flags(self) -> list[str]:
        raised = {flag for observation in self.observations for flag in observation.flags}
        return [*self.cell.output.bars, *sorted(raised | {OTHER_WORK} if self.did_other_work else raised)]

    @property
    def remarks(self) -> list[str]:
        raised = {"degraded": self.status == "degraded", SIMULATED: self.cell.acceptance == SIMULATED}
        return [*(remark for remark, holds in raised.items() if holds), *self.flags]

    @property
    def launches(self) -> int:
        return len({each.block for each in self.counted})

    def by_block(self, metric: str) -> dict[int, float]:
        return {block: each.value for block, each in launches_of(self.counted, metric).items()}

    def sample(self, metric: str) -> Sample:
        pool = self.pool(metric) if self.pool else None
        return Sample(launches_of(self.counted, metric), pool, is_count=metric == LIVE_CAPACITY)

    def comparable(self, metrics: Sequence[str]) -> list[str]:
        """A search leaves each cell at its own load, so only that load compares."""
        if self.settings.limits_ms:
            return [self.settings.capacity_metric]
        return [metric for metric in metrics if metric not in CAPACITIES]

    def estimate(self, metric: str) -> Estimate | None:
        return mean(self.sample(metric), self.confidence)

    def mean(self, figure: str) -> float | None:
        return fmean(values.values()) if (values := self.by_block(figure)) else None

    @property
    def is_crowded_with_prefills(self) -> bool:
        """Whether so many steps hold one that the median ITL may not be a decode step."""
        if mixes := [each.step_mix for each in self.counted if each.step_mix]:
            return sum(mix.mixed_steps for mix in mixes) > MOST_MIXED_SHARE * sum(mix.steps for mix in mixes)
        if self.settings.load.concurrency == 1:
            return False
        # Where the steps were not counted, each prompt is taken to hold up one.
        rate, gap_ms = self.mean("request_throughput"), self.mean("mean_itl_ms")
        return (rate or 0) * (gap_ms or 0) / 1e3 > MOST_MIXED_SHARE

    @property
    def deployed(self) -> "Row":
        """With the figures to expect in service, since servers that share a GPU run a little faster."""
        return replace(self, observations=self.alone, pool=None) if self.alone else self

    @property
    def is_uncounted(self) -> bool:
        """Some tools' results don't say how many requests there were."""
        return bool(self.observations) and self.mean("completed") is None

    def total(self, figure: str) -> int:
        return round(sum(observation.figures.get(figure) or 0 for observation in self.observations))


@dataclass(frozen=True, kw_only=True)
class Results:
    name: str
    source: str
    model: str
    axes: dict[str, list[str]]
    rows: list[Row]
    engine: str | None = None
    device: str | None = None
    tokenizer: str | None = None
    seed: int | None = None
    asked_launches: int = 0  # of each cell
    machines: list[Machine] = field(default_factory=list)
    description: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # the user's own, such as a commit
    metadata: dict[str, str] = field(default_factory=dict)  # that all of another tool's results share
    started: str = ""  # as its files write it
    notes: list[Note] = field(default_factory=list)
    unfinished: Note | None = None  # what it lacks, without which no cell may be named the best
    gate: GateRules = field(default_factory=GateRules)
    folder: str | None = None  # the working folder, if a path is relative to it
    gpu_price: float | None = None  # for an hour of one card
    kernels: list[KernelRow] = field(default_factory=list)
    phases_s: dict[str, float] = field(default_factory=dict)
    planned: list[dict[str, str]] | None = None  # the labels of the runner's cells, run or not

    @property
    def imported(self) -> bool:
        """Whether another tool measured it, in repeats on one server."""
        return any(row.settings.imported for row in self.rows)

    @property
    def replicate(self) -> str:
        """What one observation of a cell is called."""
        return "repeat" if self.imported or self.engine == "endpoint" else "launch"

    @property
    def cells(self) -> list[CellResult]:
        return list({row.cell.name: row.cell for row in self.rows}.values())

    @property
    def points(self) -> list[str]:
        return list(dict.fromkeys(row.point for row in self.rows))

    @property
    def environment(self) -> Conditions:
        model = None if self.model == UNKNOWN_MODEL else self.model
        return Conditions(
            device=self.device, engine=self.engine, model=model, tokenizer=self.tokenizer, seed=self.seed
        )

    def engine_of(self, cell: CellResult) -> str | None:
        return (cell.setup and cell.setup.engine) or self.engine

    def excludes(self, cell: CellResult) -> bool:
        """Whether the runner has no such cell. One that it has may still not have been run."""
        return self.planned is not None and cell.labels not in self.planned

    @property
    def launch_counts(self) -> list[int]:
        """The numbers of launches that ranked rows rest on, each once, fewest first."""
        return sorted({row.launches for row in self.rows if row.ranked})

    @property
    def fewest_pairs(self) -> int | None:
        """The fewest blocks that two cells share at a point, where that is fewer than either's launches."""
        blocks: dict[str, set[frozenset[int]]] = {}
        for row in self.rows:
            if row.ranked and not row.settings.imported:
                blocks.setdefault(row.point, set()).add(frozenset(each.block for each in row.unspoiled))
        pairs = (pair for each in blocks.values() for pair in combinations(each, 2))
        return min((len(a & b) for a, b in pairs if a & b and a - b and b - a), default=None)

    @property
    def counts_gpus(self) -> bool:
        """Whether figures can be given per GPU."""
        return all(row.mean("gpus") for row in self.rows if row.ranked)

    def cost_per_million_tokens(self, row: Row) -> float | None:
        """Of output tokens. A searched point is priced at its capacity."""
        figure = "capacity_tokens_per_s" if row.settings.limits_ms else "output_throughput"
        tokens_per_s = row.mean(figure)
        gpus = row.mean("gpus") or (None if self.engine == "endpoint" else 1)
        if not (self.gpu_price and gpus and tokens_per_s and row.ranked):
            return None
        return self.gpu_price * gpus / 3600 / tokens_per_s * 1e6

    def at(self, point: str) -> list[Row]:
        return [row for row in self.rows if row.point == point]
