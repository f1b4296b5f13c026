"""What a vLLM server costs to start and to run, and how to compile for one ahead of time."""

import math
import os
from pathlib import Path

from msgspec.structs import replace

from attnsweep.engines.base import Filler, Pace
from attnsweep.engines.dimensions import dimensions
from attnsweep.errors import UserError
from attnsweep.suite.model import Setup

_PARALLEL_FLAGS = ("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size")
_WORKING_BYTES = 3 << 30  # activations and the CUDA context
_MODEL_COMPILED, _ALL_COMPILED = "Initial profiling/warmup run took", "memory for KV Cache as specified"
# What a server reaches on an H100, roughly.
_BYTES_PER_S, _FLOPS = 2.6e12, 6.5e14
_FORKED_START_S, _PLAIN_START_S, _COMPILE_S = 12.0, 38.0, 18.0
_EAGER_STEP_S_PER_LAYER = 0.0005


def gpus(setup: Setup) -> int:
    return math.prod(size for flag in _PARALLEL_FLAGS if isinstance(size := setup.args.get(flag), int))


def pace(setup: Setup, forked: bool) -> Pace:
    try:
        size = dimensions(setup.model)
    except UserError:
        return Pace()
    start_s, cards = _FORKED_START_S if forked else _PLAIN_START_S, gpus(setup)
    launch_bound_s = size.layers * _EAGER_STEP_S_PER_LAYER if setup.options.get("cuda_graphs") == "off" else 0
    return Pace(
        basis="an H100",
        start_s=start_s,
        first_start_s=start_s + _COMPILE_S,
        step_s=max(2 * size.parameters / _BYTES_PER_S / cards, launch_bound_s),
        step_s_per_cached_token=2 * size.kv_values_per_token / _BYTES_PER_S / cards,
        prefill_s_per_token=2 * size.parameters / _FLOPS / cards,
    )


def filler(setup: Setup) -> Filler | None:
    """The same server with no room for a KV cache. Neither flag is part of the compile cache's key."""
    env = dict(os.environ) | setup.env
    if gpus(setup) > 1 or setup.args.get("--enforce-eager") or env.get("VLLM_DISABLE_COMPILE_CACHE") == "1":
        return None
    draft = setup.speculation.model if setup.speculation else None
    try:
        parameters = sum(dimensions(model).parameters for model in filter(None, [setup.model, draft]))
    except UserError:
        return None
    usual_cache = Path(env.get("XDG_CACHE_HOME") or "~/.cache", "vllm")
    return Filler(
        replace(
            setup, args=setup.args | {"--gpu-memory-utilization": 0.01, "--kv-cache-memory-bytes": 1 << 20}
        ),
        memory_bytes=2 * parameters + _WORKING_BYTES,
        cache=Path(env.get("VLLM_CACHE_ROOT") or usual_cache).expanduser(),
        # Between the two lines it compiles sampling kernels, into a cache that no later launch reads.
        done=_ALL_COMPILED if draft else f"{_MODEL_COMPILED}|{_ALL_COMPILED}",
    )
