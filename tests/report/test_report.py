import json
import random
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from frozen import RUNS, assert_golden
from msgspec.structs import replace as changed
from simulated import results
from support import DATA, attnsweep, summary

from attnsweep.compare.contrasts import compare
from attnsweep.kernels.findings import kernel_gaps
from attnsweep.report.pages.run import write_report
from attnsweep.results.sources import open_results
from attnsweep.schema.kernels import KernelRow
from attnsweep.store.folder import read_kernels, write_kernels

HOSTILE = '=HYPERLINK("x") <img src=x onerror=alert(1)> | [a](b) $\\frac$'


def test_a_report_has_each_picture_that_it_links_to_and_ends_in_a_few_lines(tmp_path):
    printed = attnsweep("report", RUNS / "moe", "--out", tmp_path)
    linked = set(re.findall(r"\]\(plots/([^)]+)\.png\)", (tmp_path / "report.md").read_text()))
    for kind in ("png", "svg"):
        assert linked == {path.stem for path in tmp_path.glob(f"plots/*.{kind}")}
    assert {"backends", "trade_off", "gaps"} <= linked
    assert (tmp_path / "index.html").stat().st_size <= 3_000_000
    assert len(printed.splitlines()) <= 25
    assert max(map(len, printed.splitlines()[:-1])) <= 100  # the last is the page's path


def test_a_tunings_recommendation_is_rebuilt_from_its_launches(tmp_path):
    attnsweep("report", RUNS / "tuning", "--out", tmp_path)
    rebuilt = json.loads((tmp_path / "recommendation.json").read_text())
    assert rebuilt["cell"] == "flashinfer/fp8/max-num-seqs=128"
    assert rebuilt["ratio"] == pytest.approx(2.16, abs=0.01)


def test_names_stay_text_in_every_format(tmp_path):
    write_report(results(random.Random(0), axes={"variant": [HOSTILE, "plain"]}, name=HOSTILE), tmp_path)
    assert summary(tmp_path)[0]["variant"] == f"'{HOSTILE}"
    assert "<img src=x" not in (tmp_path / "index.html").read_text()
    markdown = (tmp_path / "report.md").read_text()
    assert "&lt;img src=x onerror=alert(1)> \\| \\[a\\](b)" in markdown
    assert "Kernels" not in markdown
    plot = ElementTree.parse(tmp_path / "plots" / "median_itl_ms.svg").getroot()
    assert f"variant={HOSTILE}" in " ".join("".join(plot.itertext()).split())


def test_a_folder_of_runs_gets_an_index_that_compares_them(tmp_path):
    shutil.copytree(RUNS / "gate", tmp_path / "a")
    shutil.copytree(DATA / "format-1" / "without-xqa", tmp_path / "b")
    attnsweep("report", tmp_path, plots=False)
    index = (tmp_path / "report.md").read_text()
    assert "(./b/index.html)" in index
    assert "vLLM 0.26.0" in index
    assert "| flashinfer/fp8 | full/c32 | 0.705×" in index


@pytest.mark.golden
def test_kernel_gaps_are_set_beside_the_step_time(tmp_path):
    run = open_results(RUNS / "gate")
    case = {
        "phase": "decode",
        "kv_cache": "fp8",
        "batch": 32,
        "context": 1152,
        "query_len": 1,
        "cuda_graphs": "on",
    }
    size = {"layers": 32, "query_heads": 32, "kv_heads": 8, "head_size": 128, "bytes": 10**8, "flops": 10**9}
    card = {"gpu": run.device, "model": run.model, "copy_tb_per_s": 3, "matrix_tflops": 1400}
    slow = KernelRow(
        kernel="flash_attn", median_us=40, share_of_limit=0.5, error=0.03, **case, **size, **card
    )
    rows = [
        slow,
        changed(slow, kernel="flashinfer_xqa", median_us=30),
        changed(slow, kernel="triton", status="wrong", median_us=None, reason="off"),
    ]
    write_kernels(tmp_path, rows)
    assert read_kernels(tmp_path) == rows

    run = replace(run, kernels=rows)
    ((_, gap),) = kernel_gaps(run, compare(run))
    assert (gap.parts_ms["attention"], gap.gap_ms) == pytest.approx((-0.32, -0.56), abs=0.01)
    assert kernel_gaps(replace(run, device="another card"), compare(run)) == []
    busy = {"request_throughput": 50, "mean_itl_ms": 10}  # a prompt in every other step
    crowded = [
        replace(row, observations=[replace(each, figures=each.figures | busy) for each in row.observations])
        for row in run.rows
    ]
    assert kernel_gaps(run, compare(replace(run, rows=crowded))) == []
    write_report(run, tmp_path)
    assert_golden("kernels.md", (tmp_path / "report.md").read_text())
    assert (tmp_path / "plots" / "roofline.svg").exists()
