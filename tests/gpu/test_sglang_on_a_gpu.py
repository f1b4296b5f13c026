"""Real SGLang servers. ATTNSWEEP_OUT keeps the run folders, with their logs and traces."""

import os
from pathlib import Path

import pytest
import yaml
from in_process import swept
from support import sglang_program

from attnsweep.profiling.phases import phases
from attnsweep.store.folder import open_run

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

SHAPE = os.environ.get("ATTNSWEEP_SHAPE", "shape:llama-3.1-8b")
MODEL = os.environ.get("ATTNSWEEP_SMALL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
BACKENDS = ["flash_attn", "flashinfer"]
LOAD = {"dataset": "text", "input_len": 1024, "output_len": 256, "concurrency": 64, "requests": 64}


@pytest.fixture
def sweep(tmp_path, request):
    out = Path(os.environ.get("ATTNSWEEP_OUT", tmp_path), request.node.name)

    def run(**keys):
        runner = {"engine": "sglang", "executable": sglang_program(), "launches": 1, "model": SHAPE}
        runner |= {"timeouts": {"start": 900}, "workloads": {"chat": LOAD}} | keys
        (tmp_path / "r.yaml").write_text(yaml.safe_dump(runner, sort_keys=False))
        results = swept(tmp_path / "r.yaml", out)
        return results, [each.launch for each in open_run(out).launches if each.launch.windows]

    return run


def assert_verified(launch, **expected):
    ran = {name: evidence.value for name, evidence in launch.effective.items()}
    assert (launch.status, launch.failure) == ("ok", None), launch.findings
    assert [each for each in launch.findings if each.severity != "note"] == []
    assert {name: ran.get(name) for name in expected} == expected
    assert ran["prefix_cache"] == "off"
    assert int(ran["max_num_seqs"]) >= LOAD["concurrency"]  # which is past its own cap under speculation


def test_both_backends_serve_from_an_fp8_cache_with_and_without_ngram(sweep):
    matrix = {"attention": BACKENDS, "kv_cache": "fp8", "speculation": ["off", "ngram"], "cuda_graphs": "on"}
    results, launches = sweep(matrix=matrix, profile="keep")
    labels = {cell.name: cell.labels for cell in results.cells}
    assert len(labels) == 4
    assert {launch.cell for launch in launches} == labels.keys()
    for launch in launches:
        own, counters = labels[launch.cell], launch.windows[0].counters
        assert_verified(
            launch,
            attention=own["attention"],
            speculation=own["speculation"],
            kv_cache="fp8",
            cuda_graphs="full",
        )
        if own["speculation"] == "ngram":
            assert counters.draft_tokens == 3 * counters.drafts
            assert counters.acceptance_length == pytest.approx(launch.acceptance_length, rel=0.1)
        for profile in launch.profiles:
            assert profile.failure is None
            decode = phases(profile.ranks)["decode"]
            assert min(decode.us["attention"], decode.us["matmul"]) > decode.us["unknown"]
    assert {launch.cell for launch in launches if launch.profiles} == labels.keys()


def test_a_draft_model_and_an_eagle3_head_draft_a_chain(sweep):
    drafts = {"draft_model": "shape:llama-3.2-1b", "eagle3": "shape:llama-3.1-8b-eagle3"}
    speculation = [{"method": method, "model": model, "tokens": 3} for method, model in drafts.items()]
    _, launches = sweep(matrix={"attention": "flash_attn", "kv_cache": "fp8", "speculation": speculation})
    assert {launch.effective["speculation"].value for launch in launches} == drafts.keys()
    for launch in launches:
        assert_verified(launch, draft_branches="1", cuda_graphs="full")
        counters = launch.windows[0].counters
        assert counters.draft_tokens == 3 * counters.drafts > 0


def test_flash_attention_4_serves_fp8_weights(sweep):
    _, [launch] = sweep(matrix={"attention": "flash_attn4", "kv_cache": "bf16", "weights": "fp8"})
    assert_verified(launch, attention="flash_attn", flash_attn_version="4", weights="fp8")


def test_graphs_can_be_off(sweep):
    _, [launch] = sweep(matrix={"attention": "flash_attn", "kv_cache": "fp8", "cuda_graphs": "off"})
    assert_verified(launch, attention="flash_attn", flash_attn_version="3", cuda_graphs="off")


def test_triton_does_not_pass_for_flash_attention(sweep):
    results, _ = sweep(matrix={"attention": "flash_attn", "kv_cache": "fp8_e5m2", "cuda_graphs": "off"})
    assert results.cells[0].effective["attention"] == "triton"
    assert not any(row.ranked for row in results.rows)


def test_forced_decoding_sees_the_fp8_cache_under_both_backends(sweep):
    load = {"dataset": "text", "input_len": 512, "output_len": 32, "concurrency": 1}
    matrix = {"attention": BACKENDS, "kv_cache": "fp8", "speculation": ["off", "ngram"]}
    results, _ = sweep(model=MODEL, matrix=matrix, workloads={"short": load})
    assert len(results.cells) == 4
    for cell in results.cells:
        print(cell.name, [(each.prompt_len, each.kl) for each in cell.output.drift])
        assert {each.method for each in cell.output.drift} == {"decode"}
        for drift, floor in zip(cell.output.drift, cell.output.floor, strict=True):
            assert floor.kl.value < drift.kl.low
