"""How wide a run's intervals are, for `launches: auto`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from attnsweep.analysis.compare import compare
from attnsweep.analysis.metrics import metric_title
from attnsweep.analysis.results import Results


@dataclass(frozen=True)
class Widest:
    width: float
    metric: str
    point: str

    def describe(self) -> str:
        return f"The widest interval is ±{self.width:.1%}, of {metric_title(self.metric)} at {self.point}"


def widest_interval(results: Results, metrics: Sequence[str], cells: Collection[str]) -> Widest | None:
    """Among the ratios between `cells`, or if there are none, among the cells' own figures."""
    rows = [row for row in results.rows if row.ranked and row.cell.name in cells]
    ratios = [
        (ratio, metric, pair.contrast.point)
        for pair in compare(replace(results, rows=rows), metrics).pairs
        for metric, ratio in pair.ratios.items()
    ]
    estimates = ratios or [
        (estimate, metric, row.point)
        for row in rows
        for metric in row.comparable(metrics)
        if (estimate := row.estimate(metric))
    ]
    widths = [
        Widest(each.high / each.value - 1, metric, point) for each, metric, point in estimates if each.high
    ]
    return max(widths, key=lambda found: found.width, default=None)
