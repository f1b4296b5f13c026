"""The part of an engine that reads a user's own command line, for `init` and `compare`."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines import checkpoint
from attnsweep.engines.parts import Start
from attnsweep.schema.suite import Setup

Flags = dict[str, Any]
# Why a flag or a variable is left out.
ON_LOOPBACK = "attnsweep starts each server on loopback, with a port and a name of its own"
NEEDS_NO_KEY = "a server on loopback needs no key"
IS_READ = "attnsweep reads the server's log and counters"
REACHES_OTHERS = "test traffic should not reach your other systems"
SPANS_MACHINES = "this server spans several machines, and a sweep starts each server on one."
GIVES_NO_TEXT = "this server generates no text, which is what attnsweep measures."

_READ_BY_LIBRARIES = re.compile(
    r"(?:CUDA|CUBLAS|CUBLASLT|CUDNN|NCCL|NVSHMEM|UCX|GLOO|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|TRITON"
    r"|FLASHINFER|DG|OMP|MKL|KMP|HF|HUGGINGFACE|TRANSFORMERS|TOKENIZERS|TIKTOKEN|SAFETENSORS|LMCACHE|RAY"
    r"|RAYON|HIP|HSA|ROCR|RCCL|PT_HPU|HABANA|NEURON|XLA|MALLOC)_\w+|LD_PRELOAD|PYTHONHASHSEED"
)
_ABOUT_ITS_SURROUNDINGS = re.compile(
    r".*_(?:PID|LOGS?|FILE|DIR|PATH|ROOT|HOME|V?ENV|BIN|CMD|URL|HOST|IP|PORT|ADDR\w*|VERSION|IMAGE|NAME|ID)"
)


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory_bytes: int


@dataclass(frozen=True)
class Suggestion:
    axis: str
    values: list[Any] | dict[str, Any]  # the deployment's own comes first
    why: str
    replaces: str = ""  # the flag that the axis takes over
    optional: bool = False  # it needs the owner's judgement, so it starts commented out


@dataclass(frozen=True, kw_only=True)
class Deploying:
    title: str
    find_start: Callable[[Sequence[str]], Start | None]
    # The flags, each in one spelling, and the words that belong to no flag.
    read_arguments: Callable[[Sequence[str]], tuple[Flags, list[str]]]
    with_secrets_in_full: Callable[[Sequence[str]], list[str]] = list  # where a flag may be abbreviated
    lacks_its_value: Callable[[str, Any], bool]
    model_flag: str
    config_flag: str
    config_flags: Callable[[Mapping[str, Any]], Flags]  # that the settings in that file stand for
    variable_prefixes: tuple[str, ...]  # of its own
    left_out: Mapping[str, str]  # by reason, a pattern for the flags and variables that clash with measuring
    set_by_sweeps: Mapping[str, str]  # by flag, what a sweep does unless it is given
    # The names of those that it takes out are added to the mapping, under the reason.
    without_shared_weights: Callable[[Flags, Mapping[str, list[str]]], Flags] = lambda flags, _: flags
    # The flags and variables with which a sweep starts this very server, and what to tell its owner.
    as_deployed: Callable[[Flags, dict[str, str]], tuple[Flags, dict[str, str], list[str]]]
    suggestions: Callable[[Setup, Card | None], list[Suggestion]]  # the likeliest gains first
    exclusions: Callable[[dict[str, Any], Card | None], list[dict[str, str]]]  # cells that can't run
    unreadable_log: str = "(?!)"  # matches its log, if that can't tell what was given from a default

    def reason_to_leave_out(self, name: str) -> str | None:
        return next((reason for reason, names in self.left_out.items() if re.fullmatch(names, name)), None)

    def reads_variable(self, name: str) -> bool:
        """Whether it or a library under it reads this. A deployment's other variables may hold anything."""
        return name.startswith(self.variable_prefixes) or _READ_BY_LIBRARIES.fullmatch(name) is not None

    def chooses_how_it_runs(self, name: str) -> bool:
        """Whether a cell without this variable could be another server."""
        return name.startswith(self.variable_prefixes) and not _ABOUT_ITS_SURROUNDINGS.fullmatch(name)


def other_kv_cache(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    own = str(setup.args.get("--kv-cache-dtype", "auto"))
    with contextlib.suppress(UserError):
        if own == "auto" and checkpoint.size(setup).fp8_cache:
            return
    if own == "auto" or own.startswith("fp8"):  # naming a 16-bit cache would set --dtype in every cell
        values = [own, "fp8" if own == "auto" else "auto"]
        yield Suggestion("kv_cache", values, "FP8 holds twice the tokens, less exactly", "--kv-cache-dtype")
