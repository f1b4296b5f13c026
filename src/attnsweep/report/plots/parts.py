"""What the charts' descriptions share."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from attnsweep.accuracy.drift import Figure
from attnsweep.report.chart import Ends, Scale
from attnsweep.report.wording import axis_name, caption, figure, figure_interval, settings, stacks, varied
from attnsweep.results.table import CellResult, Results
from attnsweep.stats.intervals import Estimate

_Item = TypeVar("_Item")
_LOG_TICKS = tuple(
    (value, f"{value:,.10g}") for step in (1, 3, 2, 5) for value in (step * 10.0**n for n in range(-3, 8))
)


def first_few(items: Iterable[_Item], most: int, plural: str) -> tuple[list[_Item], str]:
    """As many as a picture has room for, and what its caption must then end with."""
    every = list(items)
    return every[:most], f" Only the first {most} of {len(every)} {plural} are shown." * (len(every) > most)


def provenance(results: Results, *, intervals: bool = True) -> str:
    """The caption with the engine's version, so that a picture can stand alone."""
    said = caption(results, intervals=intervals)
    unsaid = [each for each in stacks(results) if each not in said]
    return f"{said} {', '.join(unsaid)}." if unsaid else said


def ends(each: Estimate | Figure) -> Ends | None:
    return None if each.low is None or each.high is None else (each.low, each.high)


def spelled(title: str, each: Estimate | Figure) -> str:
    return f"{title}: {figure(each.value)}{figure_interval(each.low, each.high)}"


def filters(cell: CellResult, results: Results, but: Collection[str] = ()) -> dict[str, str]:
    axes = (axis for axis in varied(results) if axis in cell.labels and axis not in but)
    return {axis_name(axis): settings(cell, [axis], results.cells) for axis in axes}


def log_scale(title: str) -> Scale:
    return Scale(title, log=True, ticks=_LOG_TICKS)


def fitting_scale(title: str, values: Collection[float], times: float) -> Scale:
    """From zero, unless the values lie more than so many `times` apart."""
    is_wide = values and 0 < times * min(values) < max(values)
    return log_scale(title) if is_wide else Scale(title, include=(0,))


def named_scale(title: str, names: Sequence[str]) -> Scale:
    """Where there is no room for all the names, the first and the last are shown."""
    order = dict.fromkeys([0, len(names) - 1, *range(len(names))])
    return Scale(title, ticks=tuple((at, names[at]) for at in order), named=True)
