"""Timing one point on a running server, and noticing what spoils it."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from attnsweep.client.measure import Client
from attnsweep.engines.base import Engine
from attnsweep.engines.counters import Meter
from attnsweep.logs.lines import Log
from attnsweep.machine.gpu import Claim, Watch
from attnsweep.machine.host import HostWatch
from attnsweep.measuring.inputs import Prompts
from attnsweep.metrics.window import (
    innocent_cache_hits,
    window_of,
)
from attnsweep.schema.launch import GpuUse, Window
from attnsweep.schema.notes import Note, note
from attnsweep.schema.requests import Allowance, Measurement
from attnsweep.schema.suite import Point
from attnsweep.servers.server import Server
from attnsweep.workloads.requests import Sample, shared_tokens


@dataclass
class _Seen:
    """While the timed requests ran."""

    gpu: GpuUse | None = None
    log: str = ""


@dataclass(frozen=True)
class ServerUnderTest:
    """A server that is ready, and the means to measure it."""

    engine: Engine
    server: Server
    client: Client
    prompts: Prompts
    claim: Claim | None
    cache_is_off: bool
    learns_drafts: bool = False  # from the requests that it has served
    _sent: Counter[str] = field(default_factory=Counter)  # how often each file, or point, has been

    def measure(
        self, point: Point, requests: Callable[[bool], Sample], allowances: Sequence[Allowance] = ()
    ) -> tuple[Window, Measurement]:
        """A spoiled window is measured once more, and stays flagged if that is spoiled too.

        `requests` is told whether it must give prompts that the server has not seen.
        """
        window, measurement = self._measure_once(point, requests(False), self.empty_cache(), allowances)
        if not window.spoiled or measurement.gave_up or self.server.exit_code() is not None:
            return window, measurement
        emptied = self.empty_cache()
        again, measurement = self._measure_once(point, requests(not emptied), emptied, allowances)
        return replace(again, discarded=window.spoiled), measurement

    def empty_cache(self) -> bool:
        return (self.cache_is_off and not self.learns_drafts) or self.engine.clear_cache(self.client.target)

    def _client_for(self, point: Point, emptied: bool) -> Client:
        """Conversations turn the cache on, and no point may then gain by what another left in it."""
        options, source = self.client.options, point.workload.path or point.name
        mark = f"({self._sent[source]}) " if self._sent[source] and not emptied else ""
        self._sent[source] += 1
        mixed = any(each.workload.conversational for each in self.prompts.suite.points)
        wanted = self.cache_is_off and self.engine.always_caches
        uncached = (
            self.engine.uncached_body if wanted or (mixed and not point.workload.shares_prefixes) else {}
        )
        options = dataclasses.replace(options, mark=mark, body=options.body | uncached)
        return dataclasses.replace(self.client, options=options)

    def _measure_once(
        self, point: Point, sample: Sample, emptied: bool, allowances: Sequence[Allowance]
    ) -> tuple[Window, Measurement]:
        seen, client = _Seen(), self._client_for(point, emptied)
        with client.prepare(
            point.workload, point.load, sample.requests, sample.background, allowances
        ) as prepared:
            meter, host = Meter(client.target, point.workload), HostWatch(self.server.processes)
            measurement = prepared.run(self._watching(seen, meter))
            host_use = host.use(measurement.health.cpu_s)
        counters = meter.counters(measurement)
        window = window_of(measurement, point.workload, point.load, sample, *counters, point=point.name)
        compilations = self.engine.evidence.compilations(Log.parse(seen.log))
        window = replace(window, gpu=seen.gpu, host=host_use, compilations=compilations)
        return replace(window, spoiled=_spoilers(window, point, measurement, sample)), measurement

    @contextlib.contextmanager
    def _watching(self, seen: _Seen, meter: Meter) -> Iterator[None]:
        log_start = self.server.log_size()
        with meter.timing(), self.claim.watch() if self.claim else contextlib.nullcontext(Watch()) as watch:
            yield
        seen.gpu, seen.log = watch.use, self.server.log(log_start)


def _spoilers(window: Window, point: Point, measurement: Measurement, sample: Sample) -> list[Note]:
    found = []
    if window.compilations:
        found.append(note("compiled", ", ".join(dict.fromkeys(window.compilations))))
    requests = [*measurement.records, *measurement.untimed]
    hits, total = window.counters.cache_hit_tokens or 0, sum(each.input_tokens or 0 for each in requests)
    innocent = innocent_cache_hits(point.workload, total, len(requests))
    if hits > innocent and point.workload.path and not point.workload.shares_prefixes:
        # A user's own prompts earn the hits that they would in service.
        innocent += shared_tokens([*sample.requests, *sample.background])
    if hits > innocent and not point.workload.shares_prefixes:
        found.append(note("cache_answered", hits=hits, total=total))
    if window.gpu and window.gpu.foreign_processes:
        found.append(note("gpu_shared", count=window.gpu.foreign_processes))
    return found
