"""The one picture of a run's first finding: its ratio at every load and setting."""

import math

from attnsweep.compare.effects import Effect, is_of_the_backends, is_under_fp8
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import Block
from attnsweep.report.findings.phrases import sides
from attnsweep.report.plots.parts import provenance
from attnsweep.report.plots.ratios import RatioLine, ratio_chart
from attnsweep.report.wording import backend_name, label_name, point_name, settings, varied
from attnsweep.results.titles import flash_attention
from attnsweep.schema.evidence import FLASH_ATTN
from attnsweep.schema.metrics import metric_title

_MOST_LINES = 48


def main_picture(analysis: Analysis) -> list[Block]:
    results, effects = analysis.results, analysis.effects
    if not effects.by_axis:
        return []
    first = effects.by_axis[0][0]
    of_backends = list(filter(is_of_the_backends, effects.every))
    shown = of_backends or [each for each in effects.every if each.is_like(first)]
    shown.sort(key=lambda each: (not is_under_fp8(each), len(each.unlike(first.context)), _width(each)))
    bases = [each.gains[0].base.cell for each in shown]
    is_mixed = bool(of_backends) and len({backend_name([cell], bases) for cell in bases}) > 1
    axes = [axis for axis in varied(results) if axis != first.axis or is_mixed]
    lines = [
        RatioLine(
            group=settings(cell, axes, bases),
            label=point_name(each.base),
            ratio=each.ratio,
            settings={axis: settings(cell, [axis], bases) for axis in axes},
            first_side=backend_name([cell], bases) if is_mixed else "",
        )
        for effect, cell in zip(shown, bases, strict=True)
        for each in effect.gains
    ]
    other, base = sides(first.gains[0])
    base = (flash_attention(bases, "or") or label_name("attention", FLASH_ATTN)) if is_mixed else base
    measures = dict.fromkeys(metric_title(each.metric) for effect in shown for each in effect.gains)
    left_out = f" Only the first {_MOST_LINES} of {len(lines)} ratios are shown." * (len(lines) > _MOST_LINES)
    chart = ratio_chart(
        "backends" if of_backends else "leads",
        f"Is {other} faster than {base}?",
        lines[:_MOST_LINES],
        sides=(base, other),
        measure=" or ".join(measures),
        said=provenance(results) + left_out,
    )
    return list(chart)


def _width(effect: Effect) -> float:
    return sum((each.ratio.high or math.inf) / each.ratio.value for each in effect.gains) / len(effect.gains)
