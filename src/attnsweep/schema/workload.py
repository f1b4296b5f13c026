"""What to send (a workload), and how fast (a load)."""

import math
from typing import Any, Literal

import msgspec

from attnsweep.base.errors import UserError

Dataset = Literal[
    "random",
    "text",
    "edit",
    "sharegpt",
    "prompts",
    "hf",
    "mooncake",
    "burstgpt",
    "azure",
    "conversations",
    "agent",
]
Endpoint = Literal["completions", "chat"]
Replies = Literal["server", "recorded"]
Lengths = tuple[int, int]  # shortest and longest, in tokens

NATURAL = ("text", "edit")  # passages of the built-in text
SYNTHETIC = ("random", *NATURAL)
TEXT_FILES = ("sharegpt", "prompts", "hf")
TRACES = ("mooncake", "burstgpt", "azure")
CONVERSATIONAL = ("conversations", "agent")
RANDOM_TOKENS = ("random", "agent", *TRACES)


class Workload(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    dataset: Dataset = "random"
    path: str | None = None
    input_len: Lengths | None = None
    output_len: Lengths | None = None
    prefix_len: int = 0  # shared tokens that stand before input_len
    prefixes: int = 1
    endpoint: Endpoint = "completions"
    chat_template: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    ignore_eos: bool = True
    shuffle: bool = True
    repeat: bool = False  # whether a file that is too short may be used again from its start
    first_turn: bool = False  # of a row's messages; otherwise all of them up to the last reply
    category: str | None = None  # only the rows with this in their `category` field
    edit_distance: tuple[float, float] | None = None  # only the rows with a `norm_distance` within this
    subset: str | None = None  # of a Hugging Face dataset
    split: str | None = None
    trace_model: str | None = None
    trace_block_len: int = 512  # tokens that one of Mooncake's hash ids stands for
    trace_unit_s: float | None = None  # of a timestamp; None is the format's own
    trace_columns: dict[str, str] = {}  # the file's own names for timestamp, input_length and so on
    system_len: Lengths | None = None  # an agent's system prompt, of which there are `prefixes`
    turns: Lengths | None = None  # of an agent; input_len and output_len are each turn's
    think_time_s: tuple[float, float] | None = None  # before each later turn; None is the file's own, or none
    replies: Replies = "server"  # whose replies a conversation's history holds
    adapters: tuple[str, ...] = ()  # LoRA adapters, one of which is each request's model
    adapters_in_turn: bool = False  # otherwise at random
    body: dict[str, Any] = {}  # more fields for each request, such as temperature

    def __post_init__(self) -> None:
        for name in ("input_len", "output_len", "system_len", "turns"):
            lengths = getattr(self, name)
            if lengths is not None and not (isinstance(lengths, tuple) and 1 <= lengths[0] <= lengths[1]):
                raise UserError(f"{name} must be (shortest, longest), both 1 or more; got {lengths}.")
        if self.prefix_len < 0 or self.prefixes < 1:
            raise UserError("prefix_len can't be negative, and there must be at least one prefix.")
        pause = self.think_time_s
        if pause is not None and not (isinstance(pause, tuple) and 0 <= pause[0] <= pause[1] < math.inf):
            raise UserError(f"think_time_s must be (shortest, longest), both 0 or more; got {pause}.")
        if self.replies != "server" and (self.replies, self.dataset) != ("recorded", "conversations"):
            raise UserError("replies must be 'server', or for a file of conversations 'recorded'.")
        if self.conversational:
            msgspec.structs.force_setattr(self, "endpoint", "chat")

    @property
    def conversational(self) -> bool:
        return self.dataset in CONVERSATIONAL

    @property
    def pauses_at_random(self) -> bool:
        return self.think_time_s is not None and self.think_time_s[0] < self.think_time_s[1]

    @property
    def shares_prefixes(self) -> bool:
        return self.prefix_len > 0 or self.dataset == "mooncake" or self.conversational


class Load(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    concurrency: int | None = None  # with a rate or a replay, a cap behind which requests queue
    rate: float | None = None
    ramp: Literal["linear", "exponential"] | None = None  # from start_rate at the first request up to rate
    start_rate: float | None = None
    burstiness: float | None = 1.0  # the gamma shape: 1 is Poisson, None is evenly spaced
    replay: bool = False
    requests: int | None = None
    duration_s: float | None = None
    steady: bool = False  # untimed requests before and after the timed ones keep the server as busy

    def __post_init__(self) -> None:
        for name in ("concurrency", "rate", "start_rate", "burstiness", "requests", "duration_s"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UserError(f"{name} must be above 0; got {value}.")
        if self.ramp and not (self.start_rate and self.rate and self.start_rate <= self.rate):
            raise UserError(f"a ramp needs a rate that rises; got {self.start_rate} to {self.rate}.")
        if self.ramp and self.steady:
            raise UserError("a load that ramps up has no steady state. Choose one of the two.")

    @property
    def paced(self) -> bool:
        return self.rate is not None or self.replay

    @property
    def is_concurrent_loop(self) -> bool:
        """Whether each request is sent as one ends, while others still run."""
        return not self.paced and (self.concurrency or 1) > 1
