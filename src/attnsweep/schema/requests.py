"""What the client brings back: the rows of requests.parquet, and its own health."""

import msgspec


class RequestRecord(msgspec.Struct, kw_only=True, gc=False):
    """One request. Times in seconds count from the start of the measurement."""

    index: int
    window: int = 0  # in a sweep, which of its launch's windows at its point
    error: str | None = None
    stalled: bool = False
    due_s: float = 0.0
    queue_ms: float = 0.0  # waiting behind the concurrency cap
    send_lag_ms: float = 0.0  # the client's own lateness
    sent_s: float | None = None
    ended_s: float = 0.0
    ttft_ms: float | None = None
    e2el_ms: float | None = None
    itl_us: bytes = b""  # uint32 values, to hold four bytes a token
    input_tokens: int | None = None
    output_tokens: int | None = None
    asked_output_tokens: int = 0
    counted_by: str = "server"  # or, when the server gave no usage: "tokenizer" or "events"
    finish_reason: str | None = None
    cached_tokens: int = 0
    draft_tokens: int | None = None
    accepted_tokens: int | None = None
    server_queue_ms: float | None = None  # by the server's own clock, where it tells
    server_ttft_ms: float | None = None
    text: str | None = None
    # Of a conversation's turn, whose `index` is the conversation's.
    turn: int | None = None  # from 0
    turns: int = 1
    think_s: float = 0.0  # the pause before it
    reusable_tokens: int = 0  # how much of its prompt the server had been given, or had made, before

    @property
    def first_token_s(self) -> float:
        return (self.sent_s or 0.0) + (self.ttft_ms or 0.0) / 1e3

    @property
    def last_token_s(self) -> float:
        return (self.sent_s or 0.0) + (self.e2el_ms or 0.0) / 1e3

    @property
    def tpot_ms(self) -> float | None:
        """None for a reply that came in one event: its tokens have no pace to measure."""
        if self.ttft_ms is None or self.e2el_ms is None or not self.itl_us:
            return None
        return (self.e2el_ms - self.ttft_ms) / max(1, (self.output_tokens or 0) - 1)

    def latency_ms(self, name: str) -> float | None:
        return {"ttft": self.ttft_ms, "tpot": self.tpot_ms, "e2el": self.e2el_ms}[name]


class Allowance(msgspec.Struct, frozen=True):
    """An SLO on a percentile is missed once more requests than `most_over` exceed its limit."""

    metric: str
    latency: str
    limit_ms: float
    most_over: int


class ClientHealth(msgspec.Struct, kw_only=True):
    """How hard the client worked. With several processes, each figure is the worst one's."""

    processes: int = 1
    cpu_s: float = 0.0  # summed over the processes
    cpu_share: float = 0.0
    loop_lag_p50_ms: float = 0.0
    loop_lag_p99_ms: float = 0.0


class Measurement(msgspec.Struct, kw_only=True):
    records: list[RequestRecord]
    health: ClientHealth
    gave_up: bool = False
    # Of a steady measurement. Those that were cut off at its end have neither an error nor a finish reason.
    untimed: list[RequestRecord] = []
    window_s: tuple[float, float] | None = None
    exceeded: Allowance | None = None  # it was cut short for this, so its figures mean nothing

    @property
    def duration_s(self) -> float:
        start_s, end_s = self.window_s or (0.0, max((r.ended_s for r in self.records), default=0.0))
        return end_s - start_s
