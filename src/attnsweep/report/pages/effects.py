"""What each axis does, and where that depends on another."""

from collections.abc import Iterable, Mapping

from attnsweep.base.text import series
from attnsweep.compare.contrasts import Comparison, Comparisons, Reversal
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import NOTHING, Block, Section, Table, bullets, filled
from attnsweep.report.findings.phrases import held, subject
from attnsweep.report.plots import ratios
from attnsweep.report.wording import axis_name, change, judged, point_names, varied
from attnsweep.results.comparability import were_interleaved
from attnsweep.results.table import Results
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.notes import Note, sentence

_PAIRED = (
    "Each ratio compares configurations that were measured in turn, and has its own 95% confidence interval. "
    "About one such interval in twenty misses the true ratio."
)
_APART = (
    "Some configurations were measured at different times, as the footnotes say. Each ratio has its own 95% "
    "confidence interval, and about one such interval in twenty misses the true ratio."
)


def comparisons(results: Results, found: Comparisons) -> list[Section]:
    """A table for each axis."""
    sections, points, axes = [], point_names(results), varied(results)
    for axis in axes:
        shown = [each for each in (*found.effects, *found.pairs) if each.contrast.axis == axis]
        if not shown:
            continue
        shown.sort(key=lambda each: list(points).index(each.contrast.point))
        marks = {
            note: at for at, note in enumerate(dict.fromkeys(n for each in shown for n in each.footnotes), 1)
        }
        lines = [{"load": points[each.contrast.point]} | _line(each, axes, marks) for each in shown]
        remarks = [f"({at}) {sentence(note)}" for note, at in marks.items()]
        remarks += _reversals([each for each in found.reversals if each.wins.contrast.axis == axis], points)
        blocks = [Table.of(lines, 4 if marks else 3), *bullets(remarks)]
        sections.append(Section(f"The effect of {axis_name(axis)}", blocks, level=3))
    return sections


def _line(each: Comparison, axes: list[str], marks: dict[Note, int]) -> dict[str, str]:
    ratio, rest = change(each, axes)
    line = {"ratio": ratio, "with": "on average" if each.context is None else rest or NOTHING}
    if marks:
        line["see"] = ", ".join(str(marks[note]) for note in each.footnotes)
    return line | {metric_title(metric): judged(ratio, metric) for metric, ratio in each.ratios.items()}


def _reversals(found: Iterable[Reversal], points: Mapping[str, str]) -> list[str]:
    """One sentence for the same two settings, however many points and metrics show it."""
    by_claim: dict[str, dict[str, list[str]]] = {}
    for each in found:
        axis, context = each.wins.contrast.axis, list(each.wins.context or {})
        winner, loser = each.wins.rows[0][1].cell, each.loses.rows[0][0].cell
        first, second = (f"{subject(axis, cell)} is better {held(cell, context)}" for cell in (winner, loser))
        claim = f"The winner changes with {axis_name(each.by)}: {first}, and {second}."
        where = by_claim.setdefault(claim, {}).setdefault(metric_title(each.metric), [])
        where.append(points[each.wins.contrast.point])
    return [
        f"{claim} That holds for {series([_at(*each) for each in shown.items()])}."
        for claim, shown in by_claim.items()
    ]


def _at(metric: str, points: list[str]) -> str:
    return f"{metric} ({'; '.join(points)})"


def axis_effects(analysis: Analysis) -> list[Section]:
    results, compared = analysis.results, analysis.comparisons
    if not (tables := comparisons(results, compared)):
        return []
    paired = all(were_interleaved(*pair.rows[0]) for pair in compared.pairs)
    method: list[Block] = [] if results.imported else [_PAIRED if paired else _APART]
    return [
        Section("What each setting does", [*method, *ratios.effects(results, compared)]),
        *tables,
        *filled("FP8 by context length", ratios.fp8_gain(results, compared)),
    ]
