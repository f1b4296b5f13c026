"""The version of FlashAttention that ran is in every name that a reader sees, and in no key."""

import json
import re
from dataclasses import replace

import pytest
from chosen import TTFT, row, table, times

from attnsweep.compare.contrasts import compare
from attnsweep.gate.judge import gate
from attnsweep.report.analysis import analyse
from attnsweep.report.csvfiles import comparison_records, summary_records
from attnsweep.report.document import to_markdown
from attnsweep.report.findings.opening import findings_on
from attnsweep.report.findings.picture import main_picture
from attnsweep.report.pages.brief import brief
from attnsweep.report.pages.gate import to_json, verdict_sections
from attnsweep.report.pages.opening import first_screen
from attnsweep.report.pages.run import write_report
from attnsweep.report.plots.palette import Palette
from attnsweep.report.wording import caption, change, plain
from attnsweep.results.titles import title
from attnsweep.schema.notes import sentence
from attnsweep.schema.suite import GateRules


def ran(labels, version=None, speed=1.0, **effective):
    pinned = labels.get("attention", "")[-1:].isdigit()
    effective = {"attention": "flash_attn" if version else "flashinfer"} | effective
    effective |= {"flash_attn_version": version} if version else {}
    asked = labels | (
        {"attention": "flash_attn", "flash_attn_version": labels["attention"][-1]} if pinned else {}
    )
    return row(labels, times(1 / speed), cell={"effective": effective, "asked": asked})


def sweep(*backends):
    chosen = {"flash_attn": {"bf16": "3", "fp8": "4"}, "flashinfer": {}}
    return table(
        *(
            ran(
                {"attention": name, "kv_cache": cache},
                chosen[name].get(cache) if name in chosen else name[-1],
                speed,
            )
            for name in backends
            for cache, speed in (("bf16", 1), ("fp8", 1.5 - len(name) / 100))
        )
    )


def codes(results):
    return [each.code for each in analyse(results).caveats]


@pytest.mark.parametrize(
    ("labels", "version", "in_full", "in_words"),
    [
        ({"attention": "flash_attn"}, "4", "flash_attn (FlashAttention 4)", "FlashAttention 4"),
        ({"attention": "flash_attn"}, "3+4", "flash_attn (FlashAttention 3 and 4)", "FlashAttention 3 and 4"),
        ({"attention": "flash_attn4"}, "4", "flash_attn4", "FlashAttention 4"),
        (
            {"attention": "flash_attn3"},
            "4",
            "flash_attn3 (FlashAttention 4)",
            "FlashAttention 3 (ran FlashAttention 4)",
        ),
        ({"attention": "auto"}, "4", "auto (FlashAttention 4)", "auto attention (ran FlashAttention 4)"),
        ({"attention": "auto"}, None, "auto", "auto attention (ran flashinfer)"),
        ({"kv_cache": "fp8"}, "4", "fp8 (FlashAttention 4)", "FP8 cache (FlashAttention 4)"),
    ],
)
def test_a_cell_is_named_for_the_version_that_ran(labels, version, in_full, in_words):
    cell = ran(labels, version).cell
    assert (title(cell), plain(cell)) == (in_full, in_words)


def test_a_draft_models_version_is_not_the_cells():
    cell = ran({"attention": "flashinfer"}, "3", attention="flashinfer").cell
    assert (title(cell), plain(cell)) == ("flashinfer", "FlashInfer")


def test_two_versions_under_one_value_are_compared_and_said_to_differ():
    analysis = analyse(sweep("flash_attn", "flashinfer"))
    own, other = (each for each in analysis.comparisons.pairs if each.contrast.axis == "kv_cache")
    assert own.ratios[TTFT].value == pytest.approx(1 / 1.4)
    assert ([each.code for each in own.footnotes], other.footnotes) == (["also_differs"], [])
    (said,) = (each for each in analysis.caveats if each.code == "flash_attn_versions")
    assert sentence(said) in first_screen(analysis).blocks
    assert sentence(said) in " ".join(to_markdown([brief(analysis)]).split())
    assert "FlashAttention 3" in plain(own.rows[0][0].cell, unlike=own.rows[0][1].cell)
    assert "flash_attn_versions" not in codes(sweep("flash_attn3", "flash_attn4"))


@pytest.mark.parametrize("backends", [("flash_attn", "flashinfer"), ("flash_attn",)])
def test_no_page_or_plot_names_flash_attention_without_its_version(backends, tmp_path):
    terminal = to_markdown(write_report(sweep(*backends), tmp_path))
    drawn = [path.read_text() for path in tmp_path.glob("plots/*.svg")]
    drawn = " ".join(" ".join(re.findall(r"<text[^>]*>([^<]*)", "".join(drawn))).split())
    assert "FlashAttention 4" in drawn
    for text in (terminal, (tmp_path / "report.md").read_text().replace("\\", ""), drawn):
        text = re.sub(r"With FlashAttention, (?=the \w+ cache \(FlashAttention [34]\))", "", text)
        assert not re.findall(r"FlashAttention(?! [34]| version)|flash_attn/(?:fp8|bf16)(?! \(Flash)", text)


