"""Imported before a forked `vllm serve` that shares its GPU.

Its `/server_info` would spend over a second listing the host's packages and devices, while the whole group
waits. Only the config in that answer is read.
"""

import contextlib
from types import SimpleNamespace

with contextlib.suppress(ImportError):
    from vllm import collect_env

    collect_env.get_env_info = lambda: SimpleNamespace(_asdict=dict)
