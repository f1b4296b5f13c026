"""Finding a point's capacity on one running server."""

import functools
import itertools
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from attnsweep.analysis.aimed_search import next_aimed_rate
from attnsweep.analysis.capacity import missed, searched_figures
from attnsweep.launch.window import ServerUnderTest
from attnsweep.schema.launch import Trial, Window
from attnsweep.schema.metrics import CAPACITY
from attnsweep.schema.requests import Measurement
from attnsweep.schema.suite import Aim, Point
from attnsweep.schema.workload import Load
from attnsweep.workloads.background import background_count
from attnsweep.workloads.requests import Sample
from attnsweep.workloads.sample import scheduled

_FEWEST_REQUESTS = 6


def search(
    bench: ServerUnderTest,
    point: Point,
    first_rate: float,
    show: Callable[[str], None],
    aim: Aim | None = None,
    block: int | None = None,
) -> tuple[Window, Measurement]:
    """The held trial that completed requests fastest, or else the last one, with every trial listed.

    It is not always the one at the highest rate, which may have ended with a backlog too small to refuse.
    """
    # Each trial goes on where the last stopped, so a server that keeps a cache sees new prompts.
    prompts = itertools.cycle(bench.prompts.timed(point))
    suite = bench.prompts.suite
    seed = zlib.crc32(f"{suite.seed}/{suite.redraw}/{block}".encode()) if suite.redraw else suite.seed

    def sample(load: Load, _fresh: bool) -> Sample:
        timed = scheduled(list(itertools.islice(prompts, load.requests)), load.rate, load.burstiness, seed)
        untimed = background_count(point.workload, load) if load.steady else 0
        return Sample(timed, background=list(itertools.islice(prompts, untimed)))

    trials: list[Trial] = []
    best: tuple[Window, Measurement] | None = None
    rate, best_rps, best_at = first_rate, 0.0, 0
    while True:
        count = max(_FEWEST_REQUESTS, round(rate * (point.load.duration_s or 0)))
        load = Load(rate=rate, burstiness=point.load.burstiness, requests=count, steady=point.load.steady)
        show(f"measuring {point.name} at {rate:.3g} requests/s")
        window, measurement = bench.measure(replace(point, load=load), functools.partial(sample, load))
        reasons = missed(
            measurement.records, window.duration_s, point.limits_ms, window.steady, load.burstiness
        )
        trials.append(Trial(rate=rate, requests=count, missed=reasons))
        if measurement.gave_up or bench.server.exit_code() is not None:
            return window, measurement
        completed_rps = 0.0 if reasons else _completed_rps(trials[-1], window, measurement, point)
        if not reasons and completed_rps >= best_rps:
            best, best_rps, best_at = (window, measurement), completed_rps, len(trials) - 1
        elif best and window.client_bound:  # the limit that was found may be the client's
            best = replace(best[0], client_bound=True), best[1]
        if (following := next_aimed_rate(trials, aim)) is None:
            trials[best_at] = replace(trials[best_at], best=best is not None)
            window, measurement = best or (window, measurement)
            return replace(window, trials=trials), measurement
        rate = following


def _completed_rps(trial: Trial, window: Window, measurement: Measurement, point: Point) -> float:
    return searched_figures(replace(window, trials=[trial]), measurement.records, point)[CAPACITY] or 0.0
