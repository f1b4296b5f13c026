"""The search for the highest request rate at which a server stays within latency limits."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from attnsweep.metrics.figures import Figures, window_figures
from attnsweep.schema.launch import Steady, Trial, Window
from attnsweep.schema.metrics import CAPACITY, LIMITED_LATENCIES
from attnsweep.schema.notes import Note, note
from attnsweep.schema.requests import Allowance, RequestRecord
from attnsweep.schema.suite import Point
from attnsweep.stats.bracket import Bracket

RESOLUTION = 0.02
_MOST_RATES = 16
_MOST_HALVINGS = 4
_MOST_AIMED_STEPS = 9
# A server that is exactly as fast as n Poisson arrivals ends them over 1.5 √n behind once in 90 times.
_BEHIND_BY_CHANCE = 1.5
_HARMLESS_SHARE_BEHIND = 0.1
_SHORTEST_TRIAL_IN_REPLIES = 4
_UNMEASURED = ("limit_not_measured", "latencies_hidden")
_LOSSES = ("trial_lost_requests", "untimed_lost")


class Aim(NamedTuple):
    """Where a search starts, and how finely it looks."""

    rate: float
    step: float  # the factor from the first rate to the second
    resolution: float
    is_bar: bool = False  # whether the search gives up if the first rate is missed

    def first_rate(self, launch: str) -> float:
        """Each launch starts elsewhere. If all tried the same rates, they would agree for that alone."""
        offset = 0.0 if self.is_bar else random.Random(launch).uniform(-0.5, 0.5)
        return self.rate * float(self.step**offset)


def missed(
    records: Sequence[RequestRecord],
    duration_s: float,
    limits_ms: Mapping[str, float],
    steady: Steady | None = None,
    burstiness: float | None = 1.0,
    exceeded: Allowance | None = None,
) -> list[Note]:
    """Why a trial does not count as held."""
    found, reasons = window_figures(records, duration_s), []
    if errors := [record.error for record in records if record.error is not None]:
        reasons.append(note("trial_lost_requests", errors[0], count=len(errors)))
    elif steady and steady.untimed_failed:
        reasons.append(note("untimed_lost", count=steady.untimed_failed))
    if exceeded:
        return [*reasons, note("over_limit_early", exceeded.metric, limit=exceeded.limit_ms)]
    if not found["completed"]:
        return reasons
    for metric, limit in limits_ms.items():
        if (value := found[metric]) is not None and value > limit:
            reasons.append(note("over_limit", metric, ms=value, limit=limit))
    # A short trial can end before a growing queue breaks a generous limit.
    return [*reasons, *_unmeasured(found, limits_ms), *_overload(records, steady, burstiness)]


def allowances(limits_ms: Mapping[str, float], requests: int) -> list[Allowance]:
    """Of the SLOs that a few requests can break, whatever the others do.

    A percentile lies between two ranks, so it is only sure to be over a limit once the lower rank is.
    """
    found = []
    for metric, limit_ms in limits_ms.items():
        statistic, latency, _ = metric.split("_")
        if statistic != "mean" and latency in LIMITED_LATENCIES:
            percentile = 50.0 if statistic == "median" else float(statistic[1:])
            lower_rank = int((requests - 1) * percentile / 100)
            found.append(Allowance(metric, latency, limit_ms, requests - 1 - lower_rank))
    return found


def next_rate(trials: Sequence[Trial], aim: Aim | None = None) -> float | None:
    """Rates double or halve, or with an aim take ever longer steps. None ends the search."""
    rates, last = [trial.rate for trial in trials], trials[-1]
    if any(reason.code in _UNMEASURED for reason in last.missed):
        return None
    if _only_lost_requests(last) and rates.count(last.rate) == 1:  # which may have been an accident
        return last.rate
    found, tried = bracket(trials), len(set(rates))
    if tried >= _MOST_RATES:
        return None
    if aim is None:
        return found.next_ratio(2.0, RESOLUTION) if found.good or tried <= _MOST_HALVINGS else None
    if (aim.is_bar and not found.good) or (None in found and tried > _MOST_AIMED_STEPS):
        return None
    doublings = min(tried, _MOST_AIMED_STEPS) - 1
    return found.next_ratio(min(float(aim.step**2**doublings), 2.0), aim.resolution)


def bracket(trials: Sequence[Trial]) -> Bracket:
    return Bracket.of([t.rate for t in trials if not t.missed], [t.rate for t in trials if t.missed])


def capacity(trials: Sequence[Trial]) -> float:
    """The highest rate that was offered and held. `searched_figures` gives what was completed."""
    return max((trial.rate for trial in trials if not trial.missed), default=0.0)


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """The held one that the window is of. Where none is marked, that is the one at the highest rate."""
    return max((trial for trial in trials if not trial.missed), key=lambda t: (t.best, t.rate), default=None)


def searched_figures(window: Window, records: Sequence[RequestRecord], point: Point) -> Figures:
    """Those of a search's best trial, with throughput taken over the time in which its replies ended."""
    over_s = window.duration_s
    if not window.steady:
        arriving_s, late_s, reply_s = _timing(records)
        # A shorter trial never fills the server, so its drain is part of the work.
        over_s = arriving_s + late_s + max(0.0, reply_s - arriving_s / _SHORTEST_TRIAL_IN_REPLIES)
    found = window_figures(records, over_s, point.goodput_ms, steady=window.steady)
    completed_rps = found["request_throughput"] or 0.0
    best = best_trial(window.trials)
    rate = min(best.rate, completed_rps) if best and not _unmeasured(found, point.limits_ms) else 0.0
    if window.steady and rate:  # its throughput counts replies that have only begun
        before, after = window.steady.backlog or (0, 0)
        rate = min(rate, max(0, window.steady.timed + before - after) / over_s)
    mean_output_len = (found["total_output_tokens"] or 0) / (found["completed"] or 1)
    if point.goodput_ms:
        found["request_goodput"] = (found["request_goodput"] or 0) / (completed_rps or 1) * rate
    return found | {CAPACITY: rate, "capacity_tokens_per_s": rate * mean_output_len}


