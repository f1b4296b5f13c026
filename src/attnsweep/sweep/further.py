"""Further windows, for the live launches whose deciding intervals are still wide."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from attnsweep.schema.suite import Point
from attnsweep.sweep.work import Work

MOST_WINDOWS = 4  # of one launch at one point
FURTHER_SHARE = 0.1  # of a group's time so far, which may go to them

Wide = Callable[[], set[tuple[str, str]]]  # cells, each with a point


def further_windows(
    blocks: Sequence[Sequence[Work]], points: Sequence[Point], wide: Wide, allowed_s: float
) -> Iterator[tuple[Work, Point]]:
    """The shortest points first. A block's rivals get one together, in the reverse order of their last."""
    deadline = time.monotonic() + allowed_s
    # A search is too long to repeat.
    rounds = [(point, block) for point, block in itertools.product(points, blocks) if not point.limits_ms]
    for number in range(1, MOST_WINDOWS):
        able = [(point, [work for work in block if _again_s(work, point)]) for point, block in rounds]
        left_s = deadline - time.monotonic()
        if not any(_again_s(work, point) < left_s for point, works in able for work in works):
            return
        wanted = wide()
        chosen = [(p, [work for work in works if (work.launch.name, p.name) in wanted]) for p, works in able]
        rounds = []
        for point, works in sorted(chosen, key=lambda each: _round_s(*each)):
            if works and time.monotonic() + _round_s(point, works) <= deadline:
                rounds.append((point, works))
                yield from ((work, point) for work in (works[::-1] if number % 2 else works))


def _round_s(point: Point, works: Sequence[Work]) -> float:
    return sum(_again_s(work, point) for work in works)


def _again_s(work: Work, point: Point) -> float:
    """0 if it can't have another. An endpoint's cache would answer the same prompts."""
    launch = work.launch
    if launch.planned.block is None or launch.setup.url:
        return 0.0
    return next((each.wall_s or 0.0 for each in reversed(launch.windows) if each.point == point.name), 0.0)
