"""What each axis does, and where that depends on another."""

from collections.abc import Iterable

from attnsweep.analysis.compare import Comparison, Comparisons, Reversal
from attnsweep.analysis.metrics import metric_title
from attnsweep.report import wording
from attnsweep.report.document import Bullets, Section, Table


def comparisons(found: Comparisons, axes: Iterable[str]) -> list[Section]:
    """A table for each of `axes`."""
    sections = []
    for axis in axes:
        shown = [each for each in (*found.effects, *found.pairs) if each.contrast.axis == axis]
        if not shown:
            continue
        points = list(dict.fromkeys(each.contrast.point for each in shown))
        shown.sort(key=lambda each: points.index(each.contrast.point))
        marks = {
            note: at for at, note in enumerate(dict.fromkeys(n for each in shown for n in each.footnotes), 1)
        }
        metrics = list(dict.fromkeys(metric for each in shown for metric in each.ratios))
        table = Table(
            ["point", "ratio", "with", "see", *map(metric_title, metrics)],
            [_comparison_row(each, metrics, marks) for each in shown],
            4,
        )
        remarks = [f"({at}) {note}" for note, at in marks.items()]
        remarks += [_reversal(each) for each in found.reversals if each.wins.contrast.axis == axis]
        sections.append(Section(f"The effect of {axis}", [table, Bullets(remarks)], level=3))
    return sections


def _comparison_row(each: Comparison, metrics: list[str], marks: dict[str, int]) -> list[str]:
    contrast = each.contrast
    opening = [contrast.point, f"{contrast.value} / {contrast.base}", wording.context(each.context)]
    return [
        *opening,
        ", ".join(str(marks[note]) for note in each.footnotes),
        *(wording.judged(each.ratios.get(m), m) for m in metrics),
    ]


def _reversal(found: Reversal) -> str:
    contrast = found.wins.contrast
    wins, loses = (
        f"{wording.context(each.context)} ({each.ratios[found.metric].value:.2f}×)"
        for each in (found.wins, found.loses)
    )
    return (
        f"The winner changes with {found.by}: at {contrast.point}, {contrast.value} has the better "
        f"{metric_title(found.metric)} with {wins}, and {contrast.base} with {loses}."
    )
