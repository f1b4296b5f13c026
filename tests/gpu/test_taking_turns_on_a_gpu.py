"""Real vLLM servers that share one GPU, and real n-gram drafts. They need a Hopper card."""

import os

import pytest
import yaml
from in_process import swept

from attnsweep.compare.break_even import break_evens
from attnsweep.store.folder import open_run

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]

TRAINED = os.environ.get("ATTNSWEEP_SMALL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
COMMON = {
    "args": {"max-num-seqs": 16},
    "env": {"VLLM_HAS_FLASHINFER_CUBIN": 1},  # or an offline host loses XQA, which needs no download
    "launches": 1,
}


def sweep(tmp_path, **keys):
    (path := tmp_path / "runner.yaml").write_text(yaml.safe_dump(COMMON | keys, sort_keys=False))
    return swept(path, tmp_path / "out")


def test_a_capacity_search_and_conversations_among_servers_that_take_turns(tmp_path):
    search = {"input_len": 512, "output_len": 32, "limits": {"p99_ttft_ms": 200}, "duration": "2s"}
    agents = {"dataset": "agent", "system_len": 512, "turns": 4, "input_len": 128, "output_len": 32}
    results = sweep(
        tmp_path,
        model="shape:llama-3.2-1b",
        matrix={"attention": ["flash_attn", "flashinfer"], "kv_cache": "fp8"},
        workloads={"search": search, "agents": agents | {"concurrency": 8, "requests": 16}},
    )
    assert [stored.launch.shared_gpu for stored in open_run(tmp_path / "out").launches] == [True, True]
    assert [(row.status, row.total("failed")) for row in results.rows] == [("ok", 0)] * 4
    assert all(row.mean("capacity_rps") > 10 for row in results.at("search/capacity"))
    assert not any("off the expected hit rate" in row.flags for row in results.at("agents/c8"))


def test_ngram_accepts_as_much_with_dummy_weights_as_with_trained_ones_on_the_same_text(
    tmp_path, monkeypatch
):
    lengths = {"input_len": 1024, "output_len": 256, "concurrency": 8, "requests": 32, "steady": False}
    # A sweep forces only dummy weights. Here the trained ones are forced too, so that the text is the same.
    monkeypatch.setattr("attnsweep.engines.vllm.engine.Vllm.dummy_weights", lambda *_: True)
    results = sweep(
        tmp_path,
        model=TRAINED,
        matrix={"--load-format": ["dummy", "auto"], "speculation": ["off", "ngram"]},
        workloads={name: {"dataset": name} | lengths for name in ("text", "edit")},
    )
    had = {
        (each.row.workload, each.row.cell.labels["--load-format"]): each.had for each in break_evens(results)
    }
    print(had)
    assert 1.05 < had["text", "dummy"] < 1.3 < 2.4 < had["edit", "dummy"]
    for name in ("text", "edit"):
        assert had[name, "dummy"] == pytest.approx(had[name, "auto"], rel=0.05)
