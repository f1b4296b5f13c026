"""An SGLang server that takes turns with others on one GPU."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.engines import memory
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.engines.parts import Demand, GpuShare, Needs, Seat, Starting
from attnsweep.engines.sglang.flags import MOST_REQUESTS
from attnsweep.engines.sglang.sizing import (
    SHARE_FLAG,
    TOKENS_FLAG,
    WORKING_BYTES,
    cache_root,
    footprint,
    prefill_chunk,
)
from attnsweep.schema.suite import Setup

_NEEDS_THE_GPU = re.compile(r"--(.*offload.*|enable-(hi.*cache|lmcache|memory-saver)|disaggregation-.*)")


class Sharing:
    """Each server keeps its own weights, and a cache that is no larger than its workloads can fill."""

    def share(self, setup: Setup, needs: Needs, peaks: Sequence[Demand], free_bytes: int) -> GpuShare | None:
        try:
            used = footprint(setup)
        except UserError:
            return None
        # It gives layers with a window a pool of their own, in a ratio that a smaller cache would starve.
        is_plain = not (used.is_rough or any(model.window for model in used.models))
        if used.cards > 1 or not is_plain or any(map(_NEEDS_THE_GPU.fullmatch, setup.args)):
            return None
        if setup.args.get("--max-running-requests") == LEFT_TO_ENGINE:
            used = dataclasses.replace(used, most_requests=4 * MOST_REQUESTS)
        keeps_prefixes = setup.args.get("--disable-radix-cache", not needs.prefix_cache) is not True
        given = used.most_cache_tokens
        tokens = (
            (None, given) if given else memory.cache_to_hold(used, needs, peaks, keeps_prefixes, free_bytes)
        )
        if not tokens or (given and used.room_bytes(free_bytes) < used.cache_bytes(given)):
            return None
        # Its prefill graphs stop at the cache's size, and should be those of a lone server.
        held = given or max(tokens[1], prefill_chunk(setup))
        return GpuShare(
            weight_bytes=round(used.weight_bytes),
            working_bytes=WORKING_BYTES,
            cache_bytes=math.ceil(used.cache_bytes(held)),
            least_tokens=tokens[0],
            gives_cache_back=False,
            weights=None,
        )

    def seat(self, setup: Setup, needs: Needs, share: GpuShare, weights: Path | None) -> Seat:
        """Its share is of what its neighbours leave free, so only the count of tokens may bound it."""
        tokens = round(share.cache_bytes / footprint(setup).cache_bytes(1))
        return Seat(replace(setup, args=setup.args | {TOKENS_FLAG: tokens, SHARE_FLAG: 0.99}), {})


STARTING = Starting(compile_cache=cache_root, sharing=Sharing())
