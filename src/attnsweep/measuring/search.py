"""Finding a point's capacity on one running server."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from attnsweep.measuring.window import ServerUnderTest
from attnsweep.metrics.capacity import (
    RESOLUTION,
    Aim,
    allowances,
    bracket,
    capacity,
    lowest_refused,
    missed,
    next_rate,
    searched_figures,
)
from attnsweep.schema.launch import Trial, Window
from attnsweep.schema.metrics import CAPACITY
from attnsweep.schema.notes import note
from attnsweep.schema.requests import Measurement
from attnsweep.schema.suite import Point
from attnsweep.schema.workload import Load
from attnsweep.workloads.arrivals import background_count
from attnsweep.workloads.conversations.source import Conversations
from attnsweep.workloads.requests import Sample
from attnsweep.workloads.sample import redrawn, scheduled

_FEWEST_REQUESTS = 6
_FIRST_LIVE, _MOST_LIVE = 4, 4096
_FEWEST_TURNS = 100


class _Attempt(NamedTuple):
    trial: Trial
    window: Window
    measurement: Measurement


def search(
    bench: ServerUnderTest,
    point: Point,
    first_rate: float,
    show: Callable[[str], None],
    aim: Aim | None = None,
    draw: int | None = None,
) -> tuple[Window, Measurement]:
    """The held trial that completed requests fastest, or else the last one, with every trial listed.

    It is not always the one at the highest rate, which may have ended with a backlog too small to refuse.
    `draw` seeds the arrivals, in place of the prompts' own seed.
    """
    # Each trial goes on where the last stopped, so a server that keeps a cache sees new prompts.
    prompts = itertools.cycle(bench.prompts.timed(point))
    seed = bench.prompts.suite.seed if draw is None else draw

    def sample(load: Load, _fresh: bool) -> Sample:
        timed = scheduled(list(itertools.islice(prompts, load.requests)), load.rate, load.burstiness, seed)
        untimed = background_count(point.workload, load) if load.steady else 0
        return Sample(timed, background=list(itertools.islice(prompts, untimed)))

    def attempt(rate: float, earlier: Sequence[Trial]) -> _Attempt:
        count = max(_FEWEST_REQUESTS, round(rate * (point.load.duration_s or 0)))
        load = Load(rate=rate, burstiness=point.load.burstiness, requests=count, steady=point.load.steady)
        show(f"measuring {point.name} at {rate:.3g} requests/s")
        # A search in which no rate holds reports its last trial, so that one must be whole.
        overloaded = Trial(rate=rate, requests=count, missed=[note("fell_behind", behind=count, total=count)])
        is_reported = not capacity(earlier) and next_rate([*earlier, overloaded], aim) is None
        allowed = [] if is_reported else allowances(point.limits_ms, count)
        window, measurement = bench.measure(
            replace(point, load=load), functools.partial(sample, load), allowed
        )
        records, exceeded = measurement.records, measurement.exceeded
        reasons = missed(
            records, window.duration_s, point.limits_ms, window.steady, load.burstiness, exceeded
        )
        return _Attempt(Trial(rate=rate, requests=count, missed=reasons), window, measurement)

    def completed_rps(held: _Attempt) -> float:
        window = replace(held.window, trials=[held.trial])
        return searched_figures(window, held.measurement.records, point)[CAPACITY] or 0.0

    return _search(bench, first_rate, attempt, lambda trials: next_rate(trials, aim), completed_rps)


def search_conversations(
    bench: ServerUnderTest, point: Point, show: Callable[[str], None], draw: int | None = None
) -> tuple[Window, Measurement]:
    """The held trial with the most live conversations, or else the last one."""
    prompts = bench.prompts
    source = Conversations(point.workload, prompts.tokenizer, prompts.suite.seed, pool=prompts.timed(point))

    def attempt(live: float, _earlier: Sequence[Trial]) -> _Attempt:
        show(f"measuring {point.name} with {live} live conversations")
        load = replace(point.load, concurrency=live)
        sample = redrawn(source.sample(load), point.workload, load, draw)
        window, measurement = bench.measure(replace(point, load=load), lambda _fresh: sample)
        records = measurement.records
        reasons = missed(records, window.duration_s, point.limits_ms, window.steady)
        reasons = reasons or ([] if records else [note("no_turn_timed")])
        return _Attempt(Trial(rate=live, requests=len(records), missed=reasons), window, measurement)

    window, measurement = _search(bench, _FIRST_LIVE, attempt, _next_live, lambda held: held.trial.rate)
    if not window.trials:
        return window, measurement
    held, notes = int(capacity(window.trials)), [note("conversations_floor")]
    if refused := lowest_refused(window.trials):
        notes = [note("conversations_refused", "", *refused.missed, count=refused.rate)]
    if held and len(measurement.records) < _FEWEST_TURNS:
        notes.append(note("short_trial", count=len(measurement.records)))
    found = window.conversations and replace(window.conversations, capacity_conversations=held)
    # A stored trial is one of a rate, so these are left out.
    return replace(window, conversations=found, trials=[], notes=[*window.notes, *notes]), measurement


def _next_live(trials: Sequence[Trial]) -> int | None:
    live = bracket(trials).next_whole(RESOLUTION)
    return live if live and live <= _MOST_LIVE else None


def _search(
    bench: ServerUnderTest,
    first: float,
    attempt: Callable[[float, Sequence[Trial]], _Attempt],
    next_load: Callable[[Sequence[Trial]], float | None],
    merit: Callable[[_Attempt], float],
) -> tuple[Window, Measurement]:
    """The held attempt of most merit, or else the last. It lists no trials if the server gave out."""
    trials: list[Trial] = []
    best: _Attempt | None = None
    load: float | None = first
    while load is not None:
        last = attempt(load, trials)
        if last.measurement.gave_up or bench.server.exit_code() is not None:
            return last.window, last.measurement
        trials.append(last.trial)
        if not last.trial.missed and (best is None or merit(last) >= merit(best)):
            best = last
        elif best and last.window.client_bound:  # the limit that was found may be the client's
            best = best._replace(window=replace(best.window, client_bound=True))
        load = next_load(trials)
    trials = [replace(trial, best=True) if best and trial is best.trial else trial for trial in trials]
    _, window, measurement = best or last
    return replace(window, trials=trials), measurement
