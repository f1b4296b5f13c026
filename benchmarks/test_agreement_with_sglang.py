"""A sweep's own client beside SGLang's, on one SGLang server. Needs a GPU.

SGLang's client has no steady state, so both start from an idle server. ATTNSWEEP_SGLANG names an `sglang`
that is not on PATH, and ATTNSWEEP_OUT keeps each turn's figures, as agreement-sglang.csv.
"""

import contextlib
import json
import subprocess

import pytest
import yaml
from agreement import MOST_PERCENT, gaps_from_first, keeper, ours, served
from support import sglang_program

from attnsweep.base.programs import python_of
from attnsweep.config.runner import load_runner
from attnsweep.machine.gpu import Cards
from attnsweep.models.shapes import model_location
from attnsweep.servers.server import Servers
from attnsweep.workloads.requests import Sample

MODEL, START_S = "shape:llama-3.1-8b", 900
LOAD = {"input_len": 1024, "output_len": 256, "concurrency": [1, 32], "requests": [2, 64], "steady": False}

pytestmark = [
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not (Cards().names and sglang_program()), reason="needs a GPU and SGLang"),
]


@pytest.fixture(scope="module")
def keep():
    return keeper("agreement-sglang.csv")


def theirs(client, model, point, result):
    """Through SGLang's own API, the only one to which it sends token ids."""
    flags = {
        "backend": "sglang",
        "base-url": client.target.base_url,
        "model": model_location(model),
        "served-model-name": client.model,
        "dataset-name": "random-ids",
        "random-input-len": point.workload.input_len[0],
        "random-output-len": point.workload.output_len[0],
        "random-range-ratio": 1,
        "num-prompts": point.load.requests,
        "max-concurrency": point.load.concurrency,
        "output-file": result,
    }
    command = [
        python_of(sglang_program()),
        "-m",
        "sglang.benchmark.serving",
        "--disable-tqdm",
        "--tokenize-prompt",
    ]
    subprocess.run([*command, *(f"--{name}={value}" for name, value in flags.items())], check=True)
    return json.loads(result.read_text().splitlines()[-1])


@pytest.mark.parametrize("backend", ["flash_attn", "flashinfer"])
def test_both_clients_find_the_same(backend, keep, tmp_path, record_property):
    keys = {
        "engine": "sglang",
        "executable": sglang_program(),
        "model": MODEL,
        "context": 4096,
        "timeouts": {"start": START_S},
    }
    keys |= {
        "matrix": {"attention": backend, "kv_cache": "fp8"},
        "workloads": {"waves": {"dataset": "text"} | LOAD},
    }
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(keys))
    runner, gaps = load_runner(str(tmp_path / "r.yaml")), {}
    [cell] = runner.suite.cells
    with (
        contextlib.closing(Servers(False, START_S, print)) as servers,
        served(runner, cell, servers) as (client, prompts, _),
    ):
        for point in runner.suite.points:
            clients = {
                "SGLang's client": lambda at=point: theirs(client, MODEL, at, tmp_path / "results.jsonl"),
                point.name: lambda at=point: ours(client, at, prompts.sample(at)),
            }
            ours(client, point, Sample(prompts.warm_up(point)))
            gaps |= gaps_from_first(clients, cell, point, keep)
    record_property("figures", gaps)
    assert max(map(abs, gaps.values())) <= MOST_PERCENT, gaps
