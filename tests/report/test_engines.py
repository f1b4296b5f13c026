"""Whether the backends rank alike under two engines, on a run's page and on the front page."""

import pytest
from chosen import row, table, times
from simulated import traffic

from attnsweep.report.analysis import analyse
from attnsweep.report.document import to_markdown
from attnsweep.report.findings import picture
from attnsweep.report.findings.opening import findings
from attnsweep.report.front import between
from attnsweep.report.front.index import index
from attnsweep.report.wording import facts
from attnsweep.schema.suite import Setup

RELEASES = {"vllm": "0.36.0", "sglang": "1.0.1"}


def served(engine, backend, times_ms):
    cell = {
        "effective": {"engine_version": RELEASES[engine], "attention": backend},
        "setup": Setup(engine=engine, model="m"),
        "versions": {"vllm": RELEASES["vllm"]},
        "dummy_weights": True,
    }
    labels = {"engine": engine, "attention": backend, "kv_cache": "fp8"}
    return row(labels, times_ms, cell=cell, settings=traffic(concurrency=8))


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
