"""Drift on real vLLM servers with trained weights. `pytest -s` prints the figures."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import snapshot_download
from in_process import swept

from attnsweep.engines.vllm.engine import Vllm
from attnsweep.store.folder import open_run

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]

MODEL = os.environ.get("ATTNSWEEP_SMALL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
BACKENDS = ["flash_attn3", "flash_attn4", "flashinfer"]
COMMON = {
    "args": {"max-num-seqs": 32, "kv-cache-memory-bytes": 8 << 30},
    "env": {"VLLM_HAS_FLASHINFER_CUBIN": 1},  # or an offline host loses XQA, which needs no download
    "launches": 1,
}


def sweep(folder, lengths, dataset="random", **keys):
    load = {"dataset": dataset, "output_len": 32, "concurrency": 1}
    workloads = {f"after-{each}": load | {"input_len": each} for each in lengths}
    (folder / "r.yaml").write_text(yaml.safe_dump(COMMON | {"workloads": workloads} | keys, sort_keys=False))
    return swept(folder / "r.yaml", folder / "out")


def test_each_backend_has_its_kl_under_fp8_at_two_lengths_and_passes(tmp_path):
    results = sweep(
        tmp_path,
        (512, 6000),
        model=MODEL,
        matrix={"attention": BACKENDS, "kv_cache": "fp8"},
    )
    assert [cell.labels["attention"] for cell in results.cells] == BACKENDS
    for cell in results.cells:
        print(cell.name, [(each.prompt_len, each.kl) for each in cell.output.drift], cell.output.flips)
        assert cell.output.verdict == "passed", cell.notes
        assert [(each.prompt_len, each.method) for each in cell.output.drift] == [
            (512, "decode"),
            (6000, "decode"),
        ]
        for drift, floor in zip(cell.output.drift, cell.output.floor, strict=True):
            assert floor.kl.value < drift.kl.low
    assert all(row.contends for row in results.rows)


@pytest.mark.makes_weights
def test_bad_scales_are_caught(tmp_path):
    healthy, damaged = MODEL if Path(MODEL).is_dir() else snapshot_download(MODEL), tmp_path / "bad-scales"
    program = "import pathlib, sys, tiny_llama; tiny_llama.damage(*map(pathlib.Path, sys.argv[1:]))"
    subprocess.run(
        [sys.executable, "-c", program, Path(healthy).resolve(), damaged],
        cwd=Path(__file__).parent,
        check=True,
    )
    matrix, accuracy = {"attention": "flash_attn3", "kv_cache": "fp8"}, {"reference": {"model": MODEL}}
    (row,) = sweep(tmp_path, (512,), model=str(damaged), matrix=matrix, accuracy=accuracy).rows
    print(row.cell.output.reasons)
    assert (row.status, row.contends) == ("incorrect", False)


def test_forced_decoding_goes_through_speculation_and_changes_no_setting(tmp_path):
    results = sweep(
        tmp_path,
        (512,),
        dataset="text",
        model=MODEL,
        matrix={"kv_cache": "bf16", "speculation": ["off", "ngram"]},
        launches=2,
    )
    (drift,) = results.cells[1].output.drift
    assert (results.cells[1].output.verdict, drift.method, drift.tokens) == ("passed", "decode", 32 * 64)
    flagged = ["--enable-trace-replay" in each.launch.command for each in open_run(tmp_path / "out").launches]
    assert sorted(flagged) == [False, True, True, True]
    assert not [each for cell in results.cells for each in cell.notes if each.code == "launches_differ"]


def test_the_time_that_it_adds_to_an_8b_model_at_16k_tokens(tmp_path, monkeypatch):
    """Dummy weights take as long as trained ones, so here they are checked as if they were."""
    monkeypatch.setattr(Vllm, "dummy_weights", lambda *_: False)
    results = sweep(tmp_path, (16384,), model="shape:llama-3.1-8b", matrix={"kv_cache": "fp8"})
    (launch,) = (each.launch for each in open_run(tmp_path / "out").launches if each.launch.block == 0)
    print(f"Accuracy added {launch.phases_s['check']:.1f} s to {results.cells[0].name}. The aim is 15 s.")
    assert [(each.prompt_len, len(each.replies[0].tokens)) for each in launch.probes.contexts] == [
        (16384, 64)
    ]
    assert (launch.probes.method, len(launch.probes.retrieval.found)) == ("decode", 16)
