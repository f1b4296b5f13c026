"""A program that reads or builds results as release 0.1.0 had them."""

import json

import msgspec
from attnsweep.analysis.gate import gate
from attnsweep.analysis.likeness import effective_differences, setting_differences
from attnsweep.report.sections.limits import limits
from attnsweep.sources import open_results
from support import DATA, ROOT

from attnsweep.analysis.answers import answers
from attnsweep.analysis.capacity import next_rate
from attnsweep.analysis.compare import compare
from attnsweep.analysis.results import CellResult, Row
from attnsweep.report.document import to_markdown
from attnsweep.report.sections.answer import opening
from attnsweep.schema.launch import Probes, Trial, Window
from attnsweep.schema.notes import note
from attnsweep.schema.requests import ClientHealth


def test_results_are_read_as_sentences_and_dictionaries_and_can_be_handed_back():
    results = open_results(DATA / "format-1" / "proofs")
    row = next(row for row in results.rows if row.status == "degraded")
    assert "ran piecewise" in " ".join(row.cell.notes)
    assert (row.settings["input_len"], dict(row.settings)["concurrency"], row.settings.get("x")) == (
        896,
        4,
        None,
    )
    assert (row.cell.draft_tokens, row.cell.given["--max-num-seqs"]) == (3, 16)
    assert "--attention-backend FLASHINFER" in row.cell.plain_command
    assert "One launch gives no interval" in " ".join(limits(results))
    assert "Which to use" in to_markdown(opening(results, answers(results), compare(results)))


def test_a_verdict_is_read_as_sentences():
    baseline = open_results(ROOT / "reports" / "h100-ci-gate")
    candidate = open_results(DATA / "format-1" / "without-xqa")
    said = json.dumps(
        [[each.detail, each.changed] for each in gate(baseline, candidate, baseline.gate).checks]
    )
    assert "decode_kernel xqa -> flashinfer-native" in said
    cells = [next(c for c in each.cells if c.name == "flashinfer/fp8") for each in (baseline, candidate)]
    assert effective_differences(*cells)["decode_kernel"] == "decode_kernel xqa -> flashinfer-native"


def test_a_row_is_built_from_a_dictionary_of_settings():
    cell = CellResult(name="a", labels={}, plain_command="serve a", given={}, draft_tokens=0)
    short, long = (
        Row(
            cell=cell,
            point="p",
            workload="w",
            settings={"input_len": n, "rate": 2},
            status="ok",
            observations=[],
        )
        for n in (8, 16)
    )
    assert short.paced
    assert setting_differences(short, long, roughly=False) == ["input_len: 8 -> 16"]


def test_a_note_reads_as_its_sentence():
    said = note("gpu_shared", count=2)
    assert (f"{said}", "on the GPU" in said) == ("2 other process(es) were on the GPU", True)
    assert [said] == ["2 other process(es) were on the GPU"]
    assert (said != f"{said}", said != "other words") == (False, True)
    assert {said, note("gpu_shared", count=2)} == {said} != {note("gpu_shared", count=3)}


def test_a_record_is_given_its_notes_as_sentences_and_stores_them():
    trials = [Trial(rate=4, requests=1, missed=[]), Trial(rate=16, requests=1, missed=["slow"])]
    assert next_rate(trials) == 8
    window = Window(point="p", duration_s=1, client=ClientHealth(), trials=trials, spoiled=["a backup ran"])
    stored = msgspec.json.decode(msgspec.json.encode(window), type=Window)
    assert (stored.spoiled, stored.trials[1].missed) == (["a backup ran"], ["slow"])
    assert Probes(skipped="no time").skipped.code == "quoted"
