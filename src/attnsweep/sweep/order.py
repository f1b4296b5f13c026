"""Which launches are still to be made, and in what order."""

import itertools
import random
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from attnsweep.base.groups import grouped
from attnsweep.schema.accuracy import Probes
from attnsweep.schema.launch import Window
from attnsweep.schema.requests import RequestRecord
from attnsweep.schema.suite import Cell, Suite
from attnsweep.store.parts import Done

Timed = Mapping[str, tuple[Window, list[RequestRecord]]]  # by point


class PlannedLaunch(NamedTuple):
    cell: Cell
    block: int | None  # None for a launch that only gives reference output, or is `alone`
    points: tuple[str, ...] = ()  # to measure
    part: int = 0
    check: bool = False  # whether its output is to be checked
    floor: bool = False  # that check only gives the noise floor, since it is the reference's second
    script: Probes | None = None  # its reference's completions, if an earlier launch has saved them
    profile: bool = False
    earlier: Timed | None = None  # what its earlier parts measured, by which those points are profiled
    alone: bool = False  # it measures a winner again, with the GPU to itself
    shares_gpu: bool | None = None  # as the rest of its block did, if any of that has been measured


def launch_order(
    suite: Suite, cells: Sequence[Cell], done: Sequence[Done], machines: Collection[str], count: int
) -> list[PlannedLaunch]:
    """What `count` blocks lack. One left unfinished on other `machines` than ours gives way to a new one."""
    wanted = {cell.name for cell in cells} - {launch.cell for launch in done if launch.unsupported}
    blocks: dict[int, dict[str, Done]] = {}
    for launch in done:
        if launch.block is not None:
            blocks.setdefault(launch.block, {})[launch.cell] = launch
    missing = {}
    for block, launches in sorted(blocks.items()):
        lacks = wanted - {cell for cell, launch in launches.items() if not launch.lacks}
        if not lacks or all(launch.machine in machines for launch in launches.values()):
            missing[block] = lacks
    first_new = max(blocks, default=-1) + 1
    missing |= dict.fromkeys(range(first_new, first_new + count - len(missing)), wanted)
    return [
        _rest_of(suite, cell, block, blocks.get(block, {}))
        for block, lacks in list(missing.items())[:count]
        for cell in block_order(suite, block)
        if cell.name in lacks
    ]


def _rest_of(suite: Suite, cell: Cell, block: int, done: Mapping[str, Done]) -> PlannedLaunch:
    shared = next((each.shared_gpu for each in done.values() if each.shared_gpu is not None), None)
    if begun := done.get(cell.name):
        return PlannedLaunch(cell, block, begun.lacks, begun.parts, shares_gpu=shared)
    return PlannedLaunch(cell, block, tuple(point.name for point in suite.points), shares_gpu=shared)


def with_profiles(launches: Sequence[PlannedLaunch], profiles: Collection[str]) -> list[PlannedLaunch]:
    """A cell's last launch is profiled, so that a budget buys intervals first."""
    last = {planned.cell.name: at for at, planned in enumerate(launches) if planned.block is not None}
    return [
        planned._replace(profile=planned.cell.name in profiles and last.get(planned.cell.name) == at)
        for at, planned in enumerate(launches)
    ]


def missing_references(suite: Suite, cells: Sequence[Cell], done: Sequence[Done]) -> list[PlannedLaunch]:
    needed = (
        {cell.reference for cell in cells} - {cell.name for cell in cells} - {launch.cell for launch in done}
    )
    return [PlannedLaunch(cell, None) for cell in (*suite.cells, *suite.references) if cell.name in needed]


def block_order(suite: Suite, block: int) -> list[Cell]:
    """Every second block reverses the one before, so that a machine's steady drift favours no cell.

    Cells that differ only on the main axis are next to each other, and so meet the machine in one state.
    """
    drawn = random.Random(f"{suite.seed}/{block // 2}").sample(suite.cells, len(suite.cells))
    axes = other_axes(suite)
    rivals = grouped((labels_on(cell, axes), cell) for cell in drawn)
    order = list(itertools.chain(*rivals.values()))
    return order[::-1] if block % 2 else order


def other_axes(suite: Suite) -> list[str]:
    """All but the main one, in the order in which blocks are cut along them."""
    axes = [axis for axis, labels in suite.axes.items() if len(labels) > 1]
    main = suite.gate.axis or next((axis for axis in axes if axis == "attention"), axes[0] if axes else None)
    return [axis for axis in reversed(axes) if axis != main]


def labels_on(cell: Cell, axes: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(map(cell.labels.get, axes))
