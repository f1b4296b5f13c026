"""Completions with their log-probabilities, in the layouts that servers use."""

import math
from typing import Any, NamedTuple

from attnsweep.client.target import Target
from attnsweep.schema.accuracy import Step

_CLAMPED_INFINITY = -9999.0  # what vLLM writes for -inf and NaN
UNREADABLE = (LookupError, TypeError, AttributeError, ValueError)  # from an answer of another layout


class Completion(NamedTuple):
    text: str
    steps: list[Step]


def complete(target: Target, body: dict[str, Any], timeout_s: float) -> Completion:
    """`steps` is empty if the server gave no log-probabilities."""
    reply = target.call_json("/v1/completions", body, timeout_s)
    try:
        choice = reply["choices"][0]
        return Completion(str(choice.get("text") or ""), _steps(choice.get("logprobs") or {}))
    except UNREADABLE:
        return Completion("", [])


def listed_steps(entries: list[dict[str, Any]] | None) -> list[Step]:
    """From an entry for each token."""
    return [
        step_of(
            _piece(entry), entry["logprob"], {_piece(top): top["logprob"] for top in entry["top_logprobs"]}
        )
        for entry in entries or []
    ]


def _steps(logprobs: dict[str, Any]) -> list[Step]:
    if "content" in logprobs:
        return listed_steps(logprobs["content"])
    pieces = logprobs.get("tokens") or []
    tops = logprobs.get("top_logprobs") or [None] * len(pieces)
    return [step_of(*row) for row in zip(pieces, logprobs.get("token_logprobs") or [], tops, strict=True)]


def _piece(entry: dict[str, Any]) -> str:
    return str(entry.get("token_id", entry.get("id", entry.get("token"))))


def step_of(piece: str, logprob: Any, top: dict[str, Any] | None) -> Step:
    finite = {_short(key): value for key, value in (top or {}).items() if _is_finite(value)}
    return Step(_short(piece), round(logprob, 5) if _is_finite(logprob) else None, finite)


def _short(piece: str) -> str:
    return piece.removeprefix("token_id:")


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and value > _CLAMPED_INFINITY
