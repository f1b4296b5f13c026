"""The backends side by side, one plot for each metric."""

import io
import textwrap

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from attnsweep.analysis.intervals import geometric_mean
from attnsweep.analysis.metrics import HEADLINE, higher_is_better, metric_title, metric_unit
from attnsweep.analysis.results import Results, Row
from attnsweep.report.document import Plot
from attnsweep.report.wording import context, describe_point, figure

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")
_BACKENDS = {"flash_attn": 0, "flashinfer": 1, "triton": 2}
_MOST_BARS, _MOST_PANELS, _PANELS_ACROSS = 96, 12, 3
_QUESTIONS = {
    "output_throughput": "delivers the most output tokens a second",
    "median_ttft_ms": "gives the first token soonest",
    "median_tpot_ms": "takes the least time per output token",
    "median_itl_ms": "leaves the shortest gap between token events",
}


def metric_plots(results: Results, caption: str) -> list[Plot]:
    if len(results.cells) > _MOST_BARS:
        return []
    measured = [
        metric for metric in HEADLINE if any(row.ranked and row.by_block(metric) for row in results.rows)
    ]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 10}):
        return [_plot(results, metric, caption) for metric in measured]


def _plot(results: Results, metric: str, caption: str) -> Plot:
    axis = _coloured_axis(results)
    labels = [
        label
        for label in results.axes.get(axis, [""])
        if any(c.labels.get(axis, "") == label for c in results.cells)
    ]
    groups = list(dict.fromkeys(_group(results, row, axis) for row in results.rows))
    points = results.points[:_MOST_PANELS]
    across = min(len(points), _PANELS_ACROSS)
    down = -(-len(points) // across)
    width = max(7.5, 4.0 * across + 0.075 * max(map(len, groups)))
    canvas = Figure(
        (width, 1.3 + down * (1.0 + len(groups) * (0.24 * len(labels) + 0.14))), layout="constrained"
    )
    panels = canvas.subplots(down, across, sharey=True, squeeze=False).flatten()
    for panel, point in zip(panels, points, strict=False):
        for row in results.at(point):
            label = row.cell.labels.get(axis, "")
            offset = (labels.index(label) - (len(labels) - 1) / 2) * 0.8 / len(labels)
            _bar(
                panel,
                row,
                metric,
                groups.index(_group(results, row, axis)) + offset,
                0.72 / len(labels),
                _colour(labels, label),
            )
        _frame(panel, results.at(point)[0], metric, groups)
    for unused in panels[len(points) :]:
        unused.set_visible(False)
    subject = "backend" if axis == "attention" else f"{axis} setting" if axis else "cell"
    title = f"Which {subject} {_QUESTIONS[metric]}?"
    canvas.suptitle(title, fontsize=13, fontweight="bold")
    canvas.legend(
        handles=_legend(results, axis, labels),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        title=textwrap.fill(caption, int(width * 15)),
        title_fontsize=8,
    )
    png = io.BytesIO()
    canvas.savefig(png, format="png", dpi=110, metadata={"Software": None})
    return Plot(title, f"plots/{metric}.png", png.getvalue())


def _bar(panel: Axes, row: Row, metric: str, at: float, height: float, colour: str) -> None:
    estimate = geometric_mean(list(row.by_block(metric).values())) if row.ranked else None
    if estimate is None:
        text, end = "no samples" if row.ranked else str(row.status), 0.0
    else:
        panel.barh(
            at,
            estimate.value,
            height,
            color=colour,
            hatch="///" if row.status == "degraded" else None,
            edgecolor="white",
            linewidth=0,
        )
        end = min(
            estimate.high or estimate.value, 2 * estimate.value
        )  # a wider interval would flatten the bars
        if estimate.low is not None:
            panel.plot([estimate.low, end], [at, at], color="black", linewidth=1, marker="|", markersize=5)
        remarks = [*([f"{row.total('failed')} failed"] if row.total("failed") else []), *row.flags]
        remarks += [f"up to {figure(estimate.high)}"] if (estimate.high or 0) > end else []
        text = figure(estimate.value) + (f" ({', '.join(remarks)})" if remarks else "")
    panel.annotate(
        text,
        (end, at),
        (4, 0),
        textcoords="offset points",
        va="center",
        fontsize=8,
        color="black" if estimate else colour,
    )


def _frame(panel: Axes, row: Row, metric: str, groups: list[str]) -> None:
    panel.set_title(f"{row.point}\n{textwrap.fill(describe_point(row), 46)}", fontsize=9)
    better = "higher" if higher_is_better(metric) else "lower"
    panel.set_xlabel(f"{metric_title(metric)}, {metric_unit(metric)} ({better} is better)", fontsize=9)
    panel.set_yticks(range(len(groups)), groups, fontsize=9)
    panel.set_ylim(len(groups) - 0.5, -0.5)
    panel.set_xlim(0, panel.get_xlim()[1] * 1.14)
    panel.xaxis.set_major_locator(MaxNLocator(5))
    panel.tick_params(axis="y", length=0)
    panel.spines[["top", "right"]].set_visible(False)


def _legend(results: Results, axis: str, labels: list[str]) -> list[Patch]:
    handles = [
        Patch(color=_colour(labels, label), label=label if axis == "attention" else f"{axis}={label}")
        for label in labels
        if axis
    ]
    if any(row.status == "degraded" for row in results.rows):
        handles.append(Patch(facecolor="#777777", edgecolor="white", hatch="///", label="degraded"))
    return handles


def _coloured_axis(results: Results) -> str:
    fitting = [axis for axis, labels in results.axes.items() if 1 < len(labels) <= len(_COLOURS)]
    return "attention" if "attention" in fitting else next(iter(fitting), "")


def _group(results: Results, row: Row, axis: str) -> str:
    labels = {name: label for name, label in row.cell.labels.items() if name != axis}
    return textwrap.fill(context(labels), 48) if labels else ""


def _colour(labels: list[str], label: str) -> str:
    return _COLOURS[_BACKENDS[label] if set(labels) <= _BACKENDS.keys() else labels.index(label)]
