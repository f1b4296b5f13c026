"""A chart is true to its figures, and its caption is true of what it draws."""

import io
import math
import random
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from chosen import row, table
from frozen import RUNS
from PIL import Image, ImageColor
from simulated import results, traffic

from attnsweep.compare.contrasts import compare
from attnsweep.report.drawing.layout import drawn
from attnsweep.report.drawing.letters import text_width, wrapped
from attnsweep.report.drawing.scales import Axis, extent
from attnsweep.report.drawing.sheet import as_png, as_svg
from attnsweep.report.plots.bars import distribution_plots, metric_plots, resource_plots
from attnsweep.report.plots.curves import charts
from attnsweep.report.plots.palette import Palette, backend_colours
from attnsweep.report.plots.parts import log_scale
from attnsweep.report.plots.ratios import RatioLine, effects, ratio_chart
from attnsweep.results.sources import open_results
from attnsweep.results.table import Observation
from attnsweep.stats.intervals import Estimate

BACKENDS = ["flash_attn", "flashinfer", "triton"]
CUT = "runs off the scale"


@pytest.fixture(scope="module")
def moe():
    return open_results(RUNS / "moe")


def run_of(points, cells=2, workload="w"):
    run = results(random.Random(0), axes={"attention": BACKENDS[:cells]})
    rows = [
        replace(each, point=f"p{n}", workload=workload.format(n), settings=traffic(concurrency=n))
        for n in range(1, points + 1)
        for each in run.rows
    ]
    return replace(run, rows=rows)


def texts(plot):
    """Each with its element, in the order drawn."""
    root = ElementTree.fromstring(as_svg(drawn(plot)))
    return [(each.text, each) for each in root.iter("{http://www.w3.org/2000/svg}text")]


def words(plot):
    return " ".join(text for text, _ in texts(plot))


def first_panel(plot):
    return plot.strips[0].panels[0]


def backends(*ratios):
    lines = [RatioLine(group="", label=f"load {at}", ratio=each) for at, each in enumerate(ratios)]
    sides = ("FlashAttention 3", "FlashInfer")
    return ratio_chart("backends", "Which?", lines, sides=sides, measure="throughput", said="")[0]


@pytest.mark.parametrize(
    ("ratio", "backend", "label"),
    [
        (Estimate(1.25, 3, 1.2, 1.3), "flashinfer", "FlashInfer by 25% (20 to 30%)"),
        (Estimate(0.8, 3, 1 / 1.3, 1 / 1.2), "flash_attn3", "FlashAttention 3 by 25% (20 to 30%)"),
    ],
)
def test_a_lead_lies_on_its_winners_side_and_has_its_name_and_colour(ratio, backend, label):
    plot, colour = backends(ratio), backend_colours([backend])[backend]
    said = dict(texts(plot))
    assert label in said
    equal = float(said["equal"].get("x"))
    left, right = (said[each] for each in ("← FlashAttention 3 is faster", "FlashInfer is faster →"))
    assert float(left.get("x")) < equal < float(right.get("x"))

    figure = drawn(plot)
    picture = Image.open(io.BytesIO(as_png(figure))).convert("RGB")
    assert picture.getpixel((0, 0)) == (255, 255, 255)
    pixels, wanted = picture.load(), ImageColor.getrgb(colour)
    places = [(x, y) for x in range(picture.width) for y in range(0, picture.height, 2)]
    inked = [
        x / picture.width * figure.get_figwidth() * 72
        for x, y in places
        if math.dist(pixels[x, y], wanted) < 12
    ]
    assert {x > equal for x in inked} == {backend == "flashinfer"}


@pytest.mark.parametrize(
    ("ratio", "label"),
    [
        (Estimate(1.04, 3, 0.98, 1.1), "not significant"),
        (Estimate(1.002, 3, 0.997, 1.007), "equal within 1%"),
        (Estimate(1.04, 1), "FlashInfer by 4.0%, no interval"),
    ],
)
def test_a_lead_that_is_not_significant_is_hollow_and_says_so(ratio, label):
    (series,) = first_panel(backends(ratio)).series
    assert (series.look.hollow, series.marks[0].label) == (True, label)


def test_a_wide_interval_is_cut_off_and_leaves_the_scale_alone():
    narrow = [Estimate(1.02, 3, 1.01, 1.03), Estimate(0.99, 3, 0.98, 1.0)]
    calm, wild = backends(*narrow), backends(*narrow, Estimate(1.01, 2, 0.3, 3.4))
    before, after = (extent(panel, panel.x, "x") for panel in map(first_panel, (calm, wild)))
    assert before == after
    assert math.log(1.02) > (after[1] - after[0]) / 5
    assert (CUT in words(calm), CUT in words(wild)) == (False, True)


def test_a_lower_latency_is_a_lead_for_the_cell_that_has_it():
    paced = traffic(rate=2.0)
    rows = [
        row(
            name,
            figures=dict.fromkeys(("median_e2el_ms", "median_tpot_ms"), (ms, ms * 1.01, ms * 0.99)),
            times_ms=(1, 1, 1),
            settings=paced,
            point=at,
        )
        for at in "pq"
        for name, ms in (("a", 200), ("b", 100))
    ]
    run = table(*rows)
    assert "b by 2.00×" in words(*effects(run, compare(run)))


