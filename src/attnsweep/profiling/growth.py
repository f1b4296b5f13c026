"""What grew in a candidate's steps, by the profiles of both sides."""

from dataclasses import replace

from attnsweep.profiling.attribution import gap_between
from attnsweep.profiling.phases import phases
from attnsweep.profiling.step_gaps import StepGap, like_gaps
from attnsweep.results.table import Row

_MOST_KERNELS = 3
_LEAST_KERNEL_SHARE = 0.1  # of its category's growth


def growth(base: Row, other: Row) -> list[StepGap] | None:
    """The steps that grew for one cause, each with only the kernels to blame. None without both profiles."""
    if not (base.profile and other.profile):
        return None
    # A prompt that no reply waits behind shows only in TTFT, and its step only in the profiles. Their idle
    # time is partly the profiler's, so it can't be blamed.
    profiled = like_gaps(phases(base.profile.ranks), phases(other.profile.ranks))
    steps = {gap.phase: gap for gap in profiled if gap.cause != "idle"}
    timed, mean = gap_between(base, other, paired=False), []
    if timed and timed.is_timed_by_kind:
        steps |= {gap.phase: gap for gap in timed.steps}
    elif timed and timed.mean_step.cause == "idle":
        mean = [timed.mean_step]
    return [_with_blamed_kernels(gap) for gap in (*steps.values(), *mean) if gap.cause and gap.gap_ms > 0]


def _with_blamed_kernels(gap: StepGap) -> StepGap:
    least_us = _LEAST_KERNEL_SHARE * gap.cause_ms * 1e3
    return replace(gap, kernels=[k for k in gap.kernels_of_cause[:_MOST_KERNELS] if k.grew_us > least_us])
