"""The first screen: what to use, by how much, and how sure."""

from attnsweep.analysis.answers import Answer, deciding_metric
from attnsweep.analysis.compare import Comparison, Comparisons
from attnsweep.analysis.metrics import metric_title, metric_unit
from attnsweep.analysis.results import CellResult, Results, Row
from attnsweep.engines.verify import title
from attnsweep.report.document import Block, Bullets, Section
from attnsweep.report.sections.limits import limits
from attnsweep.report.wording import caption, context, describe_point, figure, times

_MOST_NAMED = 3


def opening(results: Results, found: list[Answer], compared: Comparisons) -> list[Section]:
    blocks: list[Block] = [*filter(None, [results.description]), caption(results)]
    parts = {
        "Which to use": [item for answer in found for item in _advice(answer)],
        "The backends under FP8": _backends_under_fp8(compared),
        "Limits": limits(results),
    }
    return [
        Section(results.name, blocks, level=1),
        *(Section(name, [Bullets(items)], level=3) for name, items in parts.items() if items),
    ]


def _advice(answer: Answer) -> list[str]:
    point = answer.leader.point
    advice = _sentence(f"{point} ({describe_point(answer.leader)}):", answer)
    if not answer.unassuming:
        return [advice]
    return [
        f"{advice} Its acceptance length was set, not earned.",
        _sentence(f"{point} without that speculation:", answer.unassuming),
    ]


def _sentence(start: str, answer: Answer) -> str:
    leader, rivals = answer.leader, answer.rivals
    best = f"{leader.cell.name}, with {_figure(leader, answer.metric)}"
    tied = [rival.row.cell.name for rival in rivals if not rival.beaten]
    if not rivals:
        text = f"{start} {best}. There is nothing to compare it with."
    elif any(rival.ratio.low is None for rival in rivals):
        text = f"{start} {best}, measured best, but one launch can't show that the lead is real."
    elif tied:
        named = tied[:_MOST_NAMED] + ([f"{len(tied) - _MOST_NAMED} more"] if tied[_MOST_NAMED:] else [])
        text = f"{start} {best}, measured best, with no clear difference from {' or '.join(named)}."
    else:
        text = f"{start} use {best}."
    if nearest := next((rival for rival in rivals if rival.beaten), None):
        text += f" Over {nearest.row.cell.name}, the nearest that it clearly beats: {times(nearest.ratio)}."
    if remarks := [*(["degraded"] if leader.status == "degraded" else []), *leader.flags]:
        text += f" It is {' and '.join(remarks)}: see the notes."
    if failed := leader.total("failed"):
        text += f" {failed} of its requests failed."
    return text


def _figure(row: Row, metric: str) -> str:
    estimate = row.estimate(metric)
    return f"{metric_title(metric)} {figure(estimate.value if estimate else None)} {metric_unit(metric)}"


def _backends_under_fp8(compared: Comparisons) -> list[str]:
    by_context: dict[tuple[str, str, str], list[Comparison]] = {}
    for pair in compared.pairs:
        others = pair.context or {}
        if pair.contrast.axis == "attention" and others.get("kv_cache", "").startswith("fp8"):
            by_context.setdefault((pair.contrast.value, pair.contrast.base, context(others)), []).append(pair)
    sentences = []
    for (value, base, setting), pairs in by_context.items():
        parts, named = [], None
        for pair in pairs:
            metric = deciding_metric(pair.rows[0][0])
            metric = metric if metric in pair.ratios else "median_tpot_ms"
            if metric in pair.ratios:
                label = "" if metric == named else f"{metric_title(metric)} "
                named = metric
                unclear = ", no clear difference" if pair.verdict(metric) == "no clear difference" else ""
                parts.append(f"{label}{times(pair.ratios[metric])} at {pair.contrast.point}{unclear}")
        degraded = [row.cell for pair in pairs for row in pair.rows[0] if row.status == "degraded"]
        remark = "".join(dict.fromkeys(map(_degraded, degraded)))
        if parts:
            sentences.append(f"With {setting}, {value} over {base}: {'; '.join(parts)}.{remark}")
    return sentences


def _degraded(cell: CellResult) -> str:
    fell_short = [
        f"{title(setting)} {cell.effective[setting]}, not {asked}"
        for setting, asked in cell.asked.items()
        if cell.effective.get(setting, asked) != asked
    ]
    return f" {cell.name} ran degraded: {'; '.join(fell_short) or 'see the notes'}."
