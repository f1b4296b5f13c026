"""What a vLLM server's flags make of its cards' memory."""

import math
import re
from collections.abc import Sequence

from attnsweep.engines import memory
from attnsweep.engines.memory import GIB, SPLITS, Footprint
from attnsweep.engines.parts import Demand
from attnsweep.engines.vllm import tested
from attnsweep.schema.suite import Setup

# What is neither weights nor cache, on an H100. Given the whole card, vLLM also leaves room for the CUDA
# context, its graphs and a margin. Given a share, it takes only activations out of the share.
WORKING_BYTES, _WORKING_BYTES_IN_A_SHARE = 3.75 * GIB, 1.25 * GIB
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def footprint(setup: Setup) -> Footprint:
    args, cache = setup.args, memory.cache_dtype(setup)
    limits = (flag for flag in ("--kv-cache-memory-bytes", "--gpu-memory-utilization") if args.get(flag))
    return Footprint(
        models=memory.models_of(setup, "--hf-overrides"),
        splits={kind: _number(setup, f"--{kind}-parallel-size", 1) for kind in (*SPLITS, "decode-context")},
        cache_dtypes=tested.KV_CACHE_RECIPES.get(cache, (cache, cache)),
        value_bytes=memory.value_bytes(setup),
        working_bytes=WORKING_BYTES,
        working_bytes_in_a_share=_WORKING_BYTES_IN_A_SHARE,
        share=_number(setup, "--gpu-memory-utilization", 1),
        most_requests=_number(setup, "--max-num-seqs", math.inf),
        offloaded_bytes=_number(setup, "--cpu-offload-gb", 0) * GIB,
        keeps_past_windows=bool(args.get("--disable-hybrid-kv-cache-manager")),
        fixed_cache_bytes=_number(setup, "--kv-cache-memory-bytes", 0),
        limit=next((f"{flag} {args[flag]}" for flag in limits), ""),
    )


def memory_notes(
    setup: Setup, context: int, chunk: int, demands: Sequence[Demand], cards: Sequence[str], free_bytes: int
) -> list[str]:
    return memory.memory_notes(lambda: footprint(setup), context, chunk, demands, cards, free_bytes)


def _number(setup: Setup, flag: str, default: float) -> float:
    return default if (number := number_of(setup.args.get(flag))) is None else number


def number_of(value: object) -> float | None:
    """As vLLM reads it: 8g is decimal and 8G binary. What it would refuse is left for it to refuse."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)([kmgKMG]?)", str(value))
    return float(found[1]) * _SUFFIXES[found[2]] if found else None
