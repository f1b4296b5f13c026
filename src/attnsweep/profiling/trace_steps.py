"""A trace, reduced to each step's time by category, and to its longest kernels."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from attnsweep.base.errors import UserError
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Profiler
from attnsweep.profiling.kernel_names import category_of, short_name
from attnsweep.profiling.step_marks import step_marks
from attnsweep.profiling.trace_file import Timeline, read_timelines, trace_files
from attnsweep.schema.profile import CATEGORIES, PHASES, KernelTime, ProfiledStep, RankProfile

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_KERNELS_PER_CATEGORY = 12
_ID = {category: number for number, category in enumerate(CATEGORIES)}


def read_profile(path: Path) -> list[RankProfile]:
    """From a trace, or a folder with a trace for each rank. The API server's own has no GPU in it."""
    ranks, any_kernels = [], False
    profilers = [engine.profiler for engine in ENGINES.values() if engine.profiler]
    for file in trace_files(path):
        timelines, hosts = read_timelines(file)
        any_kernels |= bool(timelines)
        for (number, timeline), profiler in itertools.product(enumerate(timelines), profilers):
            if marks := step_marks(timeline, hosts, profiler):
                name = file.name if len(timelines) == 1 else f"{file.name}, GPU {number}"
                ranks.append(_reduced(name, timeline, marks, profiler))
    if not any_kernels:
        raise UserError(f"{path}: no GPU kernel is in it. Take a worker's trace, while requests are running.")
    if not ranks:
        raise UserError(
            f"{path}: no step of an engine is marked in it, or none is tied to a kernel. Take it with the "
            "engine's own profiler, with both CPU and CUDA activities."
        )
    return ranks


def _reduced(
    name: str, timeline: Timeline, marks: list[tuple[float, ProfiledStep]], profiler: Profiler
) -> RankProfile:
    """A step lasts until the next begins, so it holds its sampling, its drafting and any wait after them."""
    began_us = np.array([at_us for at_us, _ in marks]) - marks[0][0]
    start_us = np.asarray(timeline.start_us) - marks[0][0]
    order = np.argsort(start_us, kind="stable")
    order = order[start_us[order] >= -0.01]  # a trace rounds its times
    start_us, name_ids = start_us[order], np.asarray(timeline.name_ids)[order]
    end_us = start_us + np.asarray(timeline.length_us)[order]
    step_ids = np.searchsorted(began_us - 0.01, start_us, "right") - 1

    names = [short_name(each) for each in timeline.names]
    categories = np.array([_ID[category_of(each)] for each in timeline.names])[name_ids]
    ends_sampling = np.array([bool(profiler.END_OF_SAMPLING.match(each)) for each in names])[name_ids]
    own_us = _counted_once(start_us, end_us, categories == _ID["communication"])
    categories[_drafting(step_ids, categories, ends_sampling, len(marks))] = _ID["drafting"]

    table = np.zeros((len(marks), len(CATEGORIES)))
    np.add.at(table, (step_ids, categories), own_us)
    lengths_us = np.diff(began_us, append=end_us.max(initial=began_us[-1]))
    table[:, _ID["idle"]] = np.maximum(0.0, lengths_us - table.sum(axis=1))
    steps = [
        replace(step, us={category: us for category, us in zip(CATEGORIES, row, strict=True) if us})
        for (_, step), row in zip(marks, table.round(1).tolist(), strict=True)
    ]
    kinds = name_ids * len(CATEGORIES) + categories
    return RankProfile(name=name, steps=steps, kernels=_longest(steps, names, step_ids, kinds, own_us))


def _counted_once(start_us: Floats, end_us: Floats, communicates: Flags) -> Floats:
    """Overlap goes to the kernel that began first, but communication gets only what nothing else hides."""
    own_from_us = start_us.copy()
    for group in (communicates, ~communicates):
        busy_until_us = np.maximum.accumulate(np.append(-np.inf, end_us[group]))[:-1]
        own_from_us[group] = np.clip(busy_until_us, start_us[group], end_us[group])
    own_us = end_us - own_from_us
    if (computes := ~communicates & (own_us > 0)).any():
        edges_us = np.column_stack([own_from_us[computes], end_us[computes]]).ravel()
        computed_us = np.repeat(np.cumsum(np.append(0.0, own_us[computes])), 2)[1:-1]
        before, after = (np.interp(at[communicates], edges_us, computed_us) for at in (own_from_us, end_us))
        own_us[communicates] -= after - before
    return np.maximum(own_us, 0.0)


def _drafting(step_ids: Ints, categories: Ints, ends_sampling: Flags, steps: int) -> Flags:
    """What follows a step's sampling, if a model or a lookup runs there, and not only a stray copy."""
    last = np.full(steps, len(step_ids))
    last[step_ids[ends_sampling]] = np.flatnonzero(ends_sampling)
    follows: Flags = np.arange(len(step_ids)) > last[step_ids]
    drafts = np.isin(categories[follows], [_ID["matmul"], _ID["drafting"]]).any()
    return follows & drafts


def _longest(
    steps: list[ProfiledStep], names: list[str], step_ids: Ints, kinds: Ints, own_us: Floats
) -> list[KernelTime]:
    """A kind is a name's number and a category's, as one number."""
    kernels = []
    for phase in PHASES:
        of_phase = np.array([step.phase == phase for step in steps])
        chosen, count = of_phase[step_ids], int(of_phase.sum())
        calls, total_us = np.bincount(kinds[chosen]), np.bincount(kinds[chosen], own_us[chosen])
        by_name: defaultdict[tuple[int, str], Floats] = defaultdict(lambda: np.zeros(2))
        for kind in np.flatnonzero(calls).tolist():
            name_id, category_id = divmod(kind, len(CATEGORIES))
            by_name[category_id, names[name_id]] += np.array([total_us[kind], calls[kind]]) / count
        in_order = sorted(by_name.items(), key=lambda item: -item[1][0])
        for number, category in enumerate(CATEGORIES):
            its_own = [(name, each.round(2).tolist()) for (of, name), each in in_order if of == number]
            kernels += [
                KernelTime(name=name, phase=phase, category=category, us_per_step=us, calls_per_step=per_step)
                for name, (us, per_step) in its_own[:_KERNELS_PER_CATEGORY]
            ]
    return kernels
