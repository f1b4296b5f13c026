"""How far the machines of one run disagree."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from statistics import geometric_mean

from attnsweep.analysis.answers import deciding_metric
from attnsweep.analysis.results import Results, Row

_REVERSAL = 0.01  # how far each cell must lead on one of the machines


@dataclass(frozen=True)
class MachineGap:
    row: Row
    metric: str
    share: float  # by which the highest machine's figure exceeds the lowest's


@dataclass(frozen=True)
class Reversal:
    """Two cells, one axis apart, of which each measured better on some machine."""

    base: Row
    other: Row
    metric: str
    lowest: float  # of the machines' ratios, the other's figure over the base's
    highest: float


def widest_machine_gap(results: Results) -> MachineGap | None:
    """None if no cell ran on two machines."""
    gaps = (gap for row in results.rows if row.ranked and (gap := _gap(row)))
    return max(gaps, key=lambda gap: gap.share, default=None)


def widest_reversal(results: Results) -> Reversal | None:
    found = [
        reversal
        for point in results.points
        for base, other in combinations([row for row in results.at(point) if row.contends], 2)
        if len(base.cell.labels.items() - other.cell.labels.items()) == 1
        and (reversal := _reversal(base, other))
    ]
    return max(found, key=lambda each: min(each.highest, 1 / each.lowest), default=None)


def _gap(row: Row) -> MachineGap | None:
    metric = deciding_metric(row)
    means = _by_machine(row, metric).values()
    return MachineGap(row, metric, max(means) / min(means) - 1) if len(means) > 1 else None


def _reversal(base: Row, other: Row) -> Reversal | None:
    metric = deciding_metric(base)
    before, after = _by_machine(base, metric), _by_machine(other, metric)
    ratios = [after[machine] / before[machine] for machine in before.keys() & after.keys()]
    if ratios and min(ratios) < 1 - _REVERSAL and max(ratios) > 1 + _REVERSAL:
        return Reversal(base, other, metric, min(ratios), max(ratios))
    return None


def _by_machine(row: Row, metric: str) -> dict[str | None, float]:
    values: defaultdict[str | None, list[float]] = defaultdict(list)
    for observation in row.counted:
        if value := observation.figures.get(metric):
            values[observation.machine].append(value)
    return {machine: geometric_mean(each) for machine, each in values.items()}
