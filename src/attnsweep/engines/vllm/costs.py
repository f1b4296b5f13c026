"""What a vLLM server costs to start and to run."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import msgspec

from attnsweep.base.errors import MachineError, UserError
from attnsweep.base.files import write_file
from attnsweep.engines import checkpoint
from attnsweep.engines.memory import SPLITS, number_of
from attnsweep.engines.parts import Demand, Needs, Pace, Sizing
from attnsweep.engines.vllm import defaults, memory, starting
from attnsweep.models import hub
from attnsweep.models.dimensions import dimensions_of
from attnsweep.models.shapes import is_shape, shape_config
from attnsweep.schema.suite import Setup

_PARALLEL_FLAGS = tuple(f"--{kind}-parallel-size" for kind in SPLITS)
# What a server reaches on an H100, roughly.
_BYTES_PER_S, _FLOPS = 2.6e12, 6.5e14
_START_S, _TRACE_S_PER_LAYER, _DRAFT_START_S, _CODEGEN_S = 10.0, 0.28, 3.0, 4.5
_IMPORT_S, _KERNELS_S = 15.0, 45.0
_WEIGHTS_S, _CACHE_HELD_S, _CAPTURE_S = 15.0, 2.0, 3.0
_TRACE_S, _EAGER_TRACE_S = 1.7, 3.0
_HOST_BOUND = ("host", "once_s", "start_s", "first_start_s", "weights_start_s", "cache_held_s")
_STARTS_KEPT = 5
_COLD = " that has yet to compile vLLM's kernels"
_DRAFT_STEP_S = 0.0003
_EAGER_STEP_S_PER_LAYER = 0.0006


def gpus(setup: Setup) -> int:
    return math.prod(size for flag in _PARALLEL_FLAGS if isinstance(size := setup.args.get(flag), int))


def pace(setup: Setup, forked: bool) -> Pace:
    """A start is bound by the host, and H100s' hosts differ twofold. So this one's last starts scale it."""
    usual = _usual_pace(setup, forked)
    if usual == Pace() or not (ratios := _start_ratios(setup)):
        return usual
    scaled = {name: getattr(usual, name) * median(ratios) for name in _HOST_BOUND}
    return dataclasses.replace(usual, basis="an H100, and starts like this machine's last", **scaled)


def remember_start(setup: Setup, times: float) -> None:
    if _usual_pace(setup, forked=True) != Pace():
        ratios = [*_start_ratios(setup), times]
        with contextlib.suppress(MachineError):
            write_file(_starts_file(setup), msgspec.json.encode(ratios[-_STARTS_KEPT:]))


def _starts_file(setup: Setup) -> Path:
    return starting.cache_root(dict(os.environ) | setup.env) / "attnsweep-starts.json"


def _start_ratios(setup: Setup) -> list[float]:
    try:
        return msgspec.json.decode(_starts_file(setup).read_bytes(), type=list[float])
    except (OSError, msgspec.DecodeError):
        return []


def _usual_pace(setup: Setup, forked: bool) -> Pace:
    speculation, cards = setup.speculation, gpus(setup)
    try:
        size, draft = checkpoint.size(setup), None
        if speculation and speculation.model:
            draft = dimensions_of(checkpoint.draft_config(speculation), speculation.model)
    except UserError:
        return Pace()
    # Unless they are forked, the API server and the engine each import vLLM.
    start_s = _START_S + size.layers * _TRACE_S_PER_LAYER + (0 if forked else 2 * _IMPORT_S)
    expert_bytes = size.expert_parameters * size.weight_bits / 8
    step_s = (size.weight_bytes - expert_bytes) / _BYTES_PER_S / cards
    if is_eager := setup.options.get("cuda_graphs") == "off":
        step_s = max(step_s, size.layers * _EAGER_STEP_S_PER_LAYER)
    if speculation and draft:
        start_s += _DRAFT_START_S + draft.layers * _TRACE_S_PER_LAYER
        step_s += speculation.tokens * (draft.weight_bytes / _BYTES_PER_S + _DRAFT_STEP_S)
    cache_bytes = size.kv_values_per_token * (1 if setup.options.get("kv_cache", "").startswith("fp8") else 2)
    compiled = starting.triton_cache(dict(os.environ) | setup.env).is_dir()
    return Pace(
        basis=f"an H100{'' if compiled else _COLD}. On a slow host, starts take twice as long",
        once_s=(_IMPORT_S if forked else 0) + (0 if compiled else _KERNELS_S),
        start_s=start_s,
        first_start_s=start_s + _CODEGEN_S * (2 if draft else 1),
        weights_start_s=_WEIGHTS_S,
        cache_held_s=_CACHE_HELD_S + (0 if is_eager else _CAPTURE_S),
        trace_s=_EAGER_TRACE_S if is_eager else _TRACE_S,
        step_s=step_s,
        step_s_per_cached_token=cache_bytes / _BYTES_PER_S / cards,
        prefill_s_per_token=2 * size.active_parameters / _FLOPS / cards,
        prefill_s_per_token_pair=2 * size.layers * size.query_heads * size.head_size / _FLOPS / cards,
        tokens_per_step=(speculation.acceptance_length if speculation else None) or 1.0,
        experts_s=expert_bytes / _BYTES_PER_S / cards,
        expert_share=size.active_expert_parameters / max(1, size.expert_parameters),
    )


def context_limit(setup: Setup) -> int | None:
    if given := given_context(setup):
        return given
    if is_shape(setup.model):
        return int(shape_config(setup.model)["max_position_embeddings"])
    return None if "--hf-overrides" in setup.args else hub.config_context_limit(checkpoint.config(setup))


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


SIZING = Sizing(
    context_limit=context_limit,
    prefill_chunk=prefill_chunk,
    gpus=gpus,
    pace=pace,
    remember_start=remember_start,
    memory_notes=_memory_notes,
)
