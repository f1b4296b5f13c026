"""What each axis does: ratios between cells that differ on that axis alone."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from attnsweep.results.comparability import (
    are_paired,
    on_other_gpus,
    row_differences,
    unasked_differences,
    unlike,
    were_interleaved,
)
from attnsweep.results.table import Results, Row
from attnsweep.results.titles import title
from attnsweep.schema.metrics import HEADLINE, higher_is_better
from attnsweep.schema.notes import Note, note
from attnsweep.stats import ratios
from attnsweep.stats.intervals import Estimate, is_slight

Verdict = Literal["better", "worse", "equal within 1%", "no clear difference", "no interval"]
_MOST_VALUES_ALL_PAIRS = 4


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """`value` over `base`, on one axis."""

    point: str
    axis: str
    base: str
    value: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    contrast: Contrast
    context: dict[str, str] | None  # the other axes; None for the average over all of them
    ratios: dict[str, Estimate]  # by metric
    footnotes: list[Note]
    rows: list[tuple[Row, Row]]  # base and value

    def verdict(self, metric: str) -> Verdict:
        return verdict_of(self.ratios[metric], metric)


@dataclass(frozen=True, kw_only=True)
class Reversal:
    """The winner on one axis changes with the value of another, `by`."""

    metric: str
    by: str
    wins: Comparison
    loses: Comparison


@dataclass(frozen=True)
class Comparisons:
    pairs: list[Comparison]
    effects: list[Comparison]
    reversals: list[Reversal]


def compare(results: Results, metrics: Sequence[str] = HEADLINE) -> Comparisons:
    pairs, effects = [], []
    reversals: list[Reversal] = []
    for contrast, rows in _contrasts(results):
        chosen = rows[0][0].comparable(metrics)
        found = [
            Comparison(
                contrast=contrast,
                context={axis: label for axis, label in base.cell.labels.items() if axis != contrast.axis},
                ratios={m: ratio for m in chosen if (ratio := ratio_of([(base, other)], m))},
                footnotes=pair_footnotes(base, other),
                rows=[(base, other)],
            )
            for base, other in rows
        ]
        pairs += [comparison for comparison in found if comparison.ratios]
        reversals += _reversals(found, chosen)
        if len(rows) > 1 and (averages := {m: ratio for m in chosen if (ratio := ratio_of(rows, m))}):
            footnotes = list(dict.fromkeys(each for comparison in found for each in comparison.footnotes))
            effects.append(
                Comparison(contrast=contrast, context=None, ratios=averages, footnotes=footnotes, rows=rows)
            )
    return Comparisons(pairs, effects, reversals)


def verdict_of(ratio: Estimate, metric: str) -> Verdict:
    if ratio.low is None:
        return "no interval"
    if ratio.finding != "significant":
        return "equal within 1%" if ratio.finding == "equal" else "no clear difference"
    return "better" if (ratio.value > 1) == higher_is_better(metric) else "worse"


def _contrasts(results: Results) -> Iterator[tuple[Contrast, list[tuple[Row, Row]]]]:
    for axis, labels in results.axes.items():
        few = len(labels) <= _MOST_VALUES_ALL_PAIRS
        choices = (
            list(itertools.combinations(labels, 2)) if few else [(labels[0], label) for label in labels[1:]]
        )
        for point, (base, value) in itertools.product(results.points, choices):
            by_context: defaultdict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
            for row in results.at(point):
                if row.ranked and row.unspoiled:
                    context = tuple(label for name, label in row.cell.labels.items() if name != axis)
                    by_context[context][row.cell.labels[axis]] = row
            rows = [
                (each[base], each[value]) for each in by_context.values() if base in each and value in each
            ]
            if alike := [(a, b) for a, b in rows if not unlike(a, b)]:
                yield Contrast(point=point, axis=axis, base=base, value=value), alike


def ratio_of(rows: list[tuple[Row, Row]], metric: str) -> Estimate | None:
    """Each pair's second over its first, averaged. The report and the gate both take their ratios here."""
    base, other = rows[0]
    if level := base.levels.get(metric):
        return ratios.over_level(level, other.sample(metric))
    samples = [(base.sample(metric), other.sample(metric)) for base, other in rows]
    paired = all(are_paired(*pair) for pair in rows)
    return ratios.ratio(samples, max(base.confidence, other.confidence), paired=paired)


def pair_caveats(base: Row, other: Row) -> list[Note]:
    """What may account for some of a ratio, besides the cells' settings."""
    names = [title(base.cell), title(other.cell)]
    notes = [] if were_interleaved(base, other) else [note("measured_apart", cells=names)]
    if base.run is other.run and on_other_gpus(base, other):
        notes.append(note("on_other_gpus"))
    if varied := [str(each) for each in row_differences(base, other) if each.part == "variation"]:
        notes.append(note("work_varies", differences=varied, base=names[0], other=names[1]))
    return notes


def pair_footnotes(base: Row, other: Row) -> list[Note]:
    notes = pair_caveats(base, other)
    if unasked := unasked_differences(base.cell, other.cell):
        notes.append(note("also_differs", differences=list(map(str, unasked))))
    for row in (base, other):
        if row.remarks:
            notes.append(note("remarks", title(row.cell), remarks=row.remarks))
        if row.cell.unverified:
            notes.append(note("unverified_settings", title(row.cell), settings=row.cell.unverified))
    return notes


def _reversals(found: list[Comparison], metrics: Sequence[str]) -> Iterator[Reversal]:
    for metric in metrics:
        having = [each for each in found if metric in each.ratios and not is_slight(each.ratios[metric])]
        winning = [comparison for comparison in having if comparison.verdict(metric) == "better"]
        losing = [comparison for comparison in having if comparison.verdict(metric) == "worse"]
        for wins, loses in itertools.product(winning, losing):
            differing = {axis for axis, _ in (wins.context or {}).items() ^ (loses.context or {}).items()}
            if len(differing) == 1:
                yield Reversal(metric=metric, by=differing.pop(), wins=wins, loses=loses)
