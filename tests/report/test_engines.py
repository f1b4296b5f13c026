"""Whether the backends rank alike under two engines, on a run's page and on the front page."""

import pytest
from chosen import row, table, times
from simulated import traffic

from attnsweep.compare.contrasts import compare
from attnsweep.report.analysis import analyse
from attnsweep.report.document import to_markdown
from attnsweep.report.findings import picture
from attnsweep.report.findings.opening import findings
from attnsweep.report.front import between
from attnsweep.report.front.default import safer_default
from attnsweep.report.front.index import index
from attnsweep.report.front.survey import parts_of
from attnsweep.report.wording import facts, stacks
from attnsweep.schema.notes import sentences
from attnsweep.schema.suite import Setup

RELEASES = {"vllm": "0.36.0", "sglang": "1.0.1"}


def served(engine, backend, times_ms, **more):
    cell = {
        "effective": {"engine_version": RELEASES[engine], "attention": backend},
        "setup": Setup(engine=engine, model="m"),
        "versions": {"vllm": RELEASES["vllm"]},
        "dummy_weights": True,
    }
    labels = {"engine": engine, "attention": backend, "kv_cache": "fp8"}
    return row(labels, times_ms, cell=cell, settings=traffic(concurrency=8), **more)


def both(**leads):
    """From FlashInfer's lead under each engine, or its launches' times."""
    rows = []
    for engine, lead in leads.items():
        own = lead if isinstance(lead, tuple) else times(1 / lead)
        rows += [served(engine, "flash_attn", times(1)), served(engine, "flashinfer", own)]
    return table(*rows, engine=next(iter(leads)))


@pytest.mark.parametrize(
    ("vllm", "sglang", "said"),
    [
        (1.1, 1.3, "The backends rank alike"),
        (1, 1.001, "The backends rank alike"),
        (1.1, 0.9, "The backends rank differently"),
        (1, 0.9, "The backends rank differently"),
        (1.1, (60, 100, 140), "These launches can't show whether the backends rank alike"),
    ],
)
def test_the_second_finding_says_whether_they_rank_alike(vllm, sglang, said):
    first, second, *_ = findings(analyse(both(vllm=vllm, sglang=sglang)))
    assert "vLLM" in first.claim or "SGLang" in first.claim
    assert second.claim.startswith(said)
    assert "In vLLM, " in second.detail
    assert "In SGLang, " in second.detail


def test_a_lead_of_under_one_percent_does_not_change_the_winner():
    steady = 100.0, 100.01, 99.99

    def reversals(lead):
        leads = {"vllm": lead, "sglang": 0.9}
        rows = [served(engine, "flash_attn", steady) for engine in leads]
        rows += [served(engine, "flashinfer", times(1 / each, steady)) for engine, each in leads.items()]
        found = compare(table(*rows, engine="vllm")).reversals
        return [each for each in found if each.wins.contrast.axis == "attention"]

    assert reversals(1.02)
    assert not reversals(1.005)


@pytest.mark.parametrize(("lead", "said"), [(0.995, "differently"), (0.97, "alike")])
def test_a_slight_lead_is_said_to_count_as_a_tie(lead, said):
    steady, leads = (100.0, 100.01, 99.99), {"vllm": lead, "sglang": 0.9}
    rows = [served(engine, "flash_attn", steady) for engine in leads]
    rows += [served(engine, "flashinfer", times(1 / each, steady)) for engine, each in leads.items()]
    found = findings(analyse(table(*rows, engine="vllm")))[1]
    assert found.claim.startswith(f"The backends rank {said}")
    assert ("A lead of at most 1% counts as a tie." in found.detail) is (said == "differently")


def test_the_engines_are_compared_under_each_backend_and_first_where_they_are_closest():
    rows = [served("vllm", "flash_attn", times(1)), served("vllm", "flashinfer", times(0.98))]
    rows += [served("sglang", "flash_attn", times(1.1)), served("sglang", "flashinfer", times(1.47))]
    found = findings(analyse(table(*rows, engine="vllm")))[2]
    assert found.claim.startswith("With FlashAttention, vLLM is 10")
    assert "With FlashInfer, vLLM is 50" in found.detail


@pytest.mark.parametrize(("ttft", "is_said"), [(0.7, True), (0.95, False), (1.3, False)])
def test_a_finding_says_if_the_faster_side_is_much_later_with_the_first_token(ttft, is_said):
    slower = served("sglang", "flash_attn", times(1.2), figures={"median_ttft_ms": times(ttft)})
    found, *rest = findings(analyse(table(served("vllm", "flash_attn", times(1)), slower, engine="vllm")))
    assert ("But at concurrency 8, with vLLM the median TTFT is 43% higher" in found.detail) is is_said
    assert ("TTFT" in found.detail) is is_said
    assert any("TTFT" in each.claim + each.detail for each in rest) is not is_said


