"""What a load asks of a server's KV cache."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """What one point keeps in the cache when all its requests are at their longest."""

    point: str
    streams: int  # 0 if the load sets no limit
    tokens: int  # of each request, its own
    shared_tokens: int = 0  # in prefixes that are cached once
