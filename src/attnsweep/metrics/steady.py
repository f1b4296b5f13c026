"""What a server did inside a steady window, and whether the window really was steady."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from attnsweep.metrics.prefills import prefill_owed_s
from attnsweep.schema.launch import Steady
from attnsweep.schema.notes import Note, note
from attnsweep.schema.requests import Measurement, RequestRecord
from attnsweep.schema.workload import Load

_MOST_INSTANTS = 33
_CHANCE = 0.05
_HARMLESS_GAP = 1 / 3
_HARMLESS_GROWTH_SHARE = 0.1


@dataclass(frozen=True)
class _Reply:
    """A reply's tokens are taken to be spread evenly over its events."""

    record: RequestRecord
    tokens: float  # that came
    whole: float  # that would have come, had it not been cut off

    def tokens_by(self, at_s: float) -> float:
        first_s = self.record.first_token_s
        if not first_s <= at_s < self.record.last_token_s:
            return 0.0 if at_s < first_s else self.tokens
        later_s = first_s + np.cumsum(np.frombuffer(self.record.itl_us, np.uint32), dtype=float) / 1e6
        return self.tokens * (1 + int(np.searchsorted(later_s, at_s, "right"))) / _events(self.record)


def steady_window(measurement: Measurement, load: Load) -> Steady | None:
    """None unless the load was steady."""
    if measurement.window_s is None:
        return None
    start_s, end_s = measurement.window_s
    replies = _replies(measurement)
    inside = [reply.tokens_by(end_s) - reply.tokens_by(start_s) for reply in replies]
    every = [*measurement.records, *measurement.untimed]
    gap, running = (0.0, 0) if load.paced else _phase_gap(replies, start_s, end_s)
    is_loop = not load.paced and all(record.turn is None for record in every)
    starters = is_loop * (load.concurrency or 0)
    shares = np.divide(inside, _lengths(replies, measurement, starters))
    steady = Steady(
        start_s=start_s,
        requests=float(shares.sum()),
        input_tokens=sum(
            each.record.input_tokens or 0 for each in replies if start_s < each.record.first_token_s <= end_s
        ),
        output_tokens=sum(inside),
        timed=len(measurement.records),
        untimed=len(measurement.untimed),
        untimed_failed=sum(record.error is not None for record in measurement.untimed),
        all_input_tokens=sum(reply.record.input_tokens or 0 for reply in replies),
        all_output_tokens=round(sum(reply.tokens for reply in replies)),
        phase_gap=gap,
        running=running,
        backlog=(_backlog(every, start_s), _backlog(every, end_s)) if load.paced else None,
    )
    prompt_tokens = float(shares @ [each.record.input_tokens or 0 for each in replies])
    if starters and (owed_s := prefill_owed_s(measurement, starters, prompt_tokens, steady.input_tokens)):
        return replace(steady, input_tokens=round(prompt_tokens), prefill_owed_s=owed_s)
    return steady


def _lengths(replies: list[_Reply], measurement: Measurement, starters: int) -> list[float]:
    """A closed loop's first requests were cut short. Each stands for the end of any reply that is as long."""
    whole = np.sort([record.output_tokens for record in measurement.records if record.output_tokens])
    shares = np.cumsum(1 / whole[::-1])  # of a reply that one token is, summed over the longest so many
    cut = {id(record) for record in measurement.untimed if record.index < starters}

    def stood_for(left: float) -> float:
        longer = len(whole) - int(np.searchsorted(whole, left))
        return longer / float(shares[longer - 1]) if longer else left

    return [stood_for(reply.whole) if id(reply.record) in cut else reply.whole for reply in replies]


def unsteadiness(steady: Steady | None) -> Iterator[Note]:
    """Why the window's figures are not those of a server in steady state."""
    if steady is None:
        return
    if steady.running > 1 and steady.phase_gap > _most_phase_gap(steady.running):
        yield note("moved_in_waves", count=steady.running, gap=steady.phase_gap)
    before, after = steady.backlog or (0, 0)
    # The number of open requests varies as a Poisson count does.
    if after - before > max(3 * math.sqrt(before + after), _HARMLESS_GROWTH_SHARE * steady.timed):
        yield note("backlog_grew", before=before, after=after)
    if steady.untimed_failed:
        yield note("untimed_failed", count=steady.untimed_failed, total=steady.untimed)


def _replies(measurement: Measurement) -> list[_Reply]:
    every = [
        r for r in map(_with_times, (*measurement.records, *measurement.untimed)) if r.ttft_ms is not None
    ]
    counted = [record for record in every if record.output_tokens]
    # Most servers count a reply's tokens only at its end, which one that was cut off never reached.
    per_event = sum(r.output_tokens or 0 for r in counted) / max(1, sum(map(_events, counted)))
    replies = []
    for record in every:
        tokens = record.output_tokens or _events(record) * max(1.0, per_event)
        whole = tokens if record.finish_reason else max(tokens, record.asked_output_tokens)
        replies.append(_Reply(record, tokens, whole))
    return replies


def _with_times(record: RequestRecord) -> RequestRecord:
    """Where a stream hid when its tokens came, they count at its end."""
    if record.ttft_ms is not None or not record.finish_reason:
        return record
    return replace(record, sent_s=record.ended_s, ttft_ms=0.0, e2el_ms=0.0)


def _events(record: RequestRecord) -> int:
    return len(record.itl_us) // 4 + 1


def _phase_gap(replies: list[_Reply], start_s: float, end_s: float) -> tuple[float, int]:
    """The median, over instants at which a reply ends, of the widest gap and of the replies running.

    A reply's phase is the share of its tokens that has come. By the clock, even a wave of long prompts
    looks spread out, since its prompts are read one by one.
    """
    first_s = np.array([reply.record.first_token_s for reply in replies])
    last_s = np.array([reply.record.last_token_s for reply in replies])
    instants_s = np.sort(last_s[(last_s > start_s) & (last_s <= end_s)])
    found = []
    for at_s in instants_s[:: math.ceil(len(instants_s) / _MOST_INSTANTS) or 1]:
        running = [replies[index] for index in np.flatnonzero((first_s <= at_s) & (at_s <= last_s))]
        # Replies of a few events have too few phases to be spread over.
        if phases := [reply.tokens_by(at_s) / reply.whole for reply in running if reply.whole >= 8]:
            found.append((_widest_gap(np.array(phases)), len(phases)))
    gap, running_count = np.median(found, axis=0) if found else (0.0, 0)
    return float(gap), round(running_count)


def _widest_gap(phases: NDArray[np.float64]) -> float:
    """On a circle, since the end of a reply is the start of the next."""
    ordered = np.sort(phases)
    return float(np.diff(ordered, append=ordered[0] + 1).max())


def _most_phase_gap(running: int) -> float:
    """Replies of unlike lengths have random phases, and a few random phases leave wide gaps by chance."""
    return max(_HARMLESS_GAP, 1 - math.pow(_CHANCE / running, 1 / (running - 1)))


def _backlog(records: Sequence[RequestRecord], at_s: float) -> int:
    return sum(record.due_s <= at_s < record.ended_s for record in records)
