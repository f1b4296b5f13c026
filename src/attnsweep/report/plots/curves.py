"""How each cell fares as the load or the context grows."""

from collections.abc import Mapping
from dataclasses import replace

from attnsweep.base.groups import grouped
from attnsweep.compare.frontier import Curves, curves
from attnsweep.report.chart import GREY, GRID, Look, Mark, Panel, Rule, Scale, Series, Strip
from attnsweep.report.document import Block, Plot
from attnsweep.report.plots.palette import COLOURS, Palette
from attnsweep.report.plots.parts import (
    ends,
    filters,
    first_few,
    fitting_scale,
    named_scale,
    provenance,
    spelled,
)
from attnsweep.report.wording import (
    TAILS,
    figure,
    heading,
    load_name,
    plain,
    point_name,
    requests_per_launch,
)
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import CAPACITIES, HEADLINE, metric_title
from attnsweep.stats.intervals import Estimate

_PER_USER = "tokens/s per user (1000 / median TPOT)"
_MOST_WORKLOADS, _MOST_CELLS, _MOST_POINTS = 6, 96, 8
_METRICS = (*TAILS, *HEADLINE, "median_e2el_ms", "request_goodput", *CAPACITIES)
_FEW_FOR_A_TAIL = 100
_NO_RIVAL = Look(GREY, name="hollow: can't be named best", hollow=True)


def blank_series(results: Results) -> dict[str, Series]:
    """By cell: its look, name and settings, for a chart of points to give marks to."""
    palette, found = Palette(results), {}
    for cell in results.cells:
        look, keys = palette.marker(cell)
        name = plain(cell, among=results.cells)
        found[cell.name] = Series(look, [], name, settings=filters(cell, results), keys=keys)
    return found


def charts(results: Results) -> list[Block]:
    if not (every := curves(results)) or len(results.cells) > _MOST_CELLS:
        return []
    every, left_out = first_few(every, _MOST_WORKLOADS, "workloads")
    blanks, said = blank_series(results), provenance(results) + left_out
    plots = []
    if panels := [_frontier(each, blanks) for each in every if each.places]:
        key = "Up and to the right is better. No filled point beats a ringed one on both axes."
        plots.append(
            Plot("What does more throughput cost each user?", "trade_off", [Strip(panels)], key, said)
        )
    if panels := [panel for metric in _METRICS for each in every for panel in _by_load(each, metric, blanks)]:
        few = any((row.mean("completed") or 0) < _FEW_FOR_A_TAIL for each in every for row in each.rows)
        key = f"With under {_FEW_FOR_A_TAIL} requests a launch, a p99 is close to the slowest request." * few
        title, start = "How does each configuration fare as the load grows?", panels[0].settings["metric"]
        plots.append(Plot(title, "tail_latency", [Strip(panels)], key, said, {"metric": start}))
    # Of one load, the bars say as much.
    return [replace(plot, filed=any(each.points[1:] for each in every)) for plot in plots]


def _text(row: Row, *figures: str) -> str:
    remarks = ", ".join([f"{requests_per_launch(row)} requests a launch", *row.remarks])
    return "\n".join([point_name(row), *figures, remarks])


def _frontier(found: Curves, blanks: Mapping[str, Series]) -> Panel:
    per_gpu = f"output tokens/s per {'GPU' if found.counts_gpus else 'server'}"
    best = {id(each.row) for each in found.frontier}
    marks = grouped(
        (
            each.row.cell.name,
            Mark(
                each.per_user.value,
                each.per_gpu.value,
                ends(each.per_gpu),
                ends(each.per_user),
                _text(each.row, spelled("tokens/s per user", each.per_user), spelled(per_gpu, each.per_gpu)),
                load_name(each.row),
                id(each.row) in best if each.row.contends else None,
            ),
        )
        for each in found.places
    )
    series = []
    for name, own in marks.items():
        whole = replace(blanks[name], marks=own, joined=found.joined)
        if others := [mark for mark in own if mark.on_frontier is None]:
            path = replace(
                whole, look=Look(whole.look.colour, "line"), name="", marks=[Mark(m.x, m.y) for m in own]
            )
            hollow = replace(whole.look, hollow=True)
            series += [
                path,
                replace(whole, look=hollow, marks=others, joined=False, keys=[*whole.keys, _NO_RIVAL]),
            ]
            whole = replace(whole, marks=[mark for mark in own if mark not in others], joined=False)
        series += [whole] if whole.marks else []
    x, y = Scale(_PER_USER, include=(0,), room=0.15), Scale(per_gpu, include=(0,))
    return Panel(found.workload, x, y, series, settings={"workload": found.workload})


