"""The lengths and the mix of a timed window's steps, from the times at which the client got its tokens.

A prompt's cost is spread over the gaps around its first token: a host that is busy launching it sends
the step before it late, and the next two may catch up. A step that ends a reply is sent late too, and in
a closed loop a prompt follows it. So no gap is taken for a mixed step's length. Decode steps are timed far
from any prompt, and the prompts get the rest of the time.
"""

import numpy as np
from numpy.typing import NDArray

from attnsweep.schema.evidence import Counters
from attnsweep.schema.profile import StepMix
from attnsweep.schema.requests import Measurement, RequestRecord

_FEWEST_CLEAR_SHARE = 0.02


def step_mix(
    measurement: Measurement, counters: Counters, prefill_chunk: int, hit_rate: float | None = None
) -> StepMix | None:
    """None if no timed reply had a second token.

    `hit_rate` is that of the timed span, for a load whose ramp dilutes the `counters`.
    """
    replies = [record for record in measurement.records if record.itl_us and record.e2el_ms != record.ttft_ms]
    if not replies:
        return None
    every = [*measurement.records, *measurement.untimed]
    read = sorted((record for record in every if record.ttft_ms is not None), key=lambda r: r.first_token_s)
    if hit_rate is None:
        hit_rate = (counters.cache_hit_tokens or 0) / max(1, sum(each.input_tokens or 0 for each in read))
    prompts, batches = _Prompts(every, read, hit_rate, prefill_chunk), _Batches(read)
    mixed_steps, prompt_tokens, seen = 0, 0.0, []
    for reply in replies:
        own_s = np.frombuffer(reply.itl_us, np.uint32) / 1e6
        events_s = reply.first_token_s + np.append(0.0, np.cumsum(own_s))
        steps, read_tokens = prompts.read_during(events_s)
        mixed_steps, prompt_tokens = mixed_steps + steps, prompt_tokens + read_tokens
        seen.append((events_s[1:] - own_s / 2, own_s, prompts.are_far_from(events_s)))
    middles_s, gaps_s, far = (np.concatenate(each) for each in zip(*seen, strict=True))
    gaps, has_decodes = len(gaps_s), far.mean() > _FEWEST_CLEAR_SHARE
    running, context_tokens = batches.held_at(middles_s).mean(axis=0).tolist()
    judged = far if has_decodes else slice(None)
    converses = any(reply.turn is not None for reply in replies)
    tokens = max(gaps, sum((reply.output_tokens or 1) - 1 for reply in replies))
    return StepMix(
        replies=len(replies),
        tokens=tokens,
        steps=gaps if counters.drafts else tokens,  # without drafts, an event of two tokens is two steps
        total_ms=sum((reply.e2el_ms or 0.0) - (reply.ttft_ms or 0.0) for reply in replies),
        mixed_steps=mixed_steps,
        prompt_tokens=prompt_tokens,
        decode_ms=float(gaps_s[far].mean()) * 1e3 if has_decodes else None,
        running=running,
        context_tokens=context_tokens,
        typical_contexts=batches.typical_contexts(middles_s[judged], gaps_s[judged]) if converses else [],
    )


class _Prompts:
    """Every prompt that was read, in the order of their first tokens."""

    def __init__(
        self, records: list[RequestRecord], read: list[RequestRecord], hit_rate: float, prefill_chunk: int
    ) -> None:
        self._tokens = np.array([record.input_tokens or 0 for record in read]) * max(0.0, 1 - hit_rate)
        self._steps = self._tokens // (prefill_chunk or np.inf) + 1  # replies take a part of each chunk
        self._first_s = np.array([record.first_token_s for record in read])
        self._sent_s = np.sort([record.sent_s for record in records if record.sent_s is not None])
        # One that was cut off before its first token may still have been read in part.
        waiting = [record for record in records if record.sent_s is not None and record.ttft_ms is None]
        self._over_s = np.sort([*self._first_s, *(record.ended_s for record in waiting)])

    def read_during(self, events_s: NDArray[np.float64]) -> tuple[int, float]:
        """The steps that held a prompt after a reply's first event, and the tokens that they read.

        A first token comes in the same step as the nearest of the reply's events.
        """
        between_s = (events_s[1:] + events_s[:-1]) / 2
        edges_s = [between_s[0], 2 * events_s[-1] - between_s[-1]]
        first, last = np.searchsorted(self._first_s, edges_s, "right")
        steps = np.zeros(len(events_s))
        np.maximum.at(steps, np.searchsorted(between_s, self._first_s[first:last]), self._steps[first:last])
        return min(int(steps.sum()), len(between_s)), float(self._tokens[first:last].sum())

    def are_far_from(self, events_s: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each gap, whether no prompt was waiting or being read in it, the next, or the two before it.

        Gaps are placed by their middles. Requests begin and end as steps do, so by its ends a gap would be
        chosen for having come early.
        """
        middles_s = (events_s[1:] + events_s[:-1]) / 2
        padded_s = np.concatenate([[-np.inf] * 2, middles_s, [np.inf]])
        over = np.searchsorted(self._over_s, padded_s[:-3])
        far: NDArray[np.bool_] = np.searchsorted(self._sent_s, padded_s[3:]) == over
        return far


class _Batches:
    """Each reply counts with the context that it has half-way through."""

    def __init__(self, read: list[RequestRecord]) -> None:
        self._first_s = np.array([record.first_token_s for record in read])
        self._last_s = np.array([record.last_token_s for record in read])
        self._contexts = np.array([(r.input_tokens or 0) + (r.output_tokens or 0) / 2 for r in read], float)
        sizes = np.column_stack([np.ones(len(read)), self._contexts])
        order = np.argsort(changes_s := np.append(self._first_s, self._last_s))
        self._changes_s = changes_s[order]
        self._held = np.cumsum(np.vstack([(0, 0), np.vstack([sizes, -sizes])[order]]), axis=0)

    def held_at(self, at_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each instant, the replies, and the tokens of their contexts."""
        return self._held[np.searchsorted(self._changes_s, at_s)]

    def typical_contexts(self, at_s: NDArray[np.float64], steps_s: NDArray[np.float64]) -> list[int]:
        """Of the batch nearest to these steps' mean in its size, its total context and its steps' length.

        The totals alone would not do. A decode kernel may take as long as its longest context needs, and
        may change its plan at some size of batch.
        """
        _, firsts, batch, counts = np.unique(
            np.searchsorted(self._changes_s, at_s), return_index=True, return_inverse=True, return_counts=True
        )
        figures = np.column_stack([self.held_at(at_s[firsts]), np.bincount(batch, steps_s) / counts])
        means = np.average(figures, axis=0, weights=counts)
        off = np.divide(figures - means, means, out=np.zeros_like(figures), where=means > 0)
        moment_s = at_s[firsts[np.argmin((off**2).sum(axis=1))]]
        running = (self._first_s <= moment_s) & (moment_s <= self._last_s)
        return sorted(round(each) for each in self._contexts[running].tolist())
