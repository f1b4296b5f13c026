"""An engine's optional parts. The defaults suit a server of which only the OpenAI API is known."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from attnsweep.client.target import Target
from attnsweep.logs.lines import Log
from attnsweep.logs.wordings import Wordings
from attnsweep.schema.accuracy import Step
from attnsweep.schema.evidence import Effective, Finding, Severity
from attnsweep.schema.notes import Note
from attnsweep.schema.profile import GraphLimit, ProfiledStep
from attnsweep.schema.suite import Build, Setup


@dataclass(frozen=True)
class Needs:
    """What the workloads ask of every server in a sweep."""

    context: int
    streams: int
    prefix_cache: bool
    bf16: bool  # some cell has a bf16 cache, so all must compute in bf16


@dataclass(frozen=True, kw_only=True)
class Pace:
    """A guess at a server's speed. It serves only to say how long a sweep will take."""

    basis: str = "a server that starts in 10 s and gives a token every 20 ms"
    host: float = 1.0  # how many times as long as usual this machine's starts take, which those below include
    start_s: float = 10.0
    first_start_s: float = 10.0
    step_s: float = 0.02
    step_s_per_stream: float = 0.0
    step_s_per_cached_token: float = 0.0
    prefill_s_per_token: float = 0.0
    prefill_s_per_token_pair: float = 0.0  # attention, which grows with the square of the prompt
    once_s: float = 0.0  # for a whole sweep: importing the engine, and compiling its kernels
    weights_start_s: float = 0.0  # that servers wait for a shared copy of the weights
    trace_s: float = 0.0  # for the profiled steps, and to write them
    tokens_per_step: float = 1.0
    experts_s: float = 0.0  # to read every expert
    expert_share: float = 0.0  # of the experts, that one token is routed to


@dataclass(frozen=True)
class Demand:
    """What one point keeps in the cache when all its requests are at their longest."""

    point: str
    streams: int  # 0 if the load sets no limit
    tokens: int  # of each request, its own
    shared_tokens: int = 0  # in prefixes that are cached once
    reusable_tokens: float = 0  # all that a window sends, if a prefix cache could answer some of them


@dataclass(frozen=True, kw_only=True)
class GpuShare:
    """What a server takes of a GPU that others also hold."""

    weight_bytes: int
    working_bytes: int
    cache_bytes: int
    least_tokens: int | None  # that its cache must hold; None if the cache is the size that the user gave
    gives_cache_back: bool  # while it waits for its turn
    weights: str | None  # servers with the same value can use one copy


@dataclass(frozen=True)
class Seat:
    """How a server is started beside others."""

    setup: Setup
    env: dict[str, str]  # that no import reads, so that it forks from the same parent as a lone one
    shows: Effective = field(default_factory=dict)  # in place of settings that describe only the sharing


class GpuSharing(Protocol):
    def share(self, setup: Setup, needs: Needs, peaks: Sequence[Demand], free_bytes: int) -> GpuShare | None:
        """None where the cache's size could change a figure, or can't be worked out."""

    def seat(self, setup: Setup, needs: Needs, share: GpuShare, weights: Path | None) -> Seat:
        """`weights` is the folder of the process that holds them, if one does."""


class Lending(Protocol):
    """For the shares that name their `weights`, or give their cache back.

    A server that gives its cache back starts without it, and has it only from `wake` to `park`.
    """

    def weights_command(self, setup: Setup, needs: Needs, folder: Path, port: int) -> list[str]:
        """Of a process that holds the weights for several servers, which wait for it as they start."""

    def weights_env(self, setup: Setup) -> dict[str, str]:
        """That process's own variables, which no import reads."""

    def park(self, target: Target) -> None: ...

    def wake(self, target: Target) -> None: ...


FIRST_IMPORT = "ATTNSWEEP_FIRST_IMPORT"  # names a module that a forked process imports before its program


