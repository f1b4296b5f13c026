"""The proofs, on real vLLM servers with a small trained model. They need a Hopper card."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import by

from attnsweep.base.errors import ExitCode
from attnsweep.cli.run_sweep import run_and_report
from attnsweep.config.runner import load_runner
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.job import Job

pytestmark = [pytest.mark.gpu, pytest.mark.makes_weights, pytest.mark.timeout(1800)]

NGRAM = "healthy/flashinfer/fp8/ngram"
EXPECTED = {
    "healthy/flash_attn/bf16/speculation=off": ("ok", "reference"),
    "healthy/flashinfer/bf16/speculation=off": ("ok", "passed"),
    "healthy/flash_attn/fp8/speculation=off": ("ok", "passed"),
    "healthy/flashinfer/fp8/speculation=off": ("ok", "passed"),
    NGRAM: ("ok", "passed"),
    "healthy/flash_attn/fp8_e5m2/speculation=off": ("unsupported", "not checked"),
    "bad-scales/flash_attn/fp8/speculation=off": ("incorrect", "incorrect"),
}
RUNNER = {
    "name": "proofs",
    "model": "healthy",
    "matrix": {
        "model": ["healthy", "bad-scales"],
        "attention": ["flash_attn", "flashinfer"],
        "kv_cache": ["bf16", "fp8", "fp8_e5m2"],
        "speculation": ["off", "ngram"],
    },
    "args": {
        "max-num-seqs": 16,
        "max-num-batched-tokens": 2048,
        "kv-cache-memory-bytes": 1 << 28,  # a whole card of so small a model's blocks is slow to set up
        "compilation-config.cudagraph_mode": "FULL_AND_PIECEWISE",
    },
    "env": {"VLLM_HAS_FLASHINFER_CUBIN": 1},  # or an offline host loses XQA, which needs no download
    # Power is not read in a window of under a second.
    "workloads": {
        "text": {"dataset": "text", "input_len": 896, "output_len": 64, "concurrency": 4, "duration": "2s"}
    },
    "launches": 1,
    "accuracy": {"reference": {"model": "healthy"}},
}


def test_real_cells_get_the_status_they_deserve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, Path(__file__).with_name("tiny_llama.py"), "."], check=True)
    Path("proofs.yaml").write_text(yaml.safe_dump(RUNNER, sort_keys=False))
    runner = load_runner("proofs.yaml")
    cells = [cell for cell in runner.suite.cells if cell.name in EXPECTED]

    assert (
        run_and_report(Job(runner.asking_for(cells), cells, Path("proofs"), Budget(None))) == ExitCode.FAILED
    )

    rows = by("cell", Path("proofs"))
    # 0.26 can't capture FlashInfer's speculative decode in full graphs, and 0.35 can.
    logs = "".join(path.read_text(errors="replace") for path in Path("proofs").glob("launches/*/server.log"))
    is_old = tuple(map(int, re.search(r"LLM engine \(v(\d+)\.(\d+)", logs).groups())) < (0, 35)
    expected = EXPECTED | ({NGRAM: ("degraded", "passed")} if is_old else {})
    notes = "\n".join(f"{name}: {row['notes']}" for name, row in rows.items())
    assert {name: (row["status"], row["output_check"]) for name, row in rows.items()} == expected, notes
    assert ("ran piecewise" in rows[NGRAM]["notes"]) == is_old
    assert not any(row["unverified"] for row in rows.values())
    assert float(rows["healthy/flash_attn/fp8/speculation=off"]["mean_power_w"]) > 50
