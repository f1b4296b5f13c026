"""Two clients in turn on one real server, and how far apart their figures are."""

import contextlib
import os
import time
from pathlib import Path
from statistics import geometric_mean

from support import free_port

from attnsweep.client.measure import Client
from attnsweep.client.pipes import ClientOptions
from attnsweep.client.target import Target
from attnsweep.engines.base import HOST
from attnsweep.engines.known import engine_of
from attnsweep.machine.gpu import Cards
from attnsweep.measuring.inputs import prepare
from attnsweep.metrics.figures import window_figures
from attnsweep.metrics.steady import steady_window, unsteadiness
from attnsweep.schema.metrics import HEADLINE
from attnsweep.servers.health import is_ready
from attnsweep.store.csvtext import to_csv

METRICS, MOST_PERCENT = ("output_throughput", "median_tpot_ms"), 2
KEPT = ("completed", "total_input_tokens", "total_output_tokens", *HEADLINE, "mean_tpot_ms", "mean_ttft_ms")


@contextlib.contextmanager
def served(runner, cell, servers):
    """A client of the cell's server, its prompts, and its command."""
    engine, port, cards = engine_of(cell.setup), free_port(), Cards()
    inputs, setup, idle = prepare(runner, [cell]), engine.install(cell.setup, print), cards.idle()
    setup = engine.host.equip({cell.name: setup}, cards.driver)[cell.name]
    prompts, target = inputs.prompts[cell.name], Target(base_url=f"http://{HOST}:{port}")
    command = engine.command(setup, inputs.needs[cell.name], port)
    with servers.start(command, engine.starting, {}) as server:
        began = time.monotonic()
        while not is_ready(server, target, time.monotonic() - began, runner.suite.timeouts.start_s):
            time.sleep(0.2)
        yield Client(target, engine.served_name(setup), prompts.tokenizer, ClientOptions()), prompts, command
    cards.wait_until_idle(idle)


def keeper(file_name):
    """Saves after every turn, so that a run which is cut short still has its figures."""
    turns, out, gpu = [], os.environ.get("ATTNSWEEP_OUT"), " + ".join(Cards().names)

    def add(cell, point, client, result):
        turn = {"gpu": gpu, "cell": cell.name, "point": point.name, "client": client}
        turns.append(turn | {key: result[key] for key in KEPT})
        if out:
            Path(out).mkdir(parents=True, exist_ok=True)
            Path(out, file_name).write_text(to_csv(turns))

    return add


def ours(client, point, sample):
    measurement = client.measure(point.workload, point.load, sample.requests, sample.background)
    steady = steady_window(measurement, point.load)
    assert not list(unsteadiness(steady))
    return window_figures(measurement.records, measurement.duration_s, steady=steady)


def gaps_from_first(clients, cell, point, keep):
    """In percent, by client and metric. ATTNSWEEP_TURNS=1 gives each client one turn, not two."""
    found = {name: [] for name in clients}
    for name in [*clients, *reversed(clients)][: len(clients) * int(os.environ.get("ATTNSWEEP_TURNS", 2))]:
        found[name].append(result := clients[name]())
        keep(cell, point, name, result)
    tokens = {result["total_output_tokens"] for results in found.values() for result in results}
    assert tokens == {point.load.requests * point.workload.output_len[0]}
    first, *others = clients

    def mean(name, metric):
        return geometric_mean(result[metric] for result in found[name])

    return {
        f"{name}: {metric}, %": (mean(name, metric) / mean(first, metric) - 1) * 100
        for name in others
        for metric in METRICS
    }
