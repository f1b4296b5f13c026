"""Timing work with the card's own clock."""

import functools
import itertools
import math
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

_FEWEST_SAMPLES, _SAMPLED_US = 5, 50_000
# Work that is bound by arithmetic runs fast until the card reaches its power limit, so it warms up past that.
_WARM_UP_US, _HOT_WARM_UP_US = 20_000, 200_000
_ROUND_US, _MOST_CALLS = 2000, 256


def device_times_us(
    call: Callable[[int], Any], layers: int, graphs: bool, hot: bool
) -> tuple[list[float], Any]:
    """Samples of the time of a call that has been made before, and the last call's output.

    A sample is the mean of a round of calls that goes through every layer. Without graphs, it includes
    the time for which the card waits for the host to launch the next one.
    """
    once_us = _rounds_us(lambda: call(0), 1)[0]
    count = layers * math.ceil(min(_ROUND_US / once_us, _MOST_CALLS) / layers)
    last: list[Any] = []

    def round_of_calls() -> None:
        for number in range(count):
            last[:] = [call(number % layers)]

    play: Callable[[], None] = round_of_calls
    if graphs:
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph(), which collects all garbage first: that takes longer than the timing.
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            graph.capture_begin()
            try:
                round_of_calls()
            finally:
                graph.capture_end()
        play = graph.replay
        last[0].fill_(math.nan)  # a graph that left the kernel out must not pass on an earlier output
    samples = _settled_us(play, _HOT_WARM_UP_US if hot else _WARM_UP_US)
    return [sample / count for sample in samples], last[0]


def copy_bytes_per_s() -> float:
    """Bytes read and written."""
    source = torch.randn(1 << 29, dtype=torch.bfloat16, device="cuda")
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / _median_s(lambda: target.copy_(source))


def matrix_flops(fp8: bool) -> float | None:
    """Of a large product of random matrices. None if the card has no FP8 arithmetic."""
    side = 8192
    left, right = torch.randn(2, side, side, dtype=torch.bfloat16, device="cuda")
    if not fp8:
        return 2 * side**3 / _median_s(lambda: left @ right)
    if torch.cuda.get_device_capability() < (8, 9):
        return None
    left, right, one = (
        left.to(torch.float8_e4m3fn),
        right.to(torch.float8_e4m3fn).t(),
        torch.ones((), device="cuda"),
    )
    return 2 * side**3 / _median_s(lambda: torch._scaled_mm(left, right, one, one, out_dtype=torch.bfloat16))


def _median_s(work: Callable[[], Any]) -> float:
    """The card's limits are its best rates, so these are taken before it heats up."""
    work()
    return median(_settled_us(work, _WARM_UP_US)) / 1e6


def _settled_us(play: Callable[[], Any], warm_up_us: float) -> list[float]:
    (round_us,) = _rounds_us(play, 1)
    warm_ups = int(warm_up_us / round_us)
    return _rounds_us(play, warm_ups + max(_FEWEST_SAMPLES, int(_SAMPLED_US / round_us)))[warm_ups:]


def _rounds_us(play: Callable[[], Any], rounds: int) -> list[float]:
    """The rounds are queued back to back, so that the card never idles between them."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]
    marks[0].record()
    for mark in marks[1:]:
        play()
        mark.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) * 1e3 for before, after in itertools.pairwise(marks)]


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()
