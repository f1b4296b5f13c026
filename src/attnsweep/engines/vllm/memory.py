"""What a vLLM server's flags make of its cards' memory."""

import math
from collections.abc import Sequence

from attnsweep.engines import memory
from attnsweep.engines.memory import GIB, SPLITS, Footprint, flag_number
from attnsweep.engines.parts import Demand
from attnsweep.engines.vllm import tested
from attnsweep.schema.suite import Setup

# What is neither weights nor cache, on an H100. Given the whole card, vLLM also leaves room for the CUDA
# context, its graphs and a margin. Given a share, it takes only activations out of the share.
WORKING_BYTES, _WORKING_BYTES_IN_A_SHARE = 3.75 * GIB, 1.25 * GIB


def footprint(setup: Setup) -> Footprint:
    args, cache = setup.args, memory.cache_dtype(setup)
    limits = (flag for flag in ("--kv-cache-memory-bytes", "--gpu-memory-utilization") if args.get(flag))
    return Footprint(
        models=memory.models_of(setup, "--hf-overrides"),
        splits={
            kind: flag_number(setup, f"--{kind}-parallel-size", 1) for kind in (*SPLITS, "decode-context")
        },
        cache_dtypes=tested.KV_CACHE_RECIPES.get(cache, (cache, cache)),
        value_bytes=memory.value_bytes(setup),
        working_bytes=WORKING_BYTES,
        working_bytes_in_a_share=_WORKING_BYTES_IN_A_SHARE,
        share=flag_number(setup, "--gpu-memory-utilization", 1),
        most_requests=flag_number(setup, "--max-num-seqs", math.inf),
        offloaded_bytes=flag_number(setup, "--cpu-offload-gb", 0) * GIB,
        keeps_past_windows=bool(args.get("--disable-hybrid-kv-cache-manager")),
        fixed_cache_bytes=flag_number(setup, "--kv-cache-memory-bytes", 0),
        limit=next((f"{flag} {args[flag]}" for flag in limits), ""),
    )


def memory_notes(
    setup: Setup, context: int, chunk: int, demands: Sequence[Demand], cards: Sequence[str], free_bytes: int
) -> list[str]:
    return memory.memory_notes(lambda: footprint(setup), context, chunk, demands, cards, free_bytes)
