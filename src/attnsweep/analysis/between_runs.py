"""The same cell and point in two separate runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from attnsweep.analysis.comparability import row_differences, unlike
from attnsweep.analysis.intervals import Estimate, unpaired_ratio
from attnsweep.analysis.results import Results, Row
from attnsweep.schema.metrics import HEADLINE
from attnsweep.store.changes import Difference, what_differs


@dataclass(frozen=True)
class RunRatios:
    row: Row
    ratios: dict[str, Estimate]  # the later run over the first


def between_runs(first: Results, later: Results) -> Iterator[RunRatios]:
    """Runs share no blocks, so the intervals know nothing of what differs between their machines."""
    if any(each.unlike for each in what_differs(first.ground, later.ground)):
        return
    for base, row in same_rows(first, later):
        if base.unspoiled and row.unspoiled and not unlike(base, row):
            ratios = {
                metric: unpaired_ratio(
                    list(row.by_block(metric).values()),
                    list(base.by_block(metric).values()),
                    max(row.confidence, base.confidence),
                )
                for metric in row.comparable(HEADLINE)
            }
            yield RunRatios(row, {metric: ratio for metric, ratio in ratios.items() if ratio})


def run_differences(first: Results, later: Results) -> list[Difference]:
    rows = [each for pair in same_rows(first, later) for each in row_differences(*pair)]
    return [*what_differs(first.ground, later.ground), *rows]


def same_rows(first: Results, later: Results) -> list[tuple[Row, Row]]:
    earlier = {(row.cell.name, row.point): row for row in first.rows if row.ranked}
    return [
        (base, row) for row in later.rows if row.ranked and (base := earlier.get((row.cell.name, row.point)))
    ]
