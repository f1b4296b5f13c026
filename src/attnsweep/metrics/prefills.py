"""The prefill time by which a closed loop's steady window differs from a long one.

Replies drift apart under speculation, and bunch at a high concurrency. A window then holds more or fewer
prompts than go with its output, and half a long prompt too few would flatter it by several percent.
"""

import numpy as np

from attnsweep.metrics.figures import itl_ms
from attnsweep.metrics.step_mix import step_mix
from attnsweep.schema.evidence import Counters
from attnsweep.schema.profile import MOST_MIXED_SHARE
from attnsweep.schema.requests import Measurement

_ENOUGH_WAVES = 20  # of timed requests, for the window's edges not to matter
_MOST_OWED_SHARE = 0.5  # of a window. More comes of a prompt that is unlike those whose cost was seen.


def prefill_owed_s(measurement: Measurement, starters: int, due_tokens: float, read_tokens: int) -> float:
    """For the prompt tokens that go with the window's output, less those that were read in it.

    0 unless the replies have one length. Otherwise its output tells too little of the prompts that are due.
    """
    lengths = {length for r in measurement.records for length in (r.output_tokens, r.asked_output_tokens)}
    if len(lengths) != 1 or len(measurement.records) >= _ENOUGH_WAVES * starters:
        return 0.0
    token_s = _token_s(measurement, starters)
    before_s, after_s = (_read_for_s(measurement, at_s, token_s) for at_s in measurement.window_s or ())
    owed_s = (due_tokens - read_tokens) * token_s + before_s - after_s
    return owed_s if abs(owed_s) < _MOST_OWED_SHARE * measurement.duration_s else 0.0


def _token_s(measurement: Measurement, starters: int) -> float:
    """How long a prompt's token holds the replies up, or 0 if that can't be told."""
    if not ((mix := step_mix(measurement, Counters(), 0, hit_rate=0.0)) and mix.prompt_tokens):
        return 0.0
    gaps_s = itl_ms(measurement.records) / 1e3
    if mix.mixed_steps < MOST_MIXED_SHARE * len(gaps_s):
        return max(0.0, float(gaps_s.sum() - len(gaps_s) * np.median(gaps_s))) / mix.prompt_tokens
    # The ramp's steps are nearly all prefill. The bound is for one that waited while a kernel compiled.
    ramp = [each for each in measurement.untimed if each.index < starters]
    ramp_s = max((each.first_token_s for each in ramp), default=0.0)
    tokens = sum(each.input_tokens or 0 for each in ramp)
    return min(ramp_s / max(1, tokens), float(gaps_s.sum()) / mix.prompt_tokens)


def _read_for_s(measurement: Measurement, at_s: float, token_s: float) -> float:
    """The time that had gone to prompts whose first token was still to come."""
    sent = [r for r in (*measurement.records, *measurement.untimed) if r.sent_s is not None]
    firsts = [(r.first_token_s, (r.input_tokens or 0) * token_s) for r in sent if r.ttft_ms is not None]
    to_come = [(first_s, cost_s) for first_s, cost_s in firsts if first_s > at_s]
    # Prompts are read in turn, so of those that were cut off unanswered, only the oldest can have begun.
    unanswered = [r for r in sent if r.ttft_ms is None and r.first_token_s < at_s < r.ended_s]
    if oldest := min(unanswered, key=lambda r: r.first_token_s, default=None):
        cost_s = (oldest.input_tokens or 0) * token_s
        usual_s = float(np.median([r.ttft_ms or 0.0 for r in measurement.records])) / 1e3
        last_s = max((first_s for first_s, _ in firsts), default=0.0)
        to_come.append((max(oldest.first_token_s + usual_s, last_s + cost_s, at_s), cost_s))
    return sum(max(0.0, cost_s - (first_s - at_s)) for first_s, cost_s in to_come)
