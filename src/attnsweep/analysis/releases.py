"""What the same cells ran under two releases of their engine."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from attnsweep.analysis.comparability import effective_differences
from attnsweep.analysis.results import CellResult, Results

_VERSION = "engine_version"


@dataclass(frozen=True)
class Upgrade:
    old: Results
    new: Results
    changes: dict[tuple[str, str, str], list[CellResult]]  # the cells in which a setting went from, and to
    shared: list[CellResult]  # the cells that both runs have


def engine_version(results: Results) -> str | None:
    return next((cell.effective[_VERSION] for cell in results.cells if _VERSION in cell.effective), None)


def upgrades(every: Sequence[Results]) -> list[Upgrade]:
    """For each step from one release to the next, by the two runs that have the most cells in common."""
    runs: defaultdict[str, list[Results]] = defaultdict(list)
    for results in every:
        if version := engine_version(results):
            runs[version].append(results)
    in_order = sorted(runs, key=lambda version: list(map(int, re.findall(r"\d{1,9}", version))))
    found = [
        max((_upgrade(*pair) for pair in product(runs[old], runs[new])), key=lambda each: len(each.shared))
        for old, new in pairwise(in_order)
    ]
    return [each for each in found if each.shared]


def _upgrade(old: Results, new: Results) -> Upgrade:
    alike = (old.engine, old.model, old.device) == (new.engine, new.model, new.device)
    before = {cell.name: cell for cell in old.cells if cell.effective and alike}
    cells = [cell for cell in new.cells if cell.effective and cell.name in before]
    changes = defaultdict(list)
    for cell in cells:
        for each in effective_differences(before[cell.name], cell):
            if each.name != _VERSION:
                changes[each.name, each.old, each.new].append(cell)
    return Upgrade(old, new, dict(changes), cells)
