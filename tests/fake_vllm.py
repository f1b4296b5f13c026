"""Stands in for the `vllm` command: the scripted server, with the log of a real one that had such flags."""

import asyncio
import gc
import gzip
import importlib.util
import json
import os
import signal
import sys
import time
from pathlib import Path

import scripted_server
from aiohttp import web
from replaying import Replay


def slowed(path, times):
    trace = json.loads(gzip.decompress(path.read_bytes()))
    timed = [event for event in trace["traceEvents"] if "dur" in event]
    start = timed[0]["ts"]
    for event in timed:
        event.update(ts=start + (event["ts"] - start) * times, dur=event["dur"] * times)
    return gzip.compress(json.dumps(trace).encode(), 1)


class Profiler:
    """Writes a real trace soon after each start, and like vLLM takes no second start before a stop."""

    def __init__(self, config, backend):
        self.folder, self.writing = Path(config["torch_profiler_dir"]), None
        self.packs = config.get("torch_profiler_use_gzip", True)
        self.trace = Path(__file__).parent / "data" / "traces" / f"{backend}-fp8.trace.json.gz"
        self.fault = os.environ.get("FAKE_PROFILER")
        self.packed = slowed(self.trace, 100) if self.fault == "slow" else self.trace.read_bytes()

    async def start(self, _request):
        if self.fault == "die":
            os._exit(1)
        if self.writing:
            return web.json_response({"error": "A profiling session is already active."}, status=409)
        self.writing = asyncio.create_task(self.write())
        return web.Response()

    async def write(self):
        await asyncio.sleep(0.02)
        if self.fault == "damaged":
            (self.folder / "rank0.pt.trace.json.gz").write_bytes(self.packed[:999])
        elif self.fault != "silent" and self.packs:
            (self.folder / "rank0.pt.trace.json.gz").write_bytes(self.packed)
        elif self.fault != "silent":
            (self.folder / "rank0.pt.trace.json").write_bytes(gzip.decompress(self.packed))

    async def stop(self, _request):
        await self.writing
        self.writing = None
        return web.Response()


def happened(event, *more):
    """For a test to follow what every process did with the GPU, in order."""
    if path := os.environ.get("FAKE_EVENTS"):
        with Path(path).open("a") as file:
            file.write(json.dumps([event, os.getpid(), *more]) + "\n")


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


class Cache:
    """Held only while it is awake, as by a server with attnsweep's worker."""

    def __init__(self, size):
        self.size, self.is_held = size, False
        assert importlib.util.find_spec("attnsweep_worker")

    def take(self):
        self.is_held = True
        happened("cache", self.size)

    async def release(self, _request):
        self.is_held = False
        happened("cache", 0)
        return web.Response()

    async def wake(self, _request):
        self.take()
        return web.json_response({"status": "awake"})

    async def sleep(self, _request):
        return web.Response()

    def routes(self):
        paths = {"/sleep": self.sleep, "/release_kv_cache_memory": self.release, "/wake_up": self.wake}
        return [web.post(path, handler) for path, handler in paths.items()]


def hold_weights(folder):
    if os.environ.get("FAKE_PRELOAD") == "crash":
        sys.exit("RuntimeError: no weights here")
    happened("weights", "attnsweep_holder" in sys.modules)
    Path(folder, "ready").touch()
    signal.pause()


def main():
    arguments = sys.argv[1:]
    assert gc.isenabled()  # its parent imports with the collector off

    def flag(name):
        return arguments[arguments.index(name) + 1] if name in arguments else None

    if arguments[0] == "preload":
        hold_weights(flag("--weight-cache-socket-dir"))
    happened("start")
    if flag("--load-format") == "ipc_cache":
        wait_for(Path(json.loads(flag("--model-loader-extra-config"))["socket_dir"], "ready"))
    backend, speculative = (
        flag("--attention-backend").lower(),
        json.loads(flag("--speculative-config") or "null"),
    )
    name = f"{backend}-{flag('--kv-cache-dtype')}{'-ngram' if speculative else ''}"
    path = Path(__file__).parent / "data" / "logs" / f"{os.environ.get('FAKE_LOG', name)}.log"
    if name == "flash_attn-fp8_e5m2":
        path = path.with_stem(f"{name}-refused")
        arguments += ["--fault", "crash"]
    if flag("--gpu-memory-utilization") == "0.01":  # it shares the GPU
        fault, _, once = os.environ.get("FAKE_FAULT_BESIDE_OTHERS", "none").partition(" once in ")
        if backend == "flashinfer" and not (once and Path(once).exists()):
            arguments += ["--fault", fault]
            once and Path(once).touch()
        arguments += os.environ.get("FAKE_BESIDE_OTHERS", "").split()
    with path.open(encoding="utf-8", newline="") as log:
        print(log.read(), f"preloaded: {'vllm.entrypoints.cli.serve' in sys.modules}", flush=True)
    cache = Cache(int(flag("--kv-cache-memory-bytes"))) if flag("--worker-cls") else None
    routes = cache.routes() if cache else []

    @web.middleware
    async def watched(request, handler):
        if request.path in ("/v1/completions", "/inference/v1/generate"):
            happened("request")
            assert cache is None or cache.is_held
        return await handler(request)

    if config := json.loads(flag("--profiler-config") or "null"):
        profiler = Profiler(config, backend)
        routes += [web.post("/start_profile", profiler.start), web.post("/stop_profile", profiler.stop)]
    middlewares = [watched]
    if (
        speculative
        and "--enable-trace-replay" in arguments
        and flag("--load-format") in ("dummy", "ipc_cache")
    ):
        middlewares.append(Replay(float(os.environ.get("FAKE_VERIFY_MS", "2"))).middleware)
    elif speculative:
        arguments += ["--drafts", "3.54", *os.environ.get("FAKE_SIMULATED", "").split()]
    scripted_server.main(arguments, routes, middlewares)
