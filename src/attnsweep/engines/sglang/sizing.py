"""What an SGLang server takes of its cards, and what it costs to start."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path

from attnsweep.engines import checkpoint, memory
from attnsweep.engines.memory import GIB, Footprint, flag_number
from attnsweep.engines.pace import Paces, serving_pace
from attnsweep.engines.parts import Demand, Needs, Pace, Sizing
from attnsweep.engines.sglang import names
from attnsweep.engines.sglang.flags import MOST_REQUESTS, OVERRIDES_FLAG
from attnsweep.schema.suite import Setup

_SPLITS = {"tensor": "--tp-size", "pipeline": "--pp-size", "data": "--dp-size"}
TOKENS_FLAG, SHARE_FLAG = "--max-total-tokens", "--mem-fraction-static"
_RESERVED_BYTES = 13 * GIB  # that it keeps from the cache on an H100, unless it is told its share
WORKING_BYTES = 7 * GIB  # an 8B's context and graphs take 3 of these, and the rest is for activations
_H100_CHUNK = 8192
_WITH_MIXED_STEPS = ("off", "eagle", "eagle3", "mtp", "dflash", "dspark")
# For an 8B on an H100. It imports itself twice, and captures graphs for decode and for prefill.
_START_S, _CAPTURE_S, _DRAFT_START_S, _TRACE_S = 35.0, 20.0, 10.0, 5.0
_KERNELS_S = 120.0  # its own take 40 s to compile, and the rest is a guess at FlashInfer's


def gpus(setup: Setup) -> int:
    return math.prod(max(1, int(size)) for size in _splits(setup).values())


def context_limit(setup: Setup) -> int | None:
    return given_context(setup) or checkpoint.own_context(setup, OVERRIDES_FLAG)


def given_context(setup: Setup) -> int | None:
    return int(flag_number(setup, "--context-length", 0)) or None


def prefill_chunk(setup: Setup) -> int:
    """Unless it is given, an H100's. -1 turns chunks off."""
    is_off = str(setup.args.get("--chunked-prefill-size")) == "-1"
    return 0 if is_off else int(flag_number(setup, "--chunked-prefill-size", _H100_CHUNK))


def _prefills_alone(setup: Setup) -> bool:
    """Whatever it is asked, most methods of speculation turn mixed steps off."""
    given = setup.args.get("--speculative-algorithm")
    method = setup.speculation.method if setup.speculation else names.method(given and str(given))
    return not (setup.args.get("--enable-mixed-chunk") and method in _WITH_MIXED_STEPS)


def footprint(setup: Setup) -> Footprint:
    args, share = setup.args, flag_number(setup, SHARE_FLAG, 0)
    return Footprint(
        models=memory.models_of(setup, OVERRIDES_FLAG),
        splits=_splits(setup),
        cache_dtypes=[memory.cache_dtype(setup).removeprefix("mx").replace("fp4_mx", "nvfp4")] * 2,
        value_bytes=memory.value_bytes(setup),
        working_bytes=WORKING_BYTES if share else _RESERVED_BYTES,
        share=share or 1,
        most_requests=flag_number(setup, "--max-running-requests", MOST_REQUESTS),
        offloaded_bytes=flag_number(setup, "--cpu-offload-gb", 0) * GIB,
        most_cache_tokens=int(flag_number(setup, TOKENS_FLAG, 0)),
        limit=next((f"{flag} {args[flag]}" for flag in (TOKENS_FLAG, SHARE_FLAG) if args.get(flag)), ""),
    )


def _memory_notes(
    setup: Setup, needs: Needs, demands: Sequence[Demand], cards: Sequence[str], free_bytes: int
) -> list[str]:
    """It starts with any cache, so only the workloads' own requests must fit."""
    chunk = prefill_chunk(setup)
    return memory.memory_notes(lambda: footprint(setup), needs.context, chunk, demands, cards, free_bytes)


def _splits(setup: Setup) -> dict[str, float]:
    """With attention that is data-parallel, the replicas are within the tensor-parallel group."""
    splits = {kind: flag_number(setup, flag, 1) for kind, flag in _SPLITS.items()}
    return splits | ({"data": 1} if setup.args.get("--enable-dp-attention") else {})


def cache_root(setup: Setup) -> Path:
    return Path((dict(os.environ) | setup.env).get("SGLANG_CACHE_DIR") or "~/.cache/sglang").expanduser()


def _usual_pace(setup: Setup, forked: bool) -> Pace:
    if not (serving := serving_pace(setup, gpus(setup))):
        return Pace()
    start_s = _START_S + (0 if setup.options.get("cuda_graphs") == "off" else _CAPTURE_S)
    start_s += _DRAFT_START_S if setup.speculation else 0
    return dataclasses.replace(
        serving,
        basis="an H100, and starts like SGLang's on a 16-core Xeon",
        once_s=0 if cache_root(setup).is_dir() else _KERNELS_S,
        start_s=start_s,
        first_start_s=start_s,
        trace_s=_TRACE_S,
    )


_PACES = Paces(_usual_pace, cache_root)
SIZING = Sizing(
    context_limit=context_limit,
    prefill_chunk=prefill_chunk,
    prefills_alone=_prefills_alone,
    gpus=gpus,
    pace=_PACES.pace,
    remember_start=_PACES.remember_start,
    memory_notes=_memory_notes,
)
