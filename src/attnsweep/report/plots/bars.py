"""The backends side by side: a row for each cell, and a panel for each point."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from attnsweep.base.groups import grouped
from attnsweep.report.chart import GREY, Look, Mark, Panel, RowName, Scale, Series, Strip
from attnsweep.report.document import Plot
from attnsweep.report.plots.palette import Palette
from attnsweep.report.plots.parts import ends, filters, first_few, log_scale, provenance, spelled
from attnsweep.report.wording import axis_name, describe_point, figure, heading, plain, point_name
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import CAPACITIES, CAPACITY, HEADLINE, LIVE_CAPACITY, higher_is_better
from attnsweep.stats.intervals import Estimate

_MOST_CELLS, _MOST_PANELS = 96, 12
_QUESTIONS = {
    "output_throughput": "has the highest output throughput",
    "median_ttft_ms": "gives the first token soonest",
    "median_tpot_ms": "takes the least time per output token",
    "median_itl_ms": "has the lowest inter-token latency",
    CAPACITY: "holds the most load within the SLOs",
    LIVE_CAPACITY: "holds the most live conversations within the SLOs",
    "kv_capacity": "fits the most tokens in its KV cache",
    "energy": "spends the least energy on a token",
}
_SPREADS = {"ttft": "the time to the first token", "itl": "the inter-token latency"}
_DEGRADED = Look(GREY, "box", "thin: degraded", thin=True)
_Draw = Callable[[Row, int, Series], Iterator[Series]]  # given a row's number, and its series with no marks


def metric_plots(results: Results) -> list[Plot]:
    return [plot for metric in (*HEADLINE, *CAPACITIES) for plot in _metric_plot(results, metric)]


def _metric_plot(results: Results, metric: str) -> list[Plot]:
    points = _points(results, lambda row: metric in row.comparable([metric]) and bool(row.by_block(metric)))
    key = f"{'Higher' if higher_is_better(metric) else 'Lower'} is better."
    return _bars(results, points, metric, heading(metric), key, lambda row: row.estimate(metric))


def resource_plots(results: Results) -> list[Plot]:
    def thousands(row: Row) -> Estimate | None:
        tokens = row.cell.effective.get("kv_capacity_tokens")
        return Estimate(int(tokens) / 1e3, 1) if tokens else None

    energy = "joules_per_output_token"
    # llama.cpp's cache has the size that it was told to have.
    sized = _points(results, lambda row: results.engine != "llamacpp" and thousands(row) is not None)[:1]
    metered = _points(results, lambda row: bool(row.by_block(energy)))
    label = "GPU joules per output token"
    return [
        *_bars(results, sized, "kv_capacity", "thousands of tokens", "", thousands, timed=False),
        *_bars(results, metered, "energy", label, "Lower is better.", lambda row: row.estimate(energy)),
    ]


def distribution_plots(results: Results) -> list[Plot]:
    return [plot for latency in _SPREADS for plot in _distribution(results, latency)]


def _distribution(results: Results, latency: str) -> list[Plot]:
    def draw(row: Row, at: int, own: Series) -> Iterator[Series]:
        samples = [each.samples_ms[latency] for each in row.observations if latency in each.samples_ms]
        if samples and row.ranked:
            marks_ms = np.percentile(np.concatenate(samples), list(ranks))
            text = "\n".join(f"p{rank}: {figure(ms)} ms" for rank, ms in zip(ranks, marks_ms, strict=True))
            # Two events in one read have no gap, which a logarithmic axis can't show.
            p1, p25, p50, p75, p99 = map(float, np.maximum(marks_ms, 0.01))
            whisker = [Mark(p1, at), Mark(p99, at)]
            yield replace(own, look=Look(own.look.colour, "line"), marks=whisker, name="", joined=True)
            yield replace(own, marks=[Mark(p50, at, x_ends=(p25, p75), text=text)])
            yield replace(own, look=Look(size=5), marks=[Mark(p50, at)], name="")

    ranks = (1, 25, 50, 75, 99)
    points = _points(results, lambda row: any(latency in each.samples_ms for each in row.observations))
    if not points:
        return []
    points, left_out = first_few(points, _MOST_PANELS, "points")
    strip = _strip(results, points, log_scale(f"{latency.upper()}, ms"), draw, titled=True)
    key = "Lines run from p1 to p99, boxes from p25 to p75, and the dot is the median, over all launches."
    title, said = f"How widely does {_SPREADS[latency]} vary?", provenance(results, intervals=False)
    return [Plot(title, f"{latency}_distribution", [strip], key, said + left_out)]


def _points(results: Results, has_data: Callable[[Row], bool]) -> list[str]:
    if len(results.cells) > _MOST_CELLS:
        return []
    return list(dict.fromkeys(row.point for row in results.rows if row.ranked and has_data(row)))


def _bars(
    results: Results,
    points: list[str],
    name: str,
    label: str,
    key: str,
    value: Callable[[Row], Estimate | None],
    timed: bool = True,
) -> list[Plot]:
    """A figure that is not `timed` belongs to the cell, and has neither a point nor an interval."""

    def draw(row: Row, at: int, own: Series) -> Iterator[Series]:
        if not (row.ranked and (found := value(row))):
            why = "no samples" if row.ranked else str(row.status)
            yield replace(own, look=Look(GREY, "line", hollow=True), marks=[Mark(0, at, text=why, label=why)])
            return
        remarks = ", ".join([*[f"{row.total('failed')} failed"] * bool(row.total("failed")), *row.flags])
        beside = figure(found.value) + f" ({remarks})" * bool(remarks)
        text = "\n".join(filter(None, [spelled(label, found), ", ".join(row.remarks)]))
        if row.status == "degraded":
            own = replace(own, look=replace(own.look, thin=True), keys=[_DEGRADED])
        yield replace(own, marks=[Mark(found.value, at, x_ends=(0, found.value), text=text, label=beside)])
        yield Series(Look(shape="line"), [Mark(found.value, at, x_ends=ends(found))], settings=own.settings)

    if not points:
        return []
    points, left_out = first_few(points, _MOST_PANELS, "points")
    strip = _strip(results, points, Scale(label, include=(0,)), draw, timed)
    axis = Palette(results).axis
    subject = "backend" if axis == "attention" else f"{axis_name(axis)} setting" if axis else "configuration"
    said = provenance(results, intervals=timed) + left_out
    return [Plot(f"Which {subject} {_QUESTIONS[name]}?", name, [strip], key, said)]


def _strip(results: Results, points: list[str], scale: Scale, draw: _Draw, titled: bool) -> Strip:
    """Each row is named, so the colours need no legend."""
    palette = Palette(results)
    by_group = grouped((palette.group(cell), cell) for cell in results.cells)
    cells = [cell for alike in by_group.values() for cell in alike]
    names, blanks = [], {}
    for at, cell in enumerate(cells):
        swatch, group = palette.swatch(cell), palette.group(cell)
        whole = plain(cell, among=results.cells)
        names.append(RowName(group, swatch.name) if palette.axis else RowName("", whole))
        blanks[cell.name] = at, Series(swatch, [], whole, settings=filters(cell, results))
    panels = []
    for rows in map(results.at, points):
        series = [each for row in rows for each in draw(row, *blanks[row.cell.name])]
        title = f"{rows[0].workload}: {describe_point(rows[0])}" * titled
        panels.append(Panel(title, scale, None, series, settings={"load": point_name(rows[0])}))
    return Strip(panels, names)
