"""When each step began on a GPU, by the marks on its streams or by those on the host."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from attnsweep.engines.parts import Profiler
from attnsweep.profiling.trace_file import HostProcess, Span, Timeline
from attnsweep.schema.profile import ProfiledStep

Marks = list[tuple[float, ProfiledStep]]


def step_marks(timeline: Timeline, hosts: list[HostProcess], profiler: Profiler) -> Marks:
    marks = _every_mark(timeline, hosts, profiler)
    return _as_replies_wait(marks) if profiler.PREFILLS_ALONE else marks


def _as_replies_wait(marks: Marks) -> Marks:
    """A step is what a reply waits through for a token, so prompts join the decode step that they hold up."""
    joined: Marks = []
    reading: Marks = []
    for at_us, step in marks:
        if not step.replies:
            reading.append((at_us, step))
        elif reading and step.replies > reading[-1][1].prompts:
            prompts, tokens = zip(*((each.prompts, each.prompt_tokens) for _, each in reading), strict=True)
            whole = replace(
                step, prompts=step.prompts + sum(prompts), prompt_tokens=step.prompt_tokens + sum(tokens)
            )
            joined, reading = [*joined, (reading[0][0], whole)], []
        else:
            joined, reading = [*joined, *reading, (at_us, step)], []
    return joined + reading


def _every_mark(timeline: Timeline, hosts: list[HostProcess], profiler: Profiler) -> Marks:
    """The GPU may lack the marks of some steps or of all, as of those that ROCm runs as a graph."""
    marks = _marks(timeline.spans, profiler)
    steps = [[span for span in host.spans if _step(span, profiler)] for host in hosts]
    lacking = [(host, spans) for host, spans in zip(hosts, steps, strict=True) if len(spans) > len(marks)]
    if not lacking:
        return marks
    # Each process numbers its own launches, and the GPU's is the one that has the most of its numbers.
    host, spans = max(lacking, key=lambda each: np.isin(timeline.correlations, each[0].correlations).sum())
    return max(marks, _marks(list(_on_the_gpu(spans, host, timeline)), profiler), key=len)


def _step(span: Span, profiler: Profiler) -> ProfiledStep | None:
    step = profiler.marked_step(span.name)
    return step if step and step.prompts + step.replies else None


def _marks(spans: list[Span], profiler: Profiler) -> Marks:
    """On the stream where each ran longest: another may run ahead, with the host."""
    longest = {span.id: span for span in sorted(spans, key=lambda span: span.length_us)}
    in_order = sorted(longest.values(), key=lambda span: span.start_us)
    return [(span.start_us, step) for span in in_order if (step := _step(span, profiler))]


def _on_the_gpu(spans: list[Span], host: HostProcess, timeline: Timeline) -> Iterator[Span]:
    """On each stream, from the first to the last of the work that was launched within a span."""
    if not host.correlations:
        return
    order, wanted = np.argsort(host.correlations), np.asarray(timeline.correlations)
    known = np.asarray(host.correlations)[order]
    calls = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    launched_us = np.where(known[calls] == wanted, np.asarray(host.call_us)[order][calls], np.inf)
    by_launch = np.argsort(launched_us)
    launched_us, streams = launched_us[by_launch], np.asarray(timeline.streams)[by_launch]
    start_us = np.asarray(timeline.start_us)[by_launch]
    end_us = start_us + np.asarray(timeline.length_us)[by_launch]
    for number, span in enumerate(spans):
        own = slice(*np.searchsorted(launched_us, (span.start_us, span.start_us + span.length_us)))
        for stream in np.unique(streams[own]):
            first_us, last_us = (each[own][streams[own] == stream] for each in (start_us, end_us))
            yield Span(span.name, float(first_us.min()), float(last_us.max() - first_us.min()), str(number))
