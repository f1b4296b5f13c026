"""A sweep's own requests and client on servers of the published comparison. Needs a GPU.

In steady state, neither the form of the prompts nor their time on the way may move the figures. Beside
`vllm bench serve`, which has no steady state, the points are those at which its requests form no waves of
long prompts. Turns go in the order A B C C B A on one server, so that drift favours none. ATTNSWEEP_OUT keeps
each turn's figures, as agreement.csv.
"""

import asyncio
import contextlib
import functools
import json
import shutil
import threading
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from agreement import MOST_PERCENT, gaps_from_first, keeper, ours, served
from support import free_port

from attnsweep.client.target import Target
from attnsweep.config.runner import load_runner, select_cells
from attnsweep.engines.base import HOST, Command
from attnsweep.engines.known import ENGINES
from attnsweep.machine.gpu import Cards
from attnsweep.models.shapes import model_location
from attnsweep.servers.server import Servers
from attnsweep.workloads.requests import Sample

TEXT = "dataset: text, output_len: 256"
RUNNER = load_runner(
    "fp8-backends",
    [
        "workloads={}",
        f"workloads.chat={{{TEXT}, input_len: 1024, concurrency: 32, requests: 64}}",
        f"workloads.long={{{TEXT}, input_len: 16384, concurrency: 8, requests: 8}}",
        f"workloads.waves={{{TEXT}, input_len: 1024, concurrency: [1, 32], requests: [2, 64], steady: off}}",
        f"workloads.paced={{{TEXT}, input_len: 1024, rate: 16, arrivals: even, requests: 96, steady: off}}",
    ],
)
SUITE, ENGINE = RUNNER.suite, ENGINES["vllm"]
CELLS = select_cells(SUITE, ["kv_cache=fp8", "speculation=off", "cuda_graphs=on"])
STEADY = [point for point in SUITE.points if point.load.steady]
FROM_IDLE = [point for point in SUITE.points if not point.load.steady]
PEER = "vllm bench serve"

pytestmark = [
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not (Cards().names and shutil.which("vllm")), reason="needs a GPU, and vllm on PATH"),
]


@pytest.fixture(scope="module")
def servers():
    with contextlib.closing(Servers(True, SUITE.timeouts.start_s, print)) as started:
        yield started


@pytest.fixture(scope="module", params=CELLS, ids=lambda cell: cell.labels["attention"])
def serving(request, servers):
    with served(RUNNER, request.param, servers) as (client, prompts, command):
        yield request.param, client, prompts, functools.partial(run_vllm, servers, command)


@pytest.fixture(scope="module")
def keep():
    return keeper("agreement.csv")


def run_vllm(servers, like, words):
    """Forked from the servers' parent, which saves importing vLLM for every turn."""
    with servers.start(Command([like.argv[0], *words], like.env), ENGINE.starting, {}) as process:
        assert process.exit_code(SUITE.timeouts.start_s) == 0, process.log()


def theirs(vllm, client, point, result):
    flags = {
        "base-url": client.target.base_url,
        "model": client.model,
        "tokenizer": model_location(SUITE.model),
        "random-input-len": point.workload.input_len[0],
        "random-output-len": point.workload.output_len[0],
        "num-prompts": point.load.requests,
        "temperature": 0,
        "result-filename": result,
    } | (
        {"request-rate": point.load.rate, "burstiness": "inf"}
        if point.load.rate
        else {"max-concurrency": point.load.concurrency}
    )
    command = ["bench", "serve", "--ignore-eos", "--save-result", "--disable-tqdm"]
    vllm([*command, *(f"--{name}={value}" for name, value in flags.items())])
    return json.loads(result.read_text())


@pytest.mark.parametrize("point", FROM_IDLE, ids=lambda point: point.name)
def test_both_clients_find_the_same(serving, point, keep, tmp_path, record_property):
    cell, client, prompts, vllm = serving
    as_text = replace(prompts, as_text=True).draw(point)
    clients = {
        PEER: lambda: theirs(vllm, client, point, tmp_path / "result.json"),
        "token ids": lambda: ours(client, point, prompts.sample(point)),
        "text": lambda: ours(client, point, as_text),
    }
    ours(client, point, Sample(prompts.warm_up(point)))
    record_property("figures", gaps := gaps_from_first(clients, cell, point, keep))
    assert max(map(abs, gaps.values())) <= MOST_PERCENT, gaps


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


@pytest.mark.parametrize("point", STEADY, ids=lambda point: point.name)
def test_in_steady_state_neither_text_nor_a_delay_moves_the_figures(serving, point, keep, record_property):
    cell, client, prompts, _ = serving
    as_text = replace(prompts, as_text=True).draw(point)
    with held_back(client.target, 0.1) as relay:
        clients = {
            "token ids": lambda: ours(client, point, prompts.sample(point)),
            "text": lambda: ours(client, point, as_text),
            "held back 100 ms": lambda: ours(replace(client, target=relay), point, prompts.sample(point)),
        }
        gaps = gaps_from_first(clients, cell, point, keep)
    record_property("figures", dict(gaps))
    del gaps["held back 100 ms: output_throughput, %"]  # a slot that waits makes no tokens
    assert max(map(abs, gaps.values())) <= MOST_PERCENT, gaps