def test_each_lead_in_the_main_picture_names_the_version_that_has_it():
    cells = {"bf16": "3", "fp8": "4"}.items()
    rows = [ran({"attention": "flash_attn", "kv_cache": cache}, version, 1.1) for cache, version in cells]
    rows += [ran({"attention": "flashinfer", "kv_cache": cache}) for cache, _ in cells]
    (picture,) = main_picture(analyse(table(*rows)))
    leaders = [each.marks[0].label.partition(" by ")[0] for each in picture.strips[0].panels[0].series]
    assert leaders == ["FlashAttention 4", "FlashAttention 3"]


def test_the_csv_files_keep_their_keys_and_gain_the_version():
    results = sweep("flash_attn", "flashinfer")
    assert [
        (each["cell"], each["attention"], each["flash_attn_version"]) for each in summary_records(results)
    ][:3] == [
        ("flash_attn/bf16", "flash_attn", "3"),
        ("flash_attn/fp8", "flash_attn", "4"),
        ("flashinfer/bf16", "flashinfer", None),
    ]
    columns = ("value", "context", "flash_attn_version", "base_flash_attn_version")
    found = {tuple(map(each.get, columns)) for each in comparison_records(analyse(results).comparisons)}
    assert {("fp8", "flash_attn", "4", "3"), ("flashinfer", "fp8", None, "4")} <= found


def test_each_version_has_one_colour_whatever_else_is_in_the_plot():
    def colours(*backends):
        palette = Palette(results := sweep(*backends))
        swatches = set(map(palette.swatch, results.cells))
        assert len({each.name for each in swatches}) == len(swatches)
        return {cell.name: palette.colour(cell) for cell in results.cells}

    chosen, pinned = colours("flash_attn", "flashinfer"), colours("flashinfer", "flash_attn4", "flash_attn3")
    assert [chosen[name] for name in ("flash_attn/bf16", "flash_attn/fp8", "flashinfer/fp8")] == [
        pinned[name] for name in ("flash_attn3/fp8", "flash_attn4/bf16", "flashinfer/bf16")
    ]
    assert len({*pinned.values()}) == 3
    both = colours("flash_attn", "flash_attn4")
    assert both["flash_attn/fp8"] != both["flash_attn4/fp8"] == pinned["flash_attn4/fp8"]


def test_a_caption_gives_the_version_where_attention_is_no_axis():
    assert "FlashAttention 4" in caption(table(ran({"x": "a"}, "4"), ran({"x": "b"}, "4")))
    assert "FlashAttention" not in caption(table(ran({"x": "a"}, "4"), ran({"x": "b"})))


@pytest.mark.parametrize(("now", "said"), [("3", "a (FlashAttention 3)"), ("4", "a (FlashAttention 3 -> 4)")])
def test_the_gate_names_the_version_of_each_side(now, said):
    verdict = gate(table(ran({"x": "a"}, "3")), table(ran({"x": "a"}, now)), GateRules(metrics=[TTFT]))
    assert verdict_sections(verdict)[0].blocks[1].rows[0][:2] == ["pass", said]
    assert json.loads(to_json(verdict))["checks"][0]["cell"] == "a"


def test_a_newer_release_is_said_in_the_terminal_the_report_and_the_gate_and_fails_nothing():
    old, new = (table(ran({"x": "a"}, engine_version=each)) for each in ("0.36.0", "0.99.0"))
    analysis = analyse(replace(new, engine="vllm"))
    (said,) = (each for each in analysis.caveats if each.code == "untested_release")
    assert sentence(said) in first_screen(analysis).blocks
    assert sentence(said) in " ".join(to_markdown([brief(analysis)]).split())
    verdict = gate(old, new, GateRules(metrics=[TTFT]))
    assert (verdict.exit_code, said in verdict.notes) == (0, True)
    assert "untested_release" not in codes(old)


def two_releases():
    """The newer runs another FlashAttention, which is faster with CUDA graphs and slower without."""
    speeds = {
        ("1", "flash_attn", "on"): 0.9,
        ("1", "flash_attn", "off"): 0.6,
        ("1", "flashinfer", "on"): 1.2,
        ("2", "flash_attn", "on"): 1.0,
        ("2", "flash_attn", "off"): 0.4,
        ("2", "flashinfer", "on"): 1.2,
    }
    return table(
        *(
            ran(
                {"version": release, "attention": name, "kv_cache": "fp8", "cuda_graphs": graphs},
                {"1": "3", "2": "4"}[release] if name == "flash_attn" else None,
                speed,
            )
            for (release, name, graphs), speed in speeds.items()
        )
    )


def test_a_finding_across_two_versions_of_flash_attention_credits_neither_with_both_sides():
    analysis = analyse(two_releases())
    (backends,), (releases,) = (findings_on(analysis, [axis]) for axis in ("attention", "version"))
    assert "FlashInfer is 20% faster than FlashAttention 4" in backends.claim
    assert "FlashAttention and CUDA graphs, version 2 (FlashAttention 4) is 11.1% faster" in releases.detail
    assert "FlashAttention and no CUDA graphs, version 1 (FlashAttention 3) is 50% faster" in releases.detail


def test_an_average_names_every_version_that_it_is_over():
    averages = {each.contrast.axis: change(each, [])[0] for each in compare(two_releases()).effects}
    assert averages["attention"] == "FlashInfer over FlashAttention 3 and 4"
    assert averages["version"] == "version 2 over version 1"
