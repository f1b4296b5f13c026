"""run.json, and each launch's launch.json."""

from typing import Literal

from msgspec import Struct

from attnsweep.schema.accuracy import Probes
from attnsweep.schema.evidence import Counters, Effective, Failure, Finding
from attnsweep.schema.format import FORMAT
from attnsweep.schema.notes import Note
from attnsweep.schema.profile import Profile, StepMix
from attnsweep.schema.requests import ClientHealth
from attnsweep.schema.suite import Suite, launch_folder

Status = Literal["ok", "degraded", "mismatch", "incorrect", "unsupported", "failed"]


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    suite: Suite
    labels: dict[str, str] = {}  # the user's own, such as a commit
    notes: list[Note] = []  # on the prompts: what was skipped or repeated
    wall_s: float | None = None  # of all the commands that made the run


class Machine(Struct, frozen=True, kw_only=True):
    id: str  # a hash of the cards' serial ids, or of the host's name when it has none
    gpu: str | None = None
    gpu_count: int = 0
    driver: str | None = None
    cpu: str = ""
    cores: int = 0
    system: str = ""
    switches: dict[str, str] = {}  # the engines' variables that attnsweep itself was started with

    @property
    def device(self) -> str:
        return self.gpu or f"CPU ({self.cpu})"


class GpuUse(Struct, frozen=True, kw_only=True):
    """What NVML saw during one window. None where the card doesn't say."""

    cards: int = 1
    peak_memory_mib: int | None = None
    energy_j: float | None = None
    mean_power_w: float | None = None
    lowest_clock_mhz: int | None = None
    throttled: dict[str, float] = {}  # the share of the window, by reason
    foreign_processes: int = 0
    idle_processes: int = 0  # others that only held memory


class HostUse(Struct, frozen=True, kw_only=True):
    """Shares of the time of the cores that attnsweep may use, during one window."""

    others: float  # neither the server nor attnsweep
    stolen: float  # by a hypervisor


class Trial(Struct, frozen=True, kw_only=True):
    """One rate that a capacity search tried."""

    rate: float
    requests: int
    missed: list[Note]  # why the server did not hold it; empty if it did
    best: bool = False  # of those held, it completed requests fastest


class Steady(Struct, frozen=True, kw_only=True):
    """What the server did inside a steady window, for timed and untimed requests alike."""

    start_s: float  # on the clock of the requests' records
    requests: float  # each counts by the share of its reply that came inside
    input_tokens: int
    output_tokens: float
    timed: int
    untimed: int
    untimed_failed: int
    all_input_tokens: int  # with the ramp's, as the server's counters are
    all_output_tokens: int
    phase_gap: float  # in a closed loop, the widest share of a reply's length in which no reply was
    running: int  # the replies that this gap lay among
    backlog: tuple[int, int] | None  # in an open loop, the unanswered requests at its start and end
    prefill_owed_s: float = 0.0  # in a closed loop, for prompts that go with its tokens and fell outside it


class ContextBin(Struct, frozen=True, array_like=True):
    context_tokens: int  # the median prompt of these turns
    turns: int
    median_ttft_ms: float


class ConversationFigures(Struct, frozen=True, kw_only=True):
    """Of the timed turns. None where there is nothing to take a figure from."""

    conversations: int
    timed_turns: int
    failed_conversations: int
    expected_hit_rate: float | None  # of the prompts' tokens, had nothing been evicted or rewritten
    hit_rate: float | None  # as the server counted it
    preemptions: int | None  # while they were timed
    median_first_ttft_ms: float | None
    p99_first_ttft_ms: float | None
    median_later_ttft_ms: float | None
    p99_later_ttft_ms: float | None
    mean_conversation_s: float | None  # from a first turn's sending to a last turn's end, pauses included
    ttft_by_context: list[ContextBin]  # of later turns
    capacity_conversations: int | None = None  # the most that a search held live within its limits

    def by_name(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in CONVERSATION_FIGURES}


CONVERSATION_FIGURES = tuple(
    name for name in ConversationFigures.__struct_fields__ if name != "ttft_by_context"
)


class Window(Struct, frozen=True, kw_only=True):
    """One timed measurement of one point."""

    point: str
    number: int = 0  # among its launch's windows at that point
    started: str = ""
    wall_s: float | None = None  # with its warm-up and ramp, and for a search, all its trials
    duration_s: float
    client: ClientHealth
    client_bound: bool = False
    steady: Steady | None = None
    step_mix: StepMix | None = None  # in a sweep
    counters: Counters = Counters()
    conversations: ConversationFigures | None = None
    gpu: GpuUse | None = None
    host: HostUse | None = None
    compilations: list[str] = []
    discarded: list[Note] = []  # why a first attempt was measured again
    spoiled: list[Note] = []  # what is still wrong with this one
    trials: list[Trial] = []  # of a search; the window is then the best one held, or else the last
    notes: list[Note] = []


class Launch(Struct, frozen=True, kw_only=True):
    format: int = FORMAT  # its own, since a resumed folder can hold launches of several
    cell: str
    block: int | None  # None for a launch that only gives reference output, or is `alone`
    part: int = 0  # each later part is a new process, which does what the earlier ones left undone
    alone: bool = False  # it measures a winner again, with the GPU to itself
    unfinished: bool = False  # it was stopped before all its work was done
    status: Status = "ok"  # of this launch alone; output is judged later, against the reference
    started: str = ""
    machine: Machine
    versions: dict[str, str] = {}
    packages: dict[str, str] = {}  # all that its `version` or `image` holds
    command: list[str] = []  # as it starts alone; its log has the flags with which it shared a GPU
    env: dict[str, str] = {}
    forked: bool = False
    neighbours: int = 0  # servers that were paused while it was measured
    pausable: bool = False  # it shared only the host with them, and no GPU
    shared_weights: bool = False
    aimed_at_bar: bool = False  # its search was to give up at the first rate, if that was missed
    dummy_weights: bool = False
    acceptance_length: float | None = None  # if it was set rather than earned
    asked: dict[str, str] = {}
    flag_effects: dict[str, str] = {}  # the setting that a flag may change, where its name doesn't say
    effective: Effective = {}
    findings: list[Finding] = []
    notes: list[Note] = []
    failure: Failure | None = None
    windows: list[Window] = []
    probes: Probes | None = None
    profiles: list[Profile] = []
    phases_s: dict[str, float] = {}

    @property
    def folder(self) -> str:
        return launch_folder(self.cell, self.block, self.part, self.alone)

    @property
    def shared_gpu(self) -> bool:
        return bool(self.neighbours) and not self.pausable

    @property
    def inherited(self) -> dict[str, str]:
        """The machine's switches, less those that the cell set for itself."""
        return {name: value for name, value in self.machine.switches.items() if name not in self.env}
