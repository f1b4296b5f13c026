"""Imported before a forked `vllm preload`, which then holds the weights itself.

It would spawn one child for that, and every server would wait while the child imported vLLM again.
"""

from multiprocessing.context import SpawnProcess

_spawn = SpawnProcess.start


def _start(process: SpawnProcess) -> None:
    if process.name.startswith("vllm-weight-cache-"):
        process.run()
    else:
        _spawn(process)


SpawnProcess.start = _start  # type: ignore[assignment,method-assign]
