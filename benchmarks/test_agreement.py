"""A sweep's own requests and client beside `vllm bench serve`, on servers of the published comparison.

Needs a GPU. A sweep sends token ids and `vllm bench serve` sends text, so attnsweep's client also takes a
turn with text. At each point they go in the order A B C C B A on one server, so that drift favours none.
ATTNSWEEP_OUT keeps each turn's figures, as agreement.csv.
"""

import asyncio
import contextlib
import functools
import json
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from urllib.parse import urlsplit

import pytest

from attnsweep.analysis.metrics import HEADLINE, figures
from attnsweep.client.measure import Client, ClientOptions
from attnsweep.client.target import Target
from attnsweep.engines.base import HOST, Command
from attnsweep.engines.known import ENGINES
from attnsweep.engines.shapes import model_location
from attnsweep.store.csvtext import to_csv
from attnsweep.suite.runner import load_runner, select_cells
from attnsweep.sweep.gpu import Cards
from attnsweep.sweep.health import wait_until_ready
from attnsweep.sweep.material import prepare
from attnsweep.sweep.server import Servers, free_port

# The published points, and one that fills 32 slots one by one: in a wave, median TPOT moves in steps.
STAGGERED = "{dataset: text, input_len: 1024, output_len: 256, concurrency: 32, rate: 16, arrivals: even}"
RUNNER = load_runner(
    str(Path(__file__).parents[1] / "reports" / "h100-fp8-backends" / "runner.yaml"),
    [f"workloads.staggered={STAGGERED}", "workloads.staggered.requests=96"],
)
SUITE, ENGINE = RUNNER.suite, ENGINES["vllm"]
CELLS = select_cells(SUITE, ["kv_cache=fp8", "speculation=off", "cuda_graphs=on"])
LONG = next(point for point in SUITE.points if point.workload_name == "long")
PEER = "vllm bench serve"
METRICS, MOST_PERCENT = ("output_throughput", "median_tpot_ms"), 2
KEPT = ("completed", "total_input_tokens", "total_output_tokens", *HEADLINE, "mean_tpot_ms", "mean_ttft_ms")

pytestmark = [
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not (Cards().names and shutil.which("vllm")), reason="needs a GPU, and vllm on PATH"),
]


@pytest.fixture(scope="module")
def servers():
    with contextlib.closing(Servers(ENGINE, True, SUITE.timeouts.start_s, print)) as started:
        yield started


@pytest.fixture(scope="module", params=CELLS, ids=lambda cell: cell.labels["attention"])
def serving(request, servers):
    cell, port, cards = request.param, free_port(), Cards()
    material, setup, idle = prepare(RUNNER, ENGINE, [cell]), ENGINE.install(cell.setup, print), cards.idle()
    prompts, target = material.prompts[SUITE.model], Target(base_url=f"http://{HOST}:{port}")
    options = ClientOptions(body=ENGINE.request_body)
    command = ENGINE.command(setup, material.needs[cell.name], port)
    with servers.start(command) as server:
        wait_until_ready(server, target, SUITE.timeouts.start_s)
        client = Client(target, ENGINE.served_name(setup), prompts.tokenizer, options)
        yield cell, client, prompts, functools.partial(run_vllm, servers, command)
    cards.wait_until_idle(idle)


@pytest.fixture(scope="module")
def keep():
    """Saves after every turn, so that a run which is cut short still has its figures."""
    turns, out, gpu = [], os.environ.get("ATTNSWEEP_OUT"), " + ".join(Cards().names)

    def add(cell, point, client, result):
        turn = {"gpu": gpu, "cell": cell.name, "point": point.name, "client": client}
        turns.append(turn | {key: result[key] for key in KEPT})
        if out:
            Path(out).mkdir(parents=True, exist_ok=True)
            Path(out, "agreement.csv").write_text(to_csv(turns))

    return add


