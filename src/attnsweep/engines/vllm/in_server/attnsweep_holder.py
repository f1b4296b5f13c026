"""Imported before a forked `vllm preload`, which then holds the weights itself.

It would spawn one child for that, and every server would wait while the child imported vLLM again.
"""

import sys
from multiprocessing.context import SpawnProcess

import attnsweep_sampler

_spawn = SpawnProcess.start


def _start(process: SpawnProcess) -> None:
    if process.name.startswith("vllm-weight-cache-"):
        process.run()
    else:
        _spawn(process)


SpawnProcess.start = _start  # type: ignore[assignment,method-assign]
attnsweep_sampler.compile_ahead(sys.argv[sys.argv.index("--weight-cache-socket-dir") + 1])
