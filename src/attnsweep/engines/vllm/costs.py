"""What a vLLM server costs to start and to run."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path

from attnsweep.engines import checkpoint
from attnsweep.engines.memory import SPLITS, number_of
from attnsweep.engines.pace import Paces, serving_pace, sizes
from attnsweep.engines.parts import Demand, Needs, Pace, Sizing
from attnsweep.engines.vllm import defaults, memory, starting
from attnsweep.schema.suite import Setup

_PARALLEL_FLAGS = tuple(f"--{kind}-parallel-size" for kind in SPLITS)
_START_S, _TRACE_S_PER_LAYER, _DRAFT_START_S, _CODEGEN_S = 10.0, 0.28, 3.0, 4.5
_IMPORT_S, _KERNELS_S = 15.0, 45.0
_WEIGHTS_S = 5.0
_TRACE_S, _EAGER_TRACE_S = 1.7, 3.0
_COLD = " that has yet to compile vLLM's kernels"


def gpus(setup: Setup) -> int:
    return math.prod(size for flag in _PARALLEL_FLAGS if isinstance(size := setup.args.get(flag), int))


def _cache_root(setup: Setup) -> Path:
    return starting.cache_root(dict(os.environ) | setup.env)


def _usual_pace(setup: Setup, forked: bool) -> Pace:
    if not (serving := serving_pace(setup, gpus(setup))):
        return Pace()
    size, draft = sizes(setup)
    # Unless they are forked, the API server and the engine each import vLLM.
    start_s = _START_S + size.layers * _TRACE_S_PER_LAYER + (0 if forked else 2 * _IMPORT_S)
    if draft:
        start_s += _DRAFT_START_S + draft.layers * _TRACE_S_PER_LAYER
    is_eager = setup.options.get("cuda_graphs") == "off"
    compiled = starting.triton_cache(dict(os.environ) | setup.env).is_dir()
    return dataclasses.replace(
        serving,
        basis=f"an H100{'' if compiled else _COLD}. On a slow host, starts take twice as long",
        once_s=(_IMPORT_S if forked else 0) + (0 if compiled else _KERNELS_S),
        start_s=start_s,
        first_start_s=start_s + _CODEGEN_S * (2 if draft else 1),
        weights_start_s=_WEIGHTS_S,
        trace_s=_EAGER_TRACE_S if is_eager else _TRACE_S,
    )


def context_limit(setup: Setup) -> int | None:
    return given_context(setup) or checkpoint.own_context(setup, "--hf-overrides")


def prefill_chunk(setup: Setup) -> int:
    """Unless it is given, an H100's. A server that has started says its own."""
    return _tokens(setup, "--max-num-batched-tokens") or defaults.H100_CHUNK


def given_context(setup: Setup) -> int | None:
    return _tokens(setup, "--max-model-len")


def _tokens(setup: Setup, flag: str) -> int | None:
    return round(number_of(setup.args.get(flag)) or 0) or None


def _memory_notes(
    setup: Setup, needs: Needs, demands: Sequence[Demand], cards: Sequence[str], free_bytes: int
) -> list[str]:
    # vLLM starts only if one request of the whole context fits. With auto it shortens the context.
    is_fixed = setup.args.get("--max-model-len", "auto") not in ("auto", -1)
    context = (context_limit(setup) if is_fixed else None) or needs.context
    usual = defaults.prefill_chunk(cards[0], free_bytes) if cards and free_bytes else defaults.H100_CHUNK
    chunk = _tokens(setup, "--max-num-batched-tokens") or usual
    return memory.memory_notes(setup, context, chunk, demands, cards, free_bytes)


_PACES = Paces(_usual_pace, _cache_root)
SIZING = Sizing(
    context_limit=context_limit,
    prefill_chunk=prefill_chunk,
    gpus=gpus,
    pace=_PACES.pace,
    remember_start=_PACES.remember_start,
    memory_notes=_memory_notes,
)