def _by_load(found: Curves, metric: str, blanks: Mapping[str, Series]) -> list[Panel]:
    estimated = [(row, each) for row in found.rows if (each := _estimate(row, metric)) and each.value > 0]
    by_cell, points, series = (
        grouped((row.cell.name, (row, each)) for row, each in estimated),
        found.points,
        [],
    )
    for at, (name, own) in enumerate(by_cell.items()):
        shift = (at - (len(by_cell) - 1) / 2) * (0.2 if found.joined else 0.7) / len(by_cell)
        marks = [
            Mark(
                points.index(row.point) + shift,
                y.value,
                ends(y),
                text=_text(row, spelled(heading(metric), y)),
            )
            for row, y in own
        ]
        series.append(replace(blanks[name], marks=marks, joined=found.joined))
    limits = found.limits_ms(metric)
    rules = [Rule("y", limit, Look(COLOURS[5], "dashes"), f"SLO {limit:g} ms") for limit in limits]
    rules += [Rule("x", at + 0.5, Look(GRID, "line")) for at in range(len(points) - 1) if not found.joined]
    y = fitting_scale(heading(metric), [*(each.value for _, each in estimated), *limits], 8)
    settings = {"metric": metric_title(metric), "workload": found.workload}
    return [Panel(found.workload, _loads(found), y, series, rules, settings)] if series else []


def _loads(found: Curves) -> Scale:
    """Where all are concurrencies, the title says so once."""
    names, kind = list({row.point: load_name(row) for row in found.rows}.values()), "concurrency"
    bare = [name.removeprefix(f"{kind} ") for name in names]
    return named_scale(kind, bare) if all(map(str.isdigit, bare)) else named_scale("load", names)


def _estimate(row: Row, metric: str) -> Estimate | None:
    """A capacity only in its own unit."""
    return None if metric in CAPACITIES and metric != row.settings.capacity_metric else row.estimate(metric)


def ttft_by_context(results: Results) -> list[Plot]:
    """A line for each launch, so that their spread shows."""
    rows = [row for row in results.rows if row.ranked and any(o.ttft_by_context for o in row.observations)]
    if not rows:
        return []
    points, left_out = first_few(grouped((row.point, row) for row in rows).values(), _MOST_POINTS, "points")
    blanks, panels = blank_series(results), []
    for own in points:
        series = [
            replace(
                blanks[row.cell.name],
                marks=[_turn(each.context_tokens, each.median_ttft_ms) for each in observed.ttft_by_context],
                joined=True,
            )
            for row in own
            for observed in row.observations
            if observed.ttft_by_context
        ]
        waits_ms = [mark.y for each in series for mark in each.marks]
        y = fitting_scale("median TTFT of later turns, ms", waits_ms, 10)  # as where one cell evicts
        name = point_name(own[0])
        panels.append(Panel(name, Scale("context, tokens"), y, series, settings={"load": name}))
    title, said = "How does a turn's wait grow with its context?", provenance(results, intervals=False)
    return [Plot(title, "ttft_by_context", [Strip(panels)], "Each line is one launch.", said + left_out)]


def _turn(tokens: float, ttft_ms: float) -> Mark:
    return Mark(tokens, ttft_ms, text=f"context: {tokens:,.0f} tokens\nmedian TTFT: {figure(ttft_ms)} ms")
