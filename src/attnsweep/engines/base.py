"""The core of an engine: a cell as a command line, and how to speak to its server."""

import difflib
import json
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from attnsweep.base.errors import Mistakes, UserError
from attnsweep.base.redact import HIDDEN, is_secret_name
from attnsweep.client.forcing import Forcing
from attnsweep.client.target import CallError, Target
from attnsweep.engines.deploying import Deploying
from attnsweep.engines.parts import (
    Builds,
    ConfigFile,
    EvidenceReader,
    Host,
    Imaged,
    Needs,
    Probing,
    Profiler,
    Sizing,
    Starting,
    Wrapped,
)
from attnsweep.logs.lines import Log
from attnsweep.models.shapes import model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.evidence import Effective
from attnsweep.schema.suite import Setup, plain_name

HOST = "127.0.0.1"
Say = Callable[[str], None]


@dataclass(frozen=True)
class Axis:
    values: Sequence[str]
    aliases: Mapping[str, str] = field(default_factory=dict)
    open: bool = False  # whether another value goes to the engine as it is
    catches_typos: bool = False  # whether a near miss is refused all the same

    def spelling(self, text: str) -> str:
        name = self.aliases.get(plain_name(text), plain_name(text))
        return name if name in self.values or not self.open else text

    def takes(self, label: str) -> bool:
        if label in self.values:
            return True
        return (
            self.open
            and label not in ("on", "off")
            and not (self.catches_typos and is_typo(label, self.values))
        )


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str]

    def shell_line(self) -> str:
        variables = [
            f"{name}={HIDDEN if is_secret_name(name) else shlex.quote(value)}"
            for name, value in self.env.items()
        ]
        return " ".join([*variables, shlex.join(self.argv)])


class Engine(ABC):
    """Only `resolve`, `install` and `command` must be given."""

    name: ClassVar[str]
    axes: ClassVar[Mapping[str, Axis]] = {}
    other_axes: ClassVar[str] = "A flag is an axis as --name, and a variable as env.NAME."
    speculation_methods: ClassVar[Mapping[str, bool]] = {}  # each with whether it needs a model
    takes_other_methods: ClassVar[bool] = False  # whether another method goes to the engine as it is
    speculation_flags: ClassVar[Sequence[str]] = ()  # the user's own, which `speculation: off` drops
    drafts_from_text: ClassVar[Sequence[str]] = ()  # the methods that `forcing` gives a true acceptance
    # The methods that learn from every request until `clear_cache`, so that a window could replay the last.
    drafts_from_requests: ClassVar[Sequence[str]] = ()
    takes_token_ids: ClassVar[bool] = False
    uncached_body: ClassVar[dict[str, Any]] = {}  # keeps a request from a prefix cache that is on
    always_caches: ClassVar[bool] = False  # whether some of its builds can be kept from it in no other way
    serving_flags: ClassVar[str] = ".*"  # matches those that a model may need, in order to start or be served
    context_flag: ClassVar[str] = ""
    key_variable: ClassVar[str] = ""  # holds the server's API key, if --api-key doesn't

    evidence: EvidenceReader = EvidenceReader()
    sizing: Sizing = Sizing()
    starting: Starting = Starting()
    probing: Probing = Probing()
    host: Host = Host()
    imaged: Imaged = Imaged()
    builds: Builds | None = None
    profiler: Profiler | None = None
    config_file: ConfigFile | None = None
    deploying: Deploying | None = None
    forcing: Forcing | None = None

    @abstractmethod
    def resolve(self, setup: Setup) -> Setup:
        """The setup with its defaults made explicit. Raises UserError if it contradicts itself."""

    @abstractmethod
    def install(self, setup: Setup, say: Say) -> Setup:
        """The setup with its executable and models found, or fetched. Its runtime has seen to its `build`."""

    @abstractmethod
    def command(self, setup: Setup, needs: Needs, port: int) -> Command: ...

    def plain_command(self, setup: Setup, launched: Command, without: Collection[str] = ()) -> str:
        """A launch's command as a user would run it to serve, without what only a sweep needs.

        `without` are flags of the setup to leave out too, and none of them is among `serving_flags`.
        """
        return Command(launched.argv, setup.env).shell_line()

    def mistakes_in(self, setup: Setup) -> dict[str, str]:
        """By flag or variable, why its server would refuse or ignore it. The setup may be unresolved."""
        return {}

    def within(self, setup: Setup, command: Command) -> Wrapped | None:
        """If a user's own command starts this engine."""
        return None

    def behind(self, log: Log) -> "Engine":
        """The engine that turns out to be serving, once its log shows it."""
        return self

    def placeholders(self, setup: Setup) -> list[str]:
        return []

    def served_name(self, setup: Setup) -> str:
        return "attnsweep"

    def api_key(self, setup: Setup) -> str | None:
        variable = self.key_variable
        return first_value(setup.args.get("--api-key") or setup.env.get(variable) or os.environ.get(variable))

    def tokenizer(self, setup: Setup) -> Tokenizer:
        return Tokenizer(model_location(setup.model))

    def running(self, setup: Setup) -> Effective:
        """What a server that is there before any launch shows of itself."""
        return {}

    def dummy_weights(self, setup: Setup) -> bool:
        return False

    def simulated_acceptance(self, setup: Setup) -> float | None:
        """The mean length at which the server is told to accept drafts, right or wrong."""
        return setup.speculation.acceptance_length if setup.speculation else None

    def clear_cache(self, target: Target) -> bool:
        """Empty the prefix cache. Returns whether that is known to have worked."""
        return False


def first_value(given: Any) -> str | None:
    """Of a flag that may take several."""
    return str(given[0] if isinstance(given, list) else given) if given else None


def is_typo(name: str, known: Collection[str]) -> bool:
    """Nearly a known name, and not one of its family, as flashinfer_mla is of flashinfer's."""
    name = plain_name(name)
    in_family = any(name.startswith(f"{each}_") for each in known)
    is_near = not in_family and difflib.get_close_matches(name, known, cutoff=0.8)
    return name not in known and bool(is_near or sorted(name) in map(sorted, known))


def flag_words(flags: Mapping[str, Any]) -> list[str]:
    words = []
    for flag, value in flags.items():
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag.lstrip('-')}")
        elif isinstance(value, list):
            words += [flag, *map(str, value)]
        elif value is not None:
            words += [
                flag,
                json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value),
            ]
    return words


def refuse_flags(setup: Setup, owners: Mapping[str, str]) -> None:
    """A flag that something else sets would make a cell differ from its name."""
    with Mistakes() as mistakes:
        for flag, value in setup.args.items():
            if value is not None and flag in owners:
                mistakes.add(UserError(f"{flag} can't be given as a flag here: {owners[flag]} sets it."))


def fetch_metrics(target: Target) -> str | None:
    try:
        return target.call("/metrics", timeout_s=3).decode(errors="replace")
    except CallError:
        return None
