"""A sweep as attnsweep understands it."""

import hashlib
import re
import zlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from attnsweep.schema.metrics import CAPACITY, HEADLINE, LIVE_CAPACITY
from attnsweep.schema.workload import Lengths, Load, Workload

AUTO = "auto"  # on an engine's own axis: the engine chooses

Profiling = Literal["off", "on", "keep"]  # the last keeps the raw traces too


class Speculation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    method: str
    tokens: int = 3
    model: str | None = None
    acceptance_length: float | None = None  # set, not earned: drafts are accepted at this mean length
    forced: bool = False  # whether the server is made to decode the workload's own completions
    extra: dict[str, Any] = {}


class Build(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a `version` or an `image` turned out to be on this machine."""

    program: str
    identity: dict[str, str] = {}  # its commit and digests, which a launch records among its versions
    packages: dict[str, str] = {}  # the version of each
    flags: dict[str, str] = {}  # with what each takes, where the engine's flags depend on the build


class Setup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that decides how a server is started."""

    engine: str | None = None
    model: str
    url: str | None = None  # of a server that is running already
    gpus: int | None = None  # behind that url
    executable: str | None = None
    version: str | None = None  # of the engine, for attnsweep to install
    image: str | None = None
    build: Build | None = None  # only once it is installed
    command: list[str] = []
    options: dict[str, str] = {}  # values on the engine's own axes, or for a command's placeholders
    speculation: Speculation | None = None
    args: dict[str, Any] = {}
    env: dict[str, str] = {}
    lacks: str | None = None  # values of its cell that only another engine has, so it is never started

    @property
    def is_forced(self) -> bool:
        """Whether it is made to decode the workload's own completions."""
        return bool(self.speculation and self.speculation.forced)


class Cell(Struct, frozen=True, kw_only=True):
    name: str
    labels: dict[str, str]  # by axis
    setup: Setup
    reference: str | None = None  # the name of the cell whose output this one's is checked against

    @property
    def slug(self) -> str:
        return slug(self.name)

    @property
    def standard(self) -> str:
        """Whose completions it decodes. A reference that is outside the matrix names none."""
        return self.reference or self.name


class Point(Struct, frozen=True, kw_only=True):
    name: str
    workload_name: str
    workload: Workload
    load: Load
    warmups: int = 0
    goodput_ms: dict[str, float] = {}
    data_digest: str | None = None  # of the dataset's file
    limits_ms: dict[str, float] = {}  # by metric; the sweep searches for the highest rate that meets them
    redraw: bool = False  # whether each block has its own draw of random arrivals and pauses
    demand: float | None = None  # the requests a second that a deployment must serve

    @property
    def capacity_metric(self) -> str:
        return LIVE_CAPACITY if self.workload.conversational else CAPACITY

    @property
    def arrives_at_random(self) -> bool:
        has_rate = self.load.rate or (self.limits_ms and not self.workload.conversational)
        return bool(has_rate and self.load.burstiness and not self.load.replay)


class Checks(Struct, frozen=True, kw_only=True):
    """A runner's `accuracy`: how output is probed, and how far from the reference's it may be."""

    enabled: bool = True
    max_kl: float = 0.022  # between a healthy FP8 cache, at about 0.017, and 5% more perplexity, at 0.027
    tasks: list[str] = []
    task_questions: int | None = None
    prompts: int = 32
    long_prompts: int = 6
    output_len: int = 64
    retrieval_prompts: int = 4
    sampled_prompts: int = 8
    sampled_len: int = 512
    # Past these, output is incorrect.
    min_top5_agreement: float = 0.7
    max_logprob_distance: float = 0.3
    max_loss_increase: float = 0.25
    collapse_run: int = 32


class GateRules(Struct, frozen=True, kw_only=True):
    """Shares are fractions: 0.03 is 3%."""

    metrics: list[str] = msgspec.field(default_factory=lambda: list(HEADLINE))
    threshold: float = 0.03
    thresholds: dict[str, float] = {}  # by metric
    tolerance: float | None = None
    drift: float | None = None
    limits: dict[str, float] = {}
    axis: str | None = None  # its first value is the baseline, and each other a candidate
    confirm: bool = True  # whether an interleaved sweep adds launches until the gate can decide
    most_launches: int | None = None  # that it may add up to
    given: list[str] = []  # the keys that the user set, where a default means more than its value


class Precision(Struct, frozen=True, kw_only=True):
    """When `launches: auto` stops adding blocks."""

    width: float = 0.02  # the most that an interval may reach to either side of its estimate
    metrics: list[str] = msgspec.field(
        default_factory=lambda: ["output_throughput", "median_tpot_ms", CAPACITY]
    )
    most: int = 12


class Timeouts(Struct, frozen=True, kw_only=True):
    start_s: float = 900.0
    stall_s: float = 120.0


class Suite(Struct, frozen=True, kw_only=True):
    name: str
    engine: str
    model: str
    description: str = ""
    tokenizer: str | None = None
    shape_tokenizer: int | None = 1  # the version of the built-in shapes' tokenizer
    context: int | None = None
    axes: dict[str, list[str]]
    cells: list[Cell]
    references: list[Cell] = []  # launched only to check the others against
    asked_cells: list[str] | None = None  # by the latest `run`, after --only; None where that is not known
    points: list[Point]
    launches: int = 3  # with `precision`, the fewest
    precision: Precision | None = None
    gpu_price: float | None = None  # for an hour of one card
    goal: str = "cost"  # of a tuning; or "capacity"
    stage: str = msgspec.field(default="", name="redraw")  # of a tuning, after its screening
    seed: int = 0
    fork: bool = True
    side_by_side: bool = False  # a runner's default is on
    budgeted: bool = False  # whether a budget's time may have gone to launches beyond `launches`
    profile: Profiling = "off"
    timeouts: Timeouts = Timeouts()
    checks: Checks = Checks()
    gate: GateRules = GateRules()
    folder: str | None = None  # the working folder, if a path is relative to it

    @property
    def stops_early(self) -> bool:
        """Whether what has been measured decides how many launches are made."""
        gated = self.gate.axis is not None and self.gate.confirm
        return self.precision is not None or self.budgeted or gated

    def draw(self, block: int | None) -> int:
        """The seed of a block's arrivals and pauses, in any cell of any run with this seed."""
        return zlib.crc32(f"{self.seed}/{self.stage}/{block}".encode())


def cell_name(labels: dict[str, str]) -> str:
    """Values that speak for themselves stand alone; on, off and numbers get their axis."""
    vague = ("on", "off", "default", *([AUTO] if list(labels.values()).count(AUTO) > 1 else []))

    def part(axis: str, label: str) -> str:
        bare = re.fullmatch(r"[A-Za-z][\w.-]*", label) and label not in vague
        return label if bare else f"{axis.lstrip('-')}={label}"

    return "/".join(part(axis, label) for axis, label in labels.items()) or "default"


def launch_folder(cell: str, block: int | None, part: int = 0, alone: bool = False) -> str:
    role = "alone" if alone else "reference" if block is None else f"block{block}"
    return f"{role}-{slug(cell)}{f'-part{part}' if part else ''}"


def log_name(folder: str) -> str:
    return f"launches/{folder}/server.log"


def slug(name: str) -> str:
    readable = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:80]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def fixed_length(lengths: Lengths | None) -> int | None:
    return lengths[0] if lengths and lengths[0] == lengths[1] else None


def decode_shape(point: Point) -> tuple[int, int] | None:
    """The batch and mean context of a point's decode steps, if the point fixes them."""
    workload, load = point.workload, point.load
    input_len, output_len = fixed_length(workload.input_len), fixed_length(workload.output_len)
    if load.paced or not (load.concurrency and input_len and output_len):
        return None
    return load.concurrency, workload.prefix_len + input_len + output_len // 2


def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())
