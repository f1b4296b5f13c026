"""Attention as it is defined, to check kernels against. It runs on numpy's arrays or torch's."""

from types import ModuleType
from typing import Any

_MOST_SCORES = 1 << 28


def attention(arrays: ModuleType, queries: Any, keys: Any, values: Any) -> Any:
    """One sequence, each argument as (tokens, heads, head size). The queries are its last tokens."""
    (query_len, query_heads, head_size), (context, kv_heads, _) = queries.shape, keys.shape
    positions = arrays.arange(context, device=queries.device)
    keys, values = keys.swapaxes(0, 1).swapaxes(1, 2), values.swapaxes(0, 1)
    step, parts = max(1, _MOST_SCORES // (query_heads * context)), []
    for first in range(0, query_len, step):
        rows = queries[first : first + step]
        count = len(rows)
        own_positions = positions[context - query_len + first :][:count]
        # The query heads that share a KV head are neighbours.
        grouped = rows.swapaxes(0, 1).reshape(kv_heads, -1, head_size)
        scores = ((grouped * head_size**-0.5) @ keys).reshape(query_heads, count, context)
        scores = arrays.where(positions[None, :] <= own_positions[:, None], scores, -arrays.inf)
        weights = arrays.exp(scores - arrays.amax(scores, -1)[..., None])
        mixed = (weights.reshape(kv_heads, -1, context) @ values).reshape(query_heads, count, head_size)
        parts.append((mixed / weights.sum(-1)[..., None]).swapaxes(0, 1))
    return arrays.concatenate(parts)


def relative_error(got: Any, wanted: Any, sequences: int) -> float:
    """Of the worst sequence, so that one bad one can't hide in a large batch. NaN if any value is."""
    difference, wanted = (got - wanted).reshape(sequences, -1), wanted.reshape(sequences, -1)
    return float((((difference**2).sum(-1) / (wanted**2).sum(-1)) ** 0.5).max())
