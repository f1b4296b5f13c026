"""What a server counted during one measurement."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attnsweep.client.target import Target
from attnsweep.engines.base import fetch_metrics
from attnsweep.engines.known import SERVERS
from attnsweep.schema.evidence import Counters
from attnsweep.schema.requests import Measurement
from attnsweep.schema.workload import Workload

# Any server is read, whatever it is, so every engine's names are looked for.
_TABLES = [engine.evidence.counters for engine in SERVERS]
_COUNTERS = {
    key: [name for each in _TABLES for name in each.get(key, [])] for key in Counters.__struct_fields__
}
_NAMES = tuple(name for names in _COUNTERS.values() for name in names)


def count(before: str | None, after: str | None, measurement: Measurement) -> Counters:
    """The rise between two /metrics pages, and where they are silent, what the replies said."""
    found: dict[str, Any] = {}
    drafting = [record for record in measurement.records if record.draft_tokens is not None]
    if drafting:
        found["draft_tokens"] = sum(record.draft_tokens or 0 for record in drafting)
        found["accepted_tokens"] = sum(record.accepted_tokens or 0 for record in drafting)
    if before is not None and after is not None:
        start, end = _totals(before), _totals(after)
        for key, names in _COUNTERS.items():
            rises = [end[name] - start[name] for name in names if name in end]
            if rises and key != "accepted_by_position":
                found[key] = round(sum(rises))
        for name in _COUNTERS["accepted_by_position"]:
            positions = itertools.takewhile(end.__contains__, (f"{name}{at}" for at in itertools.count()))
            if rises := [end[each] - start[each] for each in positions]:
                found["accepted_by_position"] = list(map(round, rises))
        for engine in SERVERS:
            found = dict.fromkeys(engine.evidence.zeros(after), 0) | found
            page = engine.evidence.read_metrics(after).get("page_size")
            if page and re.fullmatch(r"\d{1,9}", page.value):
                found["cache_page_tokens"] = int(page.value)
    if cached := sum(record.cached_tokens for record in measurement.records):
        found["cache_hit_tokens"] = max(cached, found.get("cache_hit_tokens", 0))
    return Counters(**found)


class Meter:
    """Made as a measurement starts."""

    def __init__(self, target: Target, workload: Workload) -> None:
        self._target, self._workload = target, workload
        self._before = self._opened = fetch_metrics(target)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Around the timed requests. Conversations' ramp fills the cache, and would dilute its hit rate."""
        if self._workload.conversational:
            self._opened = self._before and fetch_metrics(self._target)
        yield

    def counters(self, measurement: Measurement) -> tuple[Counters, Counters]:
        """Of the whole measurement, and for conversations, of its timed span."""
        after = self._before and fetch_metrics(self._target)
        return count(self._before, after, measurement), count(self._opened, after, measurement)


def _totals(page: str) -> defaultdict[str, float]:
    from prometheus_client.parser import text_string_to_metric_families

    totals: defaultdict[str, float] = defaultdict(float)
    wanted = [line for line in page.splitlines() if line.startswith(_NAMES)]
    with contextlib.suppress(ValueError):  # a page that can't be read says nothing
        for family in text_string_to_metric_families("\n".join(wanted)):
            for sample in family.samples:
                totals[sample.name + sample.labels.get("position", "")] += sample.value
    return totals
