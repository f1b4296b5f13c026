"""Whether the parts of a run folder agree, and hold values that a sweep could have written."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from attnsweep.schema.launch import Launch
from attnsweep.schema.metrics import COMPARABLE, LATENCY_METRICS, LIMITED_LATENCIES
from attnsweep.schema.suite import Suite
from attnsweep.store.requests import Requests, of_window

_LARGEST = 1e15
_NOT_OURS = ("setup", "body", "replies", "scores", "loss", "figures")  # the user's numbers, or the model's
# Differences of two readings.
_SIGNED = ("client", "host", "gpu", "counters", "profiles", "step_mix", "prefill_owed_s")


def suite_faults(suite: Suite) -> Iterator[str]:
    yield from _repeated("cell", _cell_names(suite))
    yield from _repeated("point", [point.name for point in suite.points])
    yield from (f"it has no {kind}" for kind in ("cells", "points") if not getattr(suite, kind))
    for cell in suite.cells:
        labels, axes = cell.labels, suite.axes
        if labels.keys() != axes.keys() or any(labels[axis] not in axes[axis] for axis in axes):
            yield f"the labels of {cell.name} are not values of its axes"
    if suite.cells and suite.engine not in {cell.setup.engine or suite.engine for cell in suite.cells}:
        yield f"its engine, {suite.engine}, is that of none of its cells"
    references = [cell.reference for cell in suite.cells if cell.reference]
    yield from _unknown("reference", references, _cell_names(suite))
    gate = suite.gate
    if gate.axis is not None and len(suite.axes.get(gate.axis, ())) < 2:
        yield f"the gate's axis, {gate.axis}, is not an axis with two values or more"
    yield from _unknown("metric", [*gate.metrics, *gate.thresholds, *gate.limits], COMPARABLE)
    yield from _unknown("metric", suite.precision.metrics if suite.precision else (), COMPARABLE)
    for point in suite.points:
        yield from _unknown("limit", point.limits_ms, LATENCY_METRICS)
        yield from _unknown("goodput limit", point.goodput_ms, LIMITED_LATENCIES)
    yield from _impossible(suite, "suite", 0, math.inf)


def launch_faults(launch: Launch, suite: Suite) -> Iterator[str]:
    yield from _unknown("cell", [launch.cell], _cell_names(suite))
    measured = [window.point for window in launch.windows]
    yield from _unknown("point", measured, [point.name for point in suite.points])
    yield from _repeated("window", [f"{window.number} of {window.point}" for window in launch.windows])
    is_whole = launch.block is not None and not (launch.failure or launch.unfinished or launch.part)
    if is_whole and len(set(measured)) < len(suite.points):
        yield "it did not fail, yet lacks a point that run.json has"
    if not all(
        reply.is_whole for each in (launch.probes.contexts if launch.probes else ()) for reply in each.replies
    ):
        yield "a completion's tokens and probabilities differ in number"
    yield from _impossible(launch, "launch", 0, _LARGEST)


def repeated_launches(launches: list[Launch]) -> Iterator[str]:
    return _repeated("launch", [launch.folder for launch in launches])


def request_faults(launch: Launch, requests: Requests) -> Iterator[str]:
    for window in launch.windows if not launch.failure else ():
        if not of_window(requests, window):
            yield f"it has no requests of {window.point}"
    for record in (record for records in requests.values() for record in records):
        times = (record.ttft_ms, record.e2el_ms, record.input_tokens, record.output_tokens, record.ended_s)
        if [each for each in times if each and not 0 <= each < _LARGEST] or not math.isfinite(
            record.due_s + record.queue_ms + record.send_lag_ms + (record.sent_s or 0)
        ):
            yield f"request {record.index} has a time or a count that is negative or endless"
        if record.error is None and record.ttft_ms is not None and None in (record.e2el_ms, record.sent_s):
            yield f"request {record.index} has a first token, but no start or no end"


def _impossible(value: Any, place: str, least: float, most: float) -> Iterator[str]:
    if isinstance(value, int | float):
        if not least <= value <= most:
            yield f"{place} can't be {value}"
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _impossible(item, place, least, most)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _impossible(item, f"{place}.{key}", least, most)
    else:
        for key in getattr(value, "__struct_fields__", ()):
            item = getattr(value, key)
            # Most fields are plainly sound, and a year of runs has millions.
            if not item or isinstance(item, str) or (isinstance(item, int | float) and least <= item <= most):
                continue
            if key not in _NOT_OURS:
                yield from _impossible(item, f"{place}.{key}", -most if key in _SIGNED else least, most)


def _cell_names(suite: Suite) -> list[str]:
    return [cell.name for cell in (*suite.cells, *suite.references)]


def _unknown(kind: str, names: Iterable[str], known: Iterable[str]) -> Iterator[str]:
    return (f"this run has no {kind} '{name}'" for name in sorted(set(names).difference(known)))


def _repeated(kind: str, names: list[str]) -> Iterator[str]:
    return (f"the {kind} {name} is there twice" for name, count in Counter(names).items() if count > 1)
