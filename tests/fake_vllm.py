"""Stands in for the `vllm` command: the scripted server, with the log of a real one that had such flags."""

import json
import os
import sys
from pathlib import Path

import scripted_server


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
    with path.open(encoding="utf-8", newline="") as log:
        print(log.read(), f"preloaded: {'vllm.entrypoints.cli.serve' in sys.modules}", flush=True)
    scripted_server.main([*(["--drafts", "3.54"] if speculative else []), *arguments])