@pytest.mark.parametrize(("cells", "points", "shown"), [(2, 14, 14), (3, 7, 7), (3, 10, 9)])
def test_the_effects_have_each_load_that_there_is_room_for(cells, points, shown):
    run = run_of(points, cells)
    (plot,) = effects(run, compare(run))
    for strip in plot.strips:
        assert len(strip.panels) == 1
        assert [each.label for each in strip.rows] == [f"w, concurrency {n + 1}" for n in range(shown)]
    assert (f"{shown} of {points}" in plot.caption) == (shown < points)


def test_bars_and_curves_say_what_they_leave_out():
    assert "12 of 13" in metric_plots(run_of(13))[0].caption
    assert "6 of 7" in charts(run_of(7, workload="w{}"))[0].caption


def test_a_wide_interval_does_not_set_the_frontiers_scale():
    panel = first_panel(charts(table(row("a", (50, 200), figures={"median_tpot_ms": (5, 20)})))[0])
    assert extent(panel, panel.y, "y") == pytest.approx((0, 106))


def test_a_simulated_cell_is_hollow_and_never_on_the_frontier():
    slow = row("a", (10, 10), figures={"median_tpot_ms": (9, 9)})
    fast = row("b", (5, 5), figures={"median_tpot_ms": (4, 4)})
    fast = replace(fast, cell=replace(fast.cell, acceptance_length=2.0))
    named = [each for each in first_panel(charts(table(slow, fast))[0]).series if each.name]
    assert [(each.look.hollow, each.marks[0].on_frontier) for each in named] == [(False, True), (True, None)]


@pytest.mark.parametrize(
    ("tpot_ms", "throughput", "is_named"),
    [(12, 6650, True), (33, 6300, True), (12, 6300, False)],
    ids=["above the last", "beside the last", "on the last"],
)
def test_a_load_on_the_frontier_is_named_wherever_there_is_room(tpot_ms, throughput, is_named):
    run = results(random.Random(0), axes={"attention": ["flashinfer"]})
    rows = [
        replace(
            run.rows[0],
            point=f"c{streams}",
            settings=traffic(concurrency=streams),
            observations=[Observation(block=0, figures={"median_tpot_ms": pace, "output_throughput": total})],
        )
        for streams, pace, total in ((1, 5, 200), (128, 11, 6280), (256, tpot_ms, throughput))
    ]
    said = words(charts(replace(run, rows=rows))[0])
    assert re.findall(r"concurrency (\d+)", said) == ["1", "128", *["256"] * is_named]


@pytest.mark.parametrize("limits", [(57, 104), (51, 99), (2.1, 4.9), (2.01, 5.1), (1.9, 90), (3, 900)])
def test_a_logarithmic_axis_has_two_ticks_to_read_it_by(limits):
    axis = Axis(log_scale(""), tuple(map(math.log, limits)), 0, 200)
    ticks = axis.ticks(lambda text: text_width(text) + 16)
    assert len(ticks) >= 2
    assert all(at == pytest.approx(axis.unclipped(float(text))) for at, text in ticks)


@pytest.mark.parametrize("draw", [distribution_plots, resource_plots], ids=["percentiles", "cache size"])
def test_a_picture_with_no_intervals_claims_none(moe, draw):
    said = words(draw(moe)[0])
    assert "3 launches" in said
    assert "interval" not in said


def test_a_picture_names_the_gpu_the_model_and_the_engines_version(moe):
    said = words(charts(moe)[0])
    assert all(each in said for each in ("H100", "qwen3-30b-a3b", "vLLM 0.35.0", "FlashInfer, FP8 cache"))


def test_colours_go_to_an_axis_of_which_several_values_were_run():
    run = table(*(row({"attention": "flash_attn", "version": each}) for each in ("old", "new")))
    planned = replace(run, axes=run.axes | {"attention": ["flash_attn", "flashinfer"]})
    assert Palette(planned).axis == "version"


def test_long_remarks_beside_bars_leave_the_panels_their_width():
    def between_ticks(*flags):
        run = run_of(3)
        rows = [replace(r, observations=[replace(o, flags=flags) for o in r.observations]) for r in run.rows]
        said = texts(metric_plots(replace(run, rows=rows))[0])
        assert all(any(flag in text for text, _ in said) for flag in flags)
        first, second = [
            float(each.get("x"))
            for text, each in said
            if text.replace(",", "").isdigit() and "middle" in each.get("style")
        ][:2]
        return second - first

    assert between_ticks("client-bound", "unsteady", "off the expected hit rate") > 0.9 * between_ticks()


def test_wrapping_puts_no_space_inside_a_long_version():
    text = "vLLM 0.36.0 (FlashInfer 0.7.6.post1), SGLang 0.5.23."
    assert wrapped(text, 10_000) == [text]
