"""Which intervals are still too wide, and so where more measuring would help."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from attnsweep.compare.contrasts import compare
from attnsweep.compare.winners import best_first, deciding_metric
from attnsweep.results.table import Results
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.suite import Precision

_KNOWN_SHARE = 0.25  # a difference that is known to within this share of itself is decided


@dataclass(frozen=True)
class WideInterval:
    cells: tuple[str, ...]  # the two of a ratio, or one for its own figure
    point: str
    metric: str
    value: float
    width: float  # how far it reaches above its value, as a share
    launches: int

    def describe(self) -> str:
        return f"The widest interval is ±{self.width:.1%}, of {metric_title(self.metric)} at {self.point}"


def too_wide(results: Results, precision: Precision, cells: Collection[str]) -> list[WideInterval]:
    """Of the ratios between `cells`, or if there are none, of the cells' own figures. The widest first."""
    rows = [row for row in results.rows if row.ranked and row.cell.name in cells]
    between = [
        (ratio, metric, pair.rows[0])
        for pair in compare(replace(results, rows=rows), precision.metrics).pairs
        for metric, ratio in pair.ratios.items()
    ]
    own = [
        (estimate, metric, (row,))
        for row in ([] if between else rows)
        for metric in row.comparable(precision.metrics)
        if (estimate := row.estimate(metric))
    ]
    found = [
        WideInterval(
            tuple(row.cell.name for row in of), of[0].point, metric, each.value, width, each.launches
        )
        for each, metric, of in (*between, *own)
        if each.high and (width := each.high / each.value - 1) > precision.width
    ]
    return sorted(found, key=lambda each: each.width, reverse=True)


def still_deciding(results: Results, precision: Precision, cells: Collection[str]) -> list[WideInterval]:
    """Less those such as 3× ±8%, which a narrower interval would not change."""
    return [
        each
        for each in too_wide(results, precision, cells)
        if len(each.cells) == 1 or math.log1p(each.width) > _KNOWN_SHARE * abs(math.log(each.value))
    ]


def foremost(results: Results, wide: list[WideInterval], other_axes: Collection[str]) -> list[WideInterval]:
    """Those between rivals, which are alike on `other_axes`, and those of a point's best cell."""
    held = {cell.name: [cell.labels.get(axis) for axis in other_axes] for cell in results.cells}

    def best(point: str) -> str:
        rows = results.at(point)
        return best_first(rows, deciding_metric(rows[0]))[0].cell.name

    return [
        each for each in wide if held[each.cells[0]] == held[each.cells[-1]] or best(each.point) in each.cells
    ]