def run_vllm(servers, like, words):
    """Forked from the servers' parent, which saves importing vLLM for every turn."""
    with servers.start(Command([like.argv[0], *words], like.env)) as process:
        assert process.exit_code(SUITE.timeouts.start_s) == 0, process.log()


def ours(client, point, requests):
    measurement = client.measure(point.workload, point.load, requests)
    return figures(measurement.records, measurement.duration_s)


def theirs(vllm, client, point, result):
    flags = {
        "base-url": client.target.base_url,
        "model": client.model,
        "tokenizer": model_location(SUITE.model),
        "random-input-len": point.workload.input_len[0],
        "random-output-len": point.workload.output_len[0],
        "max-concurrency": point.load.concurrency,
        "num-prompts": point.load.requests,
        "temperature": 0,
        "result-filename": result,
    } | ({"request-rate": point.load.rate, "burstiness": "inf"} if point.load.rate else {})
    command = ["bench", "serve", "--ignore-eos", "--save-result", "--disable-tqdm"]
    vllm([*command, *(f"--{name}={value}" for name, value in flags.items())])
    return json.loads(result.read_text())


@pytest.mark.parametrize("point", SUITE.points, ids=lambda point: point.name)
def test_both_clients_find_the_same(serving, point, keep, tmp_path, record_property):
    cell, client, prompts, vllm = serving
    as_text = replace(prompts, as_text=True).draw(point).requests
    clients = {
        "attnsweep": lambda: ours(client, point, prompts.timed(point)),
        "attnsweep with text": lambda: ours(client, point, as_text),
        PEER: lambda: theirs(vllm, client, point, tmp_path / "result.json"),
    }
    found = {name: [] for name in clients}
    ours(client, point, prompts.warm_up(point))
    for name in (*clients, *reversed(clients)):
        found[name].append(result := clients[name]())
        keep(cell, point, name, result)

    tokens = {result["total_output_tokens"] for results in found.values() for result in results}
    assert tokens == {point.load.requests * point.workload.output_len[0]}
    means = {
        (name, metric): geometric_mean(result[metric] for result in results)
        for name, results in found.items()
        for metric in METRICS
    }
    gaps = {
        f"{name}: {metric}, %": (mean / means[PEER, metric] - 1) * 100
        for (name, metric), mean in means.items()
        if name != PEER
    }
    record_property("figures", gaps)
    missed = {name: gap for name, gap in gaps.items() if abs(gap) > MOST_PERCENT}
    if point is LONG and missed and all("tpot" in name for name in missed):
        pytest.xfail("In a wave of long prompts, TPOT depends on when requests arrive: see the next test.")
    assert not missed


@contextlib.contextmanager
def held_back(target, delay_s):
    """A relay to the server that makes each request arrive later, and passes replies on at once."""
    port, loop = free_port(), asyncio.new_event_loop()

    async def pipe(reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(from_client, to_client):
        await asyncio.sleep(delay_s)
        from_server, to_server = await asyncio.open_connection(HOST, urlsplit(target.base_url).port)
        await asyncio.gather(pipe(from_client, to_server), pipe(from_server, to_client))

    listener = loop.run_until_complete(asyncio.start_server(relay, HOST, port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield Target(base_url=f"http://{HOST}:{port}")
    finally:
        loop.call_soon_threadsafe(listener.close)


def test_arriving_later_moves_time_from_tpot_to_ttft(serving, keep):
    cell, client, prompts, _ = serving
    found = {}
    for delay_ms in (0, 50, 100, 200):
        with held_back(client.target, delay_ms / 1000) as target:
            found[delay_ms] = ours(replace(client, target=target), LONG, prompts.timed(LONG))
        keep(cell, LONG, f"attnsweep held back {delay_ms} ms", found[delay_ms])

    later = {key: found[50][key] / found[0][key] for key in (*METRICS, "median_ttft_ms")}
    assert later["output_throughput"] == pytest.approx(1, rel=MOST_PERCENT / 100)
    assert later["median_tpot_ms"] < 0.9
    assert later["median_ttft_ms"] > 1.5