class Profiler(Protocol):
    END_OF_SAMPLING: re.Pattern[str]  # a kernel's name; what follows it in a step is the drafter's
    PREFILLS_ALONE: bool  # whether running replies wait out a prompt's steps, with no token from them

    def obstacle(self, setup: Setup, versions: Mapping[str, str]) -> str | None:
        """Why this server can't be profiled, if it can't."""

    def equipment(self, folder: Path, are_kept: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """The flags and variables for a server that writes its traces there."""

    def start(self, target: Target, skipped_steps: int, steps: int) -> None: ...

    def stop(self, target: Target) -> None:
        """Returns once every trace is written."""

    def graph_limit(self, log: Log) -> GraphLimit | None: ...

    def marked_step(self, annotation: str) -> ProfiledStep | None:
        """The step that a trace's annotation marks, as yet without its times."""


@dataclass(frozen=True, kw_only=True)
class EvidenceReader:
    """What a server was asked to run, and what it shows that it ran."""

    asked: Callable[[Setup, Needs], dict[str, str]] = lambda *_: {}
    read_log: Callable[[Log], Effective] = lambda _: {}
    read_server: Callable[[Target], Effective] = lambda _: {}  # for what the log doesn't say
    compilations: Callable[[Log], list[str]] = lambda _: []  # the kernels that were compiled while serving
    flag_effects: dict[str, str] = field(default_factory=dict)  # a flag's setting, if named otherwise
    wordings: Wordings = field(default_factory=Wordings)  # by which a failure's cause is found
    # Its /metrics page: the names whose rises add up to each field of Counters, and the settings there.
    counters: dict[str, list[str]] = field(default_factory=dict)
    zeros: Callable[[str], Iterable[str]] = lambda _: ()  # the fields that are 0 if such a page lacks them
    read_metrics: Callable[[str], Effective] = lambda _: {}
    # From a setting, what was asked and what ran: how grave that is and why, if it is not a plain mismatch.
    excuse: Callable[[str, str, str], tuple[Severity, str] | None] = lambda *_: None
    # From what was asked, what ran and the log's name: what was lost though nothing asked for it.
    silent_losses: Callable[[dict[str, str], Effective, str], list[Finding]] = lambda *_: []
    # From what ran and the versions of the packages: what a reader should know of that release.
    caveats: Callable[[Mapping[str, str], Mapping[str, str]], Iterable[Note]] = lambda *_: []
    own_setting: str = ""  # that no other engine shows, by which what ran can be told to be this one's
    # For a log that comes with no setup, as in `explain` or from a user's own command.
    recognises: Callable[[Log], bool] = lambda _: False  # a few lines of it will do
    shows_start: Callable[[Log], bool] = lambda _: False  # so the server can be treated as this engine
    last_start: Callable[[Log], Log] = lambda log: log  # of the several in a restarted container's log
    asked_in: Callable[[Log], dict[str, str]] = lambda _: {}


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """What a server takes and how fast it is, before it has been started."""

    context_limit: Callable[[Setup], int | None] = lambda _: None
    prefill_chunk: Callable[[Setup], int] = lambda _: 0  # the prompt length past which prefill is split
    # Whether a prefill has a pass through the model to itself, which running replies wait out.
    prefills_alone: Callable[[Setup], bool] = lambda _: False
    gpus: Callable[[Setup], int | None] = lambda _: None  # None if it runs with or without one
    pace: Callable[[Setup, bool], Pace] = lambda setup, forked: Pace()
    # For later guesses at the pace: a start took so many times as long as is usual.
    remember_start: Callable[[Setup, float], None] = lambda setup, times: None
    # What the server needs of a card, and how it won't fit the cards named, with so many bytes free.
    memory_notes: Callable[[Setup, Needs, Sequence[Demand], Sequence[str], int], list[str]] = lambda *_: []


@dataclass(frozen=True, kw_only=True)
class Starting:
    """The ways in which its servers can be started sooner."""

    warm_imports: Sequence[Sequence[str]] = ()  # for a parent to fork from, the best set first
    warm_env: dict[str, str] = field(default_factory=dict)
    compile_cache: Callable[[Setup], Path | None] = lambda _: None  # which a cell's first start fills
    sharing: GpuSharing | None = None
    lending: Lending | None = None


class Decoding(NamedTuple):
    prompt: list[int]
    length: int
    tokens: list[int] | None  # that it must decode; None has it sample at temperature 1, past any end of text
    seed: int
    top: int  # the candidates to list at each step
    lane: int  # that no other call in flight has
    timeout_s: float


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """Making it decode given tokens through its decode kernel, and tell their true probabilities."""

    decode: Callable[[Target, Decoding], list[Step]]
    lanes: Callable[[Target], int] = lambda _: sys.maxsize  # the most calls that it takes at once
    flags: Callable[[Setup], dict[str, Any]] = lambda _: {}  # for a launch that will be forced


@dataclass(frozen=True, kw_only=True)
class Probing:
    """How its output is checked."""

    plainest: Callable[[Setup], Setup] = lambda setup: setup  # with a 16-bit cache and no speculation
    ids_body: dict[str, Any] = field(default_factory=dict)  # asks for a completion's tokens as ids
    decoder: Decoder | None = None
    scores_prompts: bool = True  # whether it may be asked to, where it can't be forced


@dataclass(frozen=True, kw_only=True)
class Builds:
    """Its `version`s. Each raises UnobtainableError for one that can't be had."""

    check: Callable[[str], object]  # refuses what is plainly none, with no download
    install: Callable[[str, Callable[[str], None]], Build]
    # From the first, the last and perhaps their repository: all of them in order, by label.
    between: Callable[[str, str, str | None, Callable[[str], None]], dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class Imaged:
    """How it is found in an `image`."""

    program: str = ""
    # From the program's path there, and a way to run a command there and get its output.
    read: Callable[[str, Callable[[Sequence[str]], str]], Build] = lambda program, _: Build(program=program)
    secret_flags: Mapping[str, str] = field(default_factory=dict)  # each with a variable that does the same


class Start(NamedTuple):
    """The words of a command line that starts its server."""

    engine: str
    wrappers: list[str]
    program: str
    arguments: list[str]


@dataclass(frozen=True)
class ConfigFile:
    """A flag that names a YAML file of more flags."""

    flag: str
    applied: Callable[[Setup, dict[str, Any]], Setup]  # with the file's settings in place of the flag


@dataclass(frozen=True)
class Fact:
    """Something that an engine needs of a machine, as `attnsweep doctor` lists it."""

    subject: str
    found: str | None
    advice: str = ""  # why it is needed and how to get it

    @classmethod
    def of(cls, subject: str, found: str | None, advice_if_missing: str) -> "Fact":
        return cls(subject, found, "" if found else advice_if_missing)


@dataclass(frozen=True, kw_only=True)
class Host:
    """What it needs of a machine, and what there can change a result, so that a launch records it."""

    packages: tuple[str, ...] = ()
    variable_prefixes: tuple[str, ...] = ()
    # Installed setups, by cell, led to the host's tools. Refuses with all that the host lacks for them.
    equip: Callable[[dict[str, Setup], str | None], dict[str, Setup]] = lambda setups, driver: setups
    # For `doctor`: a command that succeeds if an installed setup's program loads.
    trial: Callable[[Setup], list[str]] = lambda setup: [setup.executable or "", "--version"]
    # For `doctor`, from whether there is a GPU and its driver: the facts, and what follows from them.
    examine: Callable[[bool, str | None], tuple[list[Fact], list[str]]] = lambda has_gpu, driver: ([], [])


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    """What a user's own command line plainly gives the engine that it starts."""

    asked: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)  # to add, so that the server shows its evidence
    served_name: str | None = None
    api_key: str | None = None
    dummy_weights: bool = False
    gpus: int | None = None
    context_limit: int | None = None
    prefill_chunk: int = 0