def test_a_run_of_both_engines_says_which_prefills_in_steps_of_its_own():
    def named(**leads):
        notes = (each for each in analyse(both(**leads)).caveats if each.code == "prefills_alone")
        return {cell.split("/")[0] for each in notes for cell in each.figures["cells"]}

    assert named(vllm=1.1, sglang=1.1) == {"sglang"}
    assert named(sglang=1.1) == named(vllm=1.1) == set()


def test_libraries_that_differ_are_named_with_their_engines():
    results = both(vllm=1.1, sglang=1.1)
    for cell in results.cells:
        cell.versions["flashinfer-python"] = {"vllm": "0.7.6", "sglang": "0.7.2"}[cell.setup.engine]
    assert stacks(results) == ["vLLM 0.36.0 (FlashInfer 0.7.6)", "SGLang 1.0.1 (FlashInfer 0.7.2)"]
    [said] = (each for each in sentences(analyse(both(sglang=1.1)).caveats) if "Measured with" in each)
    assert said.startswith("Measured with SGLang 1.0.1.")


def test_each_engine_is_named_with_its_own_version():
    assert "vLLM 0.36.0 · SGLang 1.0.1" in facts(both(vllm=1.1, sglang=1.1))
    assert "vLLM" not in facts(both(sglang=1.1))


def test_the_front_page_takes_another_engine_for_no_release_of_vllm(monkeypatch):
    for module in (picture, between):
        monkeypatch.setattr(module, "ratio_chart", lambda *_, **__: [])
    page = to_markdown(index({"engines": analyse(both(sglang=0.9, vllm=1.1))}))
    assert "These results are for m (dummy weights) on GPU with vLLM 0.36.0," in page
    assert "Only vLLM 0.36.0 was measured in this way" in page
    assert "The backends rank differently in vLLM 0.36.0 and SGLang 1.0.1." in page
    assert "In SGLang 1.0.1, FlashAttention is 11.1% faster than FlashInfer" in page


def test_the_front_page_ranks_the_engines_within_the_run_that_has_both(monkeypatch):
    for module in (picture, between):
        monkeypatch.setattr(module, "ratio_chart", lambda *_, **__: [])
    noisy = both(vllm=(60, 100, 140))
    page = to_markdown(index({"alone": analyse(noisy), "engines": analyse(both(sglang=0.9, vllm=1.1))}))
    [said] = (line for line in page.splitlines() if "In SGLang 1.0.1" in line)
    assert "rank differently" in said
    assert said.endswith("This is from engines.")


def test_the_front_page_says_which_engine_is_faster_only_from_a_run_that_has_both(monkeypatch):
    for module in (picture, between):
        monkeypatch.setattr(module, "ratio_chart", lambda *_, **__: [])
    vllm = [served("vllm", backend, times(1)) for backend in ("flash_attn", "flashinfer")]
    sglang = [served("sglang", "flash_attn", times(1.1)), served("sglang", "flashinfer", times(1.3))]
    together = to_markdown(index({"engines": analyse(table(*vllm, *sglang, engine="vllm"))}))
    [said] = (line for line in together.splitlines() if "faster than SGLang" in line)
    assert said.startswith("- **With FlashAttention, vLLM is 10")
    assert said.endswith("This is from engines.")
    apart = {"a": analyse(table(*vllm, engine="vllm")), "b": analyse(table(*sglang, engine="sglang"))}
    assert "faster than SGLang" not in to_markdown(index(apart))


@pytest.mark.parametrize(
    ("leads", "graphs", "safer"),
    [
        ((1.05, 0.8), "full", "FlashAttention"),
        ((1.25, 0.95), "full", "FlashInfer"),
        ((1.1, (109, 111, 113)), "full", None),
        ((1.05, 0.8, (60, 90, 140)), "full", None),
        ((1.05, 1.25), "full", None),
        ((1.05, 0.8), "off", None),
    ],
)
def test_the_safer_default_is_the_backend_whose_best_lead_is_surely_the_larger(leads, graphs, safer):
    runs = {str(at): both(vllm=lead) for at, lead in enumerate(leads)}
    for cell in runs["1"].cells:
        cell.effective["cuda_graphs"] = graphs
    for cell in (cell for run in runs.values() for cell in run.cells):
        cell.effective.setdefault("cuda_graphs", "full")
    lead, *beside = parts_of({name: analyse(run) for name, run in runs.items()})
    said = [each.claim for each in safer_default(lead, beside)]
    assert said == [f"With an FP8 cache and CUDA graphs, {safer} is the safer default."] * bool(safer)
