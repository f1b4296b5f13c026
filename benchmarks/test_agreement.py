"""A sweep's own requests and client beside `vllm bench serve`, on servers of the published comparison.

Needs a GPU. The two take turns on one server in the order A B B A, so that drift favours neither.
ATTNSWEEP_OUT keeps each turn's figures, as agreement.csv.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from statistics import geometric_mean

import pytest

from attnsweep.analysis.metrics import figures
from attnsweep.client.measure import Client, ClientOptions
from attnsweep.client.target import Target
from attnsweep.engines.base import HOST
from attnsweep.engines.known import ENGINES
from attnsweep.engines.shapes import model_location
from attnsweep.store.csvtext import to_csv
from attnsweep.suite.runner import load_runner, select_cells
from attnsweep.sweep.gpu import Cards
from attnsweep.sweep.health import wait_until_ready
from attnsweep.sweep.material import prepare
from attnsweep.sweep.server import Servers, free_port

RUNNER = Path(__file__).parents[1] / "reports" / "h100-fp8-backends" / "runner.yaml"
# With few waves, the median TPOT of either client moves by more than the two may differ.
LOAD = ["workloads.chat.concurrency=32", "workloads.chat.requests=192"]
CELLS = ["kv_cache=fp8", "speculation=off", "cuda_graphs=on"]
METRICS = ("output_throughput", "median_tpot_ms")
COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
MOST_PERCENT = 2
ENGINE = ENGINES["vllm"]

pytestmark = [
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not (Cards().names and shutil.which("vllm")), reason="needs a GPU, and vllm on PATH"),
]


@pytest.fixture(scope="module")
def runner():
    return load_runner(str(RUNNER), LOAD)


@pytest.fixture(scope="module")
def servers(runner):
    with contextlib.closing(Servers(ENGINE, True, runner.suite.timeouts.start_s, print)) as started:
        yield started


@pytest.fixture(scope="module")
def turns():
    rows = []
    yield rows
    if rows and (out := os.environ.get("ATTNSWEEP_OUT")):
        Path(out).mkdir(parents=True, exist_ok=True)
        Path(out, "agreement.csv").write_text(to_csv(rows))


def ours(client, point, requests):
    measurement = client.measure(point.workload, point.load, requests)
    return figures(measurement.records, measurement.duration_s)


def theirs(client, point, model, result):
    flags = {
        "base-url": client.target.base_url,
        "model": client.model,
        "tokenizer": model_location(model),
        "random-input-len": point.workload.input_len[0],
        "random-output-len": point.workload.output_len[0],
        "max-concurrency": point.load.concurrency,
        "num-prompts": point.load.requests,
        "temperature": 0,
        "result-filename": result,
    }
    command = ["vllm", "bench", "serve", "--ignore-eos", "--save-result", "--disable-tqdm"]
    subprocess.run([*command, *(f"--{name}={value}" for name, value in flags.items())], check=True)
    return json.loads(result.read_text())


@pytest.mark.parametrize("backend", ["flash_attn", "flashinfer"])
def test_both_clients_find_the_same(runner, servers, turns, backend, tmp_path, record_property):
    suite, port, cards = runner.suite, free_port(), Cards()
    (cell,) = select_cells(suite, [f"attention={backend}", *CELLS])
    (point,) = (point for point in suite.points if point.name == "chat/c32")
    material, setup, idle = prepare(runner, ENGINE, [cell]), ENGINE.install(cell.setup, print), cards.idle()
    prompts, target = material.prompts[suite.model], Target(base_url=f"http://{HOST}:{port}")
    options = ClientOptions(body=ENGINE.request_body)
    client = Client(target, ENGINE.served_name(setup), prompts.tokenizer, options)
    clients = {
        "attnsweep": lambda: ours(client, point, prompts.timed(point)),
        "vllm bench serve": lambda: theirs(client, point, suite.model, tmp_path / "result.json"),
    }
    found = {name: [] for name in clients}
    with servers.start(ENGINE.command(setup, material.needs[cell.name], port)) as server:
        wait_until_ready(server, target, suite.timeouts.start_s)
        ours(client, point, prompts.warm_up(point))
        for name in (*clients, *reversed(clients)):
            found[name].append(result := clients[name]())
            kept = {key: result[key] for key in (*COUNTS, *METRICS)}
            turns.append({"gpu": " + ".join(cards.names), "cell": cell.name, "client": name} | kept)
    cards.wait_until_idle(idle)

    tokens = {result["total_output_tokens"] for results in found.values() for result in results}
    assert tokens == {point.load.requests * point.workload.output_len[0]}
    gaps = {}
    for metric in METRICS:
        own, peer = (geometric_mean(result[metric] for result in results) for results in found.values())
        gaps[f"{metric}_percent"] = (own / peer - 1) * 100
    record_property("figures", gaps)
    assert max(map(abs, gaps.values())) <= MOST_PERCENT, gaps