def search_notes(trials: Sequence[Trial]) -> list[Note]:
    if not trials:
        return []
    if not (best := best_trial(trials)):
        return [note("no_capacity", "", *trials[-1].missed, rate=trials[-1].rate)]
    held, refused = {trial.rate for trial in trials if not trial.missed}, lowest_refused(trials)
    notes = [
        note("trial_repeated", "", *t.missed, rate=t.rate) for t in trials if t.missed and t.rate in held
    ]
    if refused is None:
        notes.append(note("capacity_is_a_floor"))
    elif _only_lost_requests(refused):
        notes.append(note("losses_ended_search", "", *refused.missed, rate=refused.rate))
    elif all(reason.code == "quoted" for reason in refused.missed):  # an older format's, in its own words
        notes.append(note("search_ended", "", *refused.missed, rate=refused.rate))
    return [*notes, note("short_trial", count=best.requests)] if best.requests < 100 else notes


def best_trial_notes(window: Window, records: Sequence[RequestRecord], point: Point) -> Iterator[Note]:
    if not (best := best_trial(window.trials)):
        return
    # An earlier attnsweep took a limit with no samples for met.
    if reasons := _unmeasured(window_figures(records, window.duration_s), point.limits_ms):
        yield note("no_capacity", "", *reasons, rate=best.rate)
    arriving_s, _, reply_s = _timing(records)
    if not window.steady and arriving_s < _SHORTEST_TRIAL_IN_REPLIES * reply_s:
        yield note("brief_trial", reply_s=reply_s, enough_s=math.ceil(_SHORTEST_TRIAL_IN_REPLIES * reply_s))


def lowest_refused(trials: Sequence[Trial]) -> Trial | None:
    """Of two trials at one rate, the later one counts."""
    rate = bracket(trials).bad
    return next((trial for trial in reversed(trials) if trial.rate == rate), None)


def _only_lost_requests(trial: Trial) -> bool:
    return bool(trial.missed) and all(reason.code in _LOSSES for reason in trial.missed)


def _unmeasured(found: Figures, limits_ms: Mapping[str, float]) -> list[Note]:
    if found["median_ttft_ms"] is None:
        return [note("latencies_hidden")]
    return [note("limit_not_measured", metric) for metric in limits_ms if found[metric] is None]


def _overload(
    records: Sequence[RequestRecord], steady: Steady | None, burstiness: float | None
) -> list[Note]:
    count = sum(record.error is None for record in records)
    if steady:
        before, after = steady.backlog or (0, 0)
        behind, varying = float(after - before), count + before + after  # open replies vary by chance too
    else:
        arriving_s, late_s, _ = _timing(records)
        behind, varying = count * late_s / (arriving_s or math.inf), count
    by_chance = _BEHIND_BY_CHANCE * math.sqrt(varying / min(burstiness or 1.0, 1.0))
    overloaded = behind > max(by_chance, _HARMLESS_SHARE_BEHIND * count)
    return [note("fell_behind", behind=round(behind), total=count)] if overloaded else []


def _timing(records: Sequence[RequestRecord]) -> tuple[float, float, float]:
    """How long requests arrived for, how much longer their replies ended for, and the quickest reply's time.

    A reply counts only as far as the median length: a long one that ends last is no sign of a queue.
    """
    done = [record for record in records if record.error is None]
    if not done:
        return 0.0, 0.0, 0.0
    usual = median_high(record.output_tokens or 0 for record in done)
    beyond = [(record.output_tokens or 0) - usual for record in done]
    ends_s = [r.ended_s - max(0, n) * (r.tpot_ms or 0) / 1e3 for r, n in zip(done, beyond, strict=True)]
    reply_s = min(end_s - r.due_s for r, n, end_s in zip(done, beyond, ends_s, strict=True) if n >= 0)
    arriving_s = max(record.due_s for record in records)
    return arriving_s, max(0.0, max(ends_s) - reply_s - arriving_s), reply_s
