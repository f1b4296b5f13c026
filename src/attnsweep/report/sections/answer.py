"""The first screen: what to use, by how much, how sure, and the limits of that."""

from attnsweep.analysis.answers import Answer, deciding_metric
from attnsweep.analysis.compare import Comparison, Comparisons
from attnsweep.analysis.intervals import USEFUL_LAUNCHES
from attnsweep.analysis.metrics import metric_title, metric_unit
from attnsweep.analysis.results import FEW_DRAFTS, Results, Row
from attnsweep.report.document import Block, Bullets, Section
from attnsweep.report.wording import caption, context, counted, describe_point, figure, times

_MOST_NAMED = 3


def opening(results: Results, found: list[Answer], compared: Comparisons) -> list[Section]:
    blocks: list[Block] = [*filter(None, [results.description]), caption(results)]
    parts = {
        "Which to use": [_sentence(answer) for answer in found],
        "The backends under FP8": _backends_under_fp8(compared),
        "Limits": _limits(results),
    }
    return [
        Section(results.name, blocks, level=1),
        *(Section(title, [Bullets(items)], level=3) for title, items in parts.items() if items),
    ]


def _sentence(answer: Answer) -> str:
    leader, rivals = answer.leader, answer.rivals
    start = f"{leader.point} ({describe_point(leader)}):"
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
    if other := answer.unassuming:
        plain = f"{other.cell.name} measured best, with {_figure(other, answer.metric)}"
        text += f" Its acceptance length was set, not earned. Without speculation, {plain}."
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
                title, named = "" if metric == named else f"{metric_title(metric)} ", metric
                unclear = ", no clear difference" if pair.verdict(metric) == "no clear difference" else ""
                parts.append(f"{title}{times(pair.ratios[metric])} at {pair.contrast.point}{unclear}")
        degraded = {row.cell.name for pair in pairs for row in pair.rows[0] if row.status == "degraded"}
        remark = f" {' and '.join(sorted(degraded))} ran degraded." if degraded else ""
        if parts:
            sentences.append(f"With {setting}, {value} over {base}: {'; '.join(parts)}.{remark}")
    return sentences


def _limits(results: Results) -> list[str]:
    limits = []
    if any(cell.dummy_weights for cell in results.cells):
        limits.append(
            "Dummy weights have the model's shape but not its values: output is not checked, and speed may "
            "differ from a trained model's."
        )
    if short := dict.fromkeys(row.cell.name for row in results.rows if FEW_DRAFTS in row.flags):
        limits.append(
            f"Speculation did not draft as asked in {', '.join(short)}, so those figures don't show its gain."
        )
    if any(row.cell.acceptance_length and FEW_DRAFTS not in row.flags for row in results.rows):
        limits.append("Speculation's gain follows from the set acceptance length. Measure your own first.")
    if results.engine == "llamacpp":
        limits.append(
            "These figures are llama.cpp's. They say nothing about FlashAttention against FlashInfer on a "
            "GPU."
        )
    software = {
        f"{name} {version}"
        for cell in results.cells
        for name, version in cell.versions.items()
        if name in ("vllm", "flashinfer-python")
    }
    if software:
        limits.append(
            f"Measured with {' and '.join(sorted(software, reverse=True))}. Other versions may differ."
        )
    if any(len(row.observations) == 1 for row in results.rows if row.ranked):
        limits.append(
            "One launch gives no interval, so no difference is established. That needs 2 launches, and "
            f"{USEFUL_LAUNCHES} for a useful interval."
        )
    if unranked := {row.cell.name: row.status for row in results.rows if not row.ranked}:
        limits.append(
            f"Not ranked: {counted(len(unranked), 'cell')} ({', '.join(sorted(set(unranked.values())))})."
        )
    return limits + results.notes
