"""How long a sweep takes on a GPU, and whether the ways in which it saves time change a figure.

Each sweep is made once, however many tests need it. ATTNSWEEP_OUT keeps the run folders and the compile
caches, so a later command goes on from there.
"""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import free_port

from attnsweep.compare.contrasts import compare
from attnsweep.compare.runs import between_runs
from attnsweep.compare.winners import answers
from attnsweep.config.runner import load_runner
from attnsweep.engines.known import ENGINES
from attnsweep.engines.vllm.starting import triton_cache
from attnsweep.machine.gpu import Cards
from attnsweep.measuring.inputs import prepare
from attnsweep.models.shapes import model_location
from attnsweep.results.sources import open_results

RATE, PACE = "output_throughput", "median_tpot_ms"
CACHES = ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR")
RUN = [sys.executable, "-m", "attnsweep", "run"]

pytestmark = [
    pytest.mark.timeout(3600),
    pytest.mark.skipif(not (Cards().names and shutil.which("vllm")), reason="needs a GPU, and vllm on PATH"),
]


class Sweeps:
    def __init__(self, folder):
        self.folder = folder

    def env(self, caches):
        return os.environ | {name: str(self.folder / "caches" / caches / name) for name in CACHES}

    def seconds(self, name, commands, env):
        if not (kept := self.folder / f"{name}.seconds").exists():
            shutil.rmtree(self.folder / name, ignore_errors=True)  # or it would resume, and seem quick
            commands, began = list(commands), time.perf_counter()
            for command in commands:
                subprocess.run(command, check=True, env=env)
            kept.write_text(f"{time.perf_counter() - began:.1f}")
        return float(kept.read_text())

    def ours(self, name, *settings, runner="quick"):
        return self.seconds(name, [[*RUN, runner, "--out", self.folder / name, *settings]], self.env(runner))

    def theirs(self, name, *, warm):
        """Its warm caches are those that `quick` filled. FlashAttention 4's stays off, as vLLM leaves it."""
        commands = their_commands(self.folder / name)
        if not warm:
            return self.seconds(name, commands, self.env("theirs"))
        root = Path((env := self.env("quick"))["VLLM_CACHE_ROOT"])
        compiled = set(root.glob("torch_compile_cache/*"))
        seconds = self.seconds(name, commands, env | {"TRITON_CACHE_DIR": str(triton_cache(env))})
        assert set(root.glob("torch_compile_cache/*")) == compiled, "its servers missed the cache"
        return seconds

    def results(self, name, *settings):
        """Of `quick`, with warm caches."""
        self.ours("ours-cold")
        self.ours(name, *settings)
        return open_results(self.folder / name)

    def estimate_s(self, runner):
        command = [*RUN, runner, "--dry-run"]
        said = subprocess.run(command, check=True, env=self.env("never-used"), capture_output=True, text=True)
        clock = re.search(r"Estimated duration: about ([^,]+)", said.stdout)[1]
        return sum(
            int(n) * {"h": 3600, "min": 60, "s": 1}[unit] for n, unit in re.findall(r"(\d+) (\w+)", clock)
        )


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    folder = Path(os.environ.get("ATTNSWEEP_OUT") or tmp_path_factory.mktemp("sweep-time")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return Sweeps(folder)


def their_commands(out):
    """The same servers and load. Only its timed requests fill the server, and warm-ups stand for our ramp."""
    runner = load_runner("quick")
    suite, engine, port = runner.suite, ENGINES["vllm"], free_port()
    points = {
        point.name.replace("/", "-"): {
            "random_input_len": point.workload.input_len[0],
            "random_output_len": point.workload.output_len[0],
            "max_concurrency": point.load.concurrency,
            "num_prompts": max(point.load.requests, point.load.concurrency),
            "num_warmups": point.load.concurrency,
        }
        for point in suite.points
    }
    out.mkdir(parents=True)
    (out / "points.json").write_text(json.dumps(points))
    needs = prepare(runner, suite.cells).needs
    tokenizer = model_location(suite.tokenizer or suite.model)
    for cell in suite.cells:
        model = f"--model {engine.served_name(cell.setup)} --tokenizer {tokenizer}"
        flags = {
            "serve-cmd": shlex.join(engine.command(cell.setup, needs[cell.name], port).argv),
            "bench-cmd": f"vllm bench serve --port {port} --temperature 0 --ignore-eos {model}",
            "bench-params": out / "points.json",
            "num-runs": suite.launches,
            "output-dir": out,
            "experiment-name": cell.slug,
        }
        yield ["vllm", "bench", "sweep", "serve", *(f"--{name}={value}" for name, value in flags.items())]


@pytest.mark.parametrize(("caches", "times"), [("cold", 2), ("warm", 3)])
def test_quick_beside_vllms_own_sweep(sweeps, record_property, caches, times):
    sweeps.ours("ours-cold")
    ours_s, theirs_s = sweeps.ours(f"ours-{caches}"), sweeps.theirs(f"theirs-{caches}", warm=caches == "warm")
    record_property("figures", {"ours_s": ours_s, "theirs_s": theirs_s, "times": theirs_s / ours_s})
    assert theirs_s / ours_s >= times


def test_all_sixteen_cells(sweeps, record_property):
    estimate_s, wall_s = sweeps.estimate_s("fp8-backends"), sweeps.ours("matrix", runner="fp8-backends")
    allowed = {"graphs": 1, "graphs and n-gram": 2, "no graphs": 10}
    widest = dict.fromkeys(allowed, 0.0)
    for pair in compare(open_results(sweeps.folder / "matrix")).pairs:
        if pair.contrast.axis != "attention" or pair.context["kv_cache"] != "fp8":
            continue
        graphs, ngram = pair.context["cuda_graphs"] == "on", pair.context["speculation"] == "ngram"
        kind = "no graphs" if not graphs else "graphs and n-gram" if ngram else "graphs"
        widest[kind] = max(widest[kind], (pair.ratios[RATE].high / pair.ratios[RATE].value - 1) * 100)
    record_property("figures", {"minutes": wall_s / 60, "estimate": estimate_s / 60} | widest)
    assert wall_s <= 25 * 60
    assert estimate_s == pytest.approx(wall_s, rel=0.25)
    assert all(0 < widest[kind] <= allowed[kind] for kind in allowed), widest


def test_taking_turns_changes_no_ratio_and_no_figure_of_the_winner(sweeps, record_property):
    in_turns, alone = sweeps.results("ours-warm"), sweeps.results("alone", "--set", "side_by_side=off")
    pairs = zip(compare(in_turns).pairs, compare(alone).pairs, strict=True)
    ratios = [ours.ratios[RATE].value / theirs.ratios[RATE].value for ours, theirs in pairs]
    winner = answers(in_turns)[0].leader
    (same,) = [row for row in alone.at(winner.point) if row.cell.name == winner.cell.name]
    figures = [winner.deployed.mean(metric) / same.mean(metric) for metric in (RATE, PACE)]
    gaps = {"ratios_percent": widest_percent(ratios), "winner_percent": widest_percent(figures)}
    record_property("figures", gaps | {"shared_percent": (winner.mean(RATE) / same.mean(RATE) - 1) * 100})
    assert gaps["ratios_percent"] <= 0.5
    assert gaps["winner_percent"] <= 1


def test_forking_changes_no_figure(sweeps, record_property):
    forked = sweeps.results("alone", "--set", "side_by_side=off")
    plain = sweeps.results("plain", "--set", "side_by_side=off", "--set", "fork=off")
    ratios = [each.ratios[metric].value for each in between_runs(plain, forked) for metric in (RATE, PACE)]
    record_property("figures", {"percent": widest_percent(ratios)})
    assert widest_percent(ratios) <= 1


def widest_percent(ratios):
    return max(abs(math.log(each)) for each in ratios) * 100
