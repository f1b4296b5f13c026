"""Stands in for the `vllm` command: the scripted server, with the log of a real one that had such flags."""

import asyncio
import gzip
import json
import os
import sys
from pathlib import Path

import scripted_server
from aiohttp import web


def slowed(path, times):
    trace = json.loads(gzip.decompress(path.read_bytes()))
    timed = [event for event in trace["traceEvents"] if "dur" in event]
    start = timed[0]["ts"]
    for event in timed:
        event.update(ts=start + (event["ts"] - start) * times, dur=event["dur"] * times)
    return gzip.compress(json.dumps(trace).encode(), 1)


class Profiler:
    """Writes a real trace soon after each start, and like vLLM takes no second start before a stop."""

    def __init__(self, folder, backend):
        self.folder, self.writing = Path(folder), None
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
        elif self.fault != "silent":
            (self.folder / "rank0.pt.trace.json.gz").write_bytes(self.packed)

    async def stop(self, _request):
        await self.writing
        self.writing = None
        return web.Response()


def main():
    arguments = sys.argv[1:]

    def flag(name):
        return arguments[arguments.index(name) + 1] if name in arguments else None

    backend, speculative = (
        flag("--attention-backend").lower(),
        json.loads(flag("--speculative-config") or "null"),
    )
    name = f"{backend}-{flag('--kv-cache-dtype')}{'-ngram' if speculative else ''}"
    path = Path(__file__).parent / "data" / "logs" / f"{os.environ.get('FAKE_LOG', name)}.log"
    if name == "flash_attn-fp8_e5m2":
        path = path.with_stem(f"{name}-refused")
        arguments += ["--fault", "crash"]
    if flag("--kv-cache-memory-bytes") and backend == "flashinfer":
        arguments += ["--fault", os.environ.get("FAKE_FAULT_BESIDE_OTHERS", "none")]
    with path.open(encoding="utf-8", newline="") as log:
        print(log.read(), f"preloaded: {'vllm.entrypoints.cli.serve' in sys.modules}", flush=True)
    routes = []
    if config := json.loads(flag("--profiler-config") or "null"):
        profiler = Profiler(config["torch_profiler_dir"], backend)
        routes = [web.post("/start_profile", profiler.start), web.post("/stop_profile", profiler.stop)]
    scripted_server.main([*(["--drafts", "3.54"] if speculative else []), *arguments], routes)
