"""Where the time of a server's steps went: as a profiler saw it, and as the client did."""

from typing import Literal, get_args

from msgspec import Struct

Phase = Literal["decode", "mixed"]  # a mixed step holds a prompt, or a chunk of one
Category = Literal[
    "attention", "matmul", "moe", "sampling", "drafting", "communication", "other", "unknown", "idle"
]
PHASES: tuple[Phase, ...] = get_args(Phase)
CATEGORIES: tuple[Category, ...] = get_args(Category)
MOST_MIXED_SHARE = 1 / 3  # of the steps, for the median gap between tokens to be a decode step


class ProfiledStep(Struct, frozen=True, kw_only=True):
    prompts: int
    prompt_tokens: int
    replies: int
    reply_tokens: int  # with their drafts
    context_tokens: int | None = None  # of all the replies together, where the trace says
    us: dict[Category, float]  # these add up to the step's length

    @property
    def phase(self) -> Phase:
        return "mixed" if self.prompts else "decode"


class KernelTime(Struct, frozen=True, kw_only=True):
    name: str
    phase: Phase
    category: Category
    us_per_step: float
    calls_per_step: float


class RankProfile(Struct, frozen=True, kw_only=True):
    """One GPU's consecutive steps."""

    name: str
    steps: list[ProfiledStep]
    kernels: list[KernelTime]


class GraphLimit(Struct, frozen=True, kw_only=True):
    tokens: int  # in the largest step that has a CUDA graph
    setting: str  # the engine's flag that raises it


class Profile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One point of one cell, untimed. It has ranks or a failure."""

    point: str
    ranks: list[RankProfile] = []
    graph_limit: GraphLimit | None = None
    failure: str | None = None
    seconds: float = 0.0  # that taking it took
    traces: dict[str, bytes] = {}  # by file name, on their way to the run folder


class StepMix(Struct, frozen=True, kw_only=True):
    """The steps that a window's timed replies sat through after their first token, summed over replies."""

    replies: int
    tokens: int
    steps: int
    total_ms: float
    mixed_steps: int
    prompt_tokens: float  # that the mixed steps read
    decode_ms: float | None  # the mean length of the steps far from any prompt; None if too few were
    running: float = 0.0  # the replies in a step, on average
    context_tokens: float = 0.0  # of those replies together
    typical_contexts: list[int] = []  # with conversations, of each reply in the most typical batch

    @property
    def token_ms(self) -> float:
        return self.total_ms / self.tokens
