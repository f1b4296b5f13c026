"""The same cells in separate runs: their ratios, and what a new release of the engine changed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import ratio_of
from attnsweep.results.comparability import (
    row_differences,
    setting_differences,
    unasked_differences,
    unlike,
)
from attnsweep.results.differences import Difference, what_differs
from attnsweep.results.table import CellResult, Results, Row
from attnsweep.schema.metrics import HEADLINE
from attnsweep.stats.intervals import Estimate

_VERSION = "engine_version"


@dataclass(frozen=True)
class RunRatios:
    row: Row
    ratios: dict[str, Estimate]  # the later run over the first


def between_runs(first: Results, later: Results) -> Iterator[RunRatios]:
    """Runs share no blocks, so the intervals know nothing of what differs between their machines."""
    if any(each.unlike for each in what_differs(first.environment, later.environment)):
        return
    for base, row in same_rows(first, later):
        if base.unspoiled and row.unspoiled and not (unlike(base, row) or setting_differences(base, row)):
            ratios = {metric: ratio_of([(base, row)], metric) for metric in row.comparable(HEADLINE)}
            yield RunRatios(row, {metric: ratio for metric, ratio in ratios.items() if ratio})


def run_differences(first: Results, later: Results) -> list[Difference]:
    rows = [each for pair in same_rows(first, later) for each in row_differences(*pair)]
    return [*what_differs(first.environment, later.environment), *rows]


def same_rows(first: Results, later: Results) -> list[tuple[Row, Row]]:
    earlier = {(row.cell.name, row.point): row for row in first.rows if row.ranked}
    return [
        (base, row) for row in later.rows if row.ranked and (base := earlier.get((row.cell.name, row.point)))
    ]


@dataclass(frozen=True)
class Upgrade:
    old: Results
    new: Results
    changes: dict[tuple[str, str, str], list[CellResult]]  # the cells in which a setting went from, and to
    shared: list[CellResult]  # the cells that both runs have


def engine_version(results: Results) -> str | None:
    return next((cell.effective[_VERSION] for cell in results.cells if _VERSION in cell.effective), None)


def in_order(version: str) -> list[int]:
    """A key that sorts releases from the oldest."""
    return list(map(int, re.findall(r"\d{1,9}", version)))


def by_release(results: Results) -> list[Results]:
    """The run as one for each engine and release that its servers showed."""
    known = (row for row in results.rows if _VERSION in row.cell.effective)
    pieces = []
    by_build = grouped(((results.engine_of(row.cell), row.cell.effective[_VERSION]), row) for row in known)
    for (engine, _), rows in by_build.items():
        ran = {each for row in rows for each in row.cell.labels.items()}
        axes = {
            axis: [each for each in labels if (axis, each) in ran] for axis, labels in results.axes.items()
        }
        pieces.append(replace(results, engine=engine, rows=rows, axes=axes))
    return pieces


def upgrades(every: Sequence[Results]) -> list[Upgrade]:
    """For each step from one release to the next, by the two runs that have the most cells in common."""
    # A run of several releases sets them against each other on its own page.
    releases = [(each, {engine_version(piece) for piece in by_release(each)}) for each in every]
    single = (each for each, own in releases if len(own) == 1)
    found = []
    for own in grouped((each.engine, each) for each in single).values():
        runs = grouped((engine_version(each) or "", each) for each in own)
        found += [
            max(
                (_upgrade(*pair) for pair in product(runs[old], runs[new])), key=lambda each: len(each.shared)
            )
            for old, new in pairwise(sorted(runs, key=in_order))
        ]

    def is_in_one_run(step: Upgrade) -> bool:
        both, alike = {engine_version(step.old), engine_version(step.new)}, (step.new.model, step.new.device)
        return any(both <= own and (run.model, run.device) == alike for run, own in releases)

    return [each for each in found if each.shared and not is_in_one_run(each)]


def _upgrade(old: Results, new: Results) -> Upgrade:
    alike = (old.model, old.device) == (new.model, new.device)
    before = {cell.name: cell for cell in old.cells if cell.effective and alike}
    cells = [cell for cell in new.cells if cell.effective and cell.name in before]
    changes = defaultdict(list)
    for cell in cells:
        for each in unasked_differences(before[cell.name], cell):
            if each.name != _VERSION:
                changes[each.name, each.old, each.new].append(cell)
    return Upgrade(old, new, dict(changes), cells)
