"""Which of two sides is ahead, and by how much, with an interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import Comparison, Comparisons
from attnsweep.compare.winners import deciding_metric
from attnsweep.report.chart import GREY, INK, Look, Mark, Panel, RowName, Rule, Scale, Series, Strip
from attnsweep.report.document import Plot
from attnsweep.report.plots.palette import side_colours
from attnsweep.report.plots.parts import ends, filters, first_few, provenance
from attnsweep.report.wording import axis_name, change, gain_interval, gain_size, plain, point_name, varied
from attnsweep.results.table import Results
from attnsweep.schema.metrics import CAPACITIES, higher_is_better, metric_title
from attnsweep.schema.suite import fixed_length
from attnsweep.stats.intervals import EQUAL_WITHIN, Estimate, inverse

_MOST_PANELS, _MOST_PAIRS = 9, 48
_THROUGHPUT = "output_throughput"
_ALWAYS_SHOWN = 1.03  # so that a difference too small to matter looks small
_LEADS = (
    *(2, 1.1, 1.05, 1.2, 1.5, 1.02, 5, 10, 3, 1.3, 1.01, 20, 100, 1.15),
    *(1.04, 1.03, 1.07, 1.06, 1.005, 1.002, 1.001),
)
_TICKS = (
    (1.0, "equal"),
    *(
        (at, f"{lead:g}×" if lead >= 2 else f"{(lead - 1) * 100:.3g}%")
        for lead in _LEADS
        for at in (lead, 1 / lead)
    ),
)
_FASTER_WITH = "Faster with {}"
_EQUAL = f"equal within {EQUAL_WITHIN:.0%}"
_KEY = "Each dot is a lead over the other side, and its line is the 95% confidence interval."
_NO_INTERVALS = "Each dot is a lead over the other side. There are no intervals, so none is significant."


@dataclass(frozen=True, kw_only=True)
class RatioLine:
    group: str  # the heading that it stands under, such as the settings held fixed
    label: str  # such as the load
    ratio: Estimate  # above 1 favours the second of `sides`
    settings: Mapping[str, str] = field(default_factory=dict)  # by which a reader may filter
    first_side: str = ""  # its name on this line, if that is more exact


def ratio_chart(
    name: str, title: str, lines: Sequence[RatioLine], *, sides: tuple[str, str], measure: str, said: str
) -> list[Plot]:
    """Who is ahead of two, and by how much. `measure` names what is compared, and `said` is the caption."""
    if not lines:
        return []
    strips = [_one_panel(lines, sides, measure)]
    return [Plot(title, name, strips, _key(strips), said)]


def _one_panel(
    lines: Sequence[RatioLine], sides: tuple[str, str], measure: str, verb: str = "{} is faster"
) -> Strip:
    ordered = [line for alike in grouped((line.group, line) for line in lines).values() for line in alike]
    series = [_series(line, at, sides, verb, in_full=True) for at, line in enumerate(ordered)]
    return Strip([_panel("", series, sides, measure, verb)], [RowName(e.group, e.label) for e in ordered])


def _panel(title: str, series: list[Series], sides: tuple[str, str], measure: str, verb: str) -> Panel:
    less, more = (
        Look(colour, name=verb.format(side)) for side, colour in zip(sides, side_colours(sides), strict=True)
    )
    include = (1 / _ALWAYS_SHOWN, _ALWAYS_SHOWN)
    scale = Scale(f"lead in {measure}", log=True, include=include, ticks=_TICKS, sides=(less, more))
    return Panel(title, scale, None, series, [Rule("x", 1, Look(INK, "line"))])


def _series(line: RatioLine, at: int, sides: tuple[str, str], verb: str, *, in_full: bool) -> Series:
    """A lead is always that of the side ahead, so no figure has to be turned over by its reader."""
    ratio, ahead = line.ratio, line.ratio.value >= 1
    lead = ratio if ahead else inverse(ratio)
    size, interval = gain_size(lead.value), gain_interval(lead)
    leader = sides[1] if ahead else line.first_side or sides[0]
    if ratio.finding == "significant":
        look = Look(side_colours(sides)[ahead], name=verb.format(sides[ahead]))
        text = f"{verb.format(leader)}, by {size} ({interval})."
        label = f"{leader} by {size} ({interval.removeprefix('95% CI ')})"
        key = Look(INK, name="significant, in the colour of the side ahead")
    else:
        label = _EQUAL if ratio.finding == "equal" else "not significant" if ends(ratio) else "no interval"
        look = Look(GREY, "square" if ratio.finding == "equal" else "circle", label, hollow=True)
        text, key = f"{label.capitalize()}. {leader} measured {size} ahead ({interval}).", look
    short = f"{size} →" if ahead else f"← {size}"
    label = (label if ends(ratio) else f"{leader} by {size}, {label}") if in_full else short
    mark = Mark(ratio.value, at, x_ends=ends(ratio), text=text, label=label)
    name = ": ".join(filter(None, [line.group, line.label]))
    settings = {axis_name(axis): value for axis, value in line.settings.items()}
    return Series(look, [mark], name or " and ".join(sides), settings=settings, keys=[key])


def _key(strips: Sequence[Strip]) -> str:
    every = (series for strip in strips for panel in strip.panels for series in panel.series)
    return _KEY if any(series.marks[0].x_ends for series in every) else _NO_INTERVALS


def effects(results: Results, compared: Comparisons) -> list[Plot]:
    """Every pair on its own row, since an average would hide axes that interact."""
    cells = {tuple(row.cell.name for row in pair.rows[0]) for pair in compared.pairs}
    if len(compared.pairs) < 2 or len(cells) > _MOST_PAIRS:  # the findings give a single pair
        return []
    most = _MOST_PAIRS if len(cells) == 1 else _MOST_PANELS
    points, left_out = first_few(dict.fromkeys(e.contrast.point for e in compared.pairs), most, "points")
    pairs = [pair for pair in compared.pairs if pair.contrast.point in points]
    strips = list(_strips(results, pairs))
    title = "What does changing one setting do?"
    return [Plot(title, "effects", strips, _key(strips), provenance(results) + left_out)]


def _strips(results: Results, every: Sequence[Comparison]) -> Iterator[Strip]:
    """One for each change, with its own scales, since a change worth 2× would hide one worth 2%."""
    for (sides, metric), pairs in grouped(((_sides(each), _metric(each)), each) for each in every).items():
        verb = "More load with {}" if metric in CAPACITIES else _FASTER_WITH
        by_point = grouped((pair.contrast.point, _line(results, pair, metric)) for pair in pairs)
        lines = [line for own in by_point.values() for line in own]
        held = list(dict.fromkeys(line.group for line in lines))
        title = " against ".join(sides)
        if len(held) == 1 or len(by_point) == 1:
            if len(held) > 1:
                title += f", on {lines[0].label}"
                lines = [replace(line, group="", label=line.group) for line in lines]
            yield replace(_one_panel(lines, sides, metric_title(metric), verb), title=title)
            continue
        panels = []
        for own in by_point.values():
            series = [_series(line, held.index(line.group), sides, verb, in_full=False) for line in own]
            panels.append(_panel(own[0].label, series, sides, metric_title(metric), verb))
        yield Strip(panels, [RowName("", each) for each in held], title)


def _sides(pair: Comparison) -> tuple[str, str]:
    base, other = (row.cell for row in pair.rows[0])
    return plain(base, unlike=other), plain(other, unlike=base)


def _line(results: Results, pair: Comparison, metric: str) -> RatioLine:
    ratio, row = pair.ratios[metric], pair.rows[0][0]
    return RatioLine(
        group=change(pair, varied(results))[1],
        label=point_name(row),
        ratio=ratio if higher_is_better(metric) else inverse(ratio),
        settings=filters(row.cell, results, but=[pair.contrast.axis]) | {"load": point_name(row)},
    )


def _metric(pair: Comparison) -> str:
    wanted = deciding_metric(pair.rows[0][0]), "median_tpot_ms", *pair.ratios
    return next(each for each in wanted if each in pair.ratios)


def fp8_gain(results: Results, compared: Comparisons) -> list[Plot]:
    pairs = [
        pair
        for pair in compared.pairs
        if pair.contrast.axis == "kv_cache"
        and sorted(name[:3] for name in (pair.contrast.base, pair.contrast.value)) == ["bf1", "fp8"]
        and _THROUGHPUT in pair.ratios
        and _place(pair)[0]
    ]
    if len({_place(pair)[0] for pair in pairs}) < 2:
        return []
    pairs, left_out = first_few(sorted(pairs, key=_place), _MOST_PAIRS, "ratios")
    strips = []
    for sides, own in grouped((_sides(pair), pair) for pair in pairs).items():
        lines = [_line(results, pair, _THROUGHPUT) for pair in own]
        lines = [
            replace(line, label=f"{_place(pair)[0]:,} tokens in ({line.label})")
            for line, pair in zip(lines, own, strict=True)
        ]
        strips.append(_one_panel(lines, sides, metric_title(_THROUGHPUT), _FASTER_WITH))
    title = "What does an FP8 cache gain as the context grows?"
    return [Plot(title, "fp8_gain", strips, _key(strips), provenance(results) + left_out)]


def _place(pair: Comparison) -> tuple[int, int, str]:
    settings = pair.rows[0][0].settings
    return fixed_length(settings.workload.input_len) or 0, settings.load.concurrency or 0, pair.contrast.point
