"""Whether a server's weights and cache fit its cards, worked out from the model's config."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.engines import checkpoint
from attnsweep.engines.parts import Demand, Needs
from attnsweep.models.dimensions import Dimensions, dimensions_of, quantised_bits
from attnsweep.models.model_config import language_model
from attnsweep.schema.suite import Setup

GIB = 1 << 30
SPLITS = ("tensor", "pipeline", "prefill-context", "data")  # the kinds of parallelism that multiply the cards
_CACHE_BYTES = {"fp8": 1.0, "int8": 1.0, "nvfp4": 0.5625, "int4": 0.5, "float16": 2.0, "bfloat16": 2.0}
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_SPARE_TOKENS = 256  # for each request: its last page, its drafts and a chat template
_SURE_SHARE = 0.95  # of the cache that a lone server is reckoned to have


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """A server's use of one of its cards."""

    models: list[Dimensions]  # the target, then its draft
    splits: Mapping[str, float]  # by the kind of parallelism
    cache_dtypes: Sequence[str]  # in layers of full attention, and in those with a window
    value_bytes: int
    working_bytes: float  # neither weights nor cache, when it is given the whole card
    working_bytes_in_a_share: float = 0
    share: float = 1  # of the card
    most_requests: float = math.inf
    offloaded_bytes: float = 0
    keeps_past_windows: bool = False
    fixed_cache_bytes: float = 0
    most_cache_tokens: int = 0
    limit: str = ""  # the flag that bounds its cache, with its value

    @property
    def weight_bytes(self) -> float:
        tensor, pipeline, data = (self._size(kind) for kind in ("tensor", "pipeline", "data"))
        replicas, total = data * self._size("prefill-context"), 0.0
        for index, model in enumerate(self.models):
            # Replicas share out the experts, and a draft sits whole on the last stage.
            experts = model.expert_parameters * model.weight_bits / 8
            total += (model.weight_bytes - experts + experts / replicas) / tensor / (1 if index else pipeline)
        widening = self.value_bytes / 2 if self.models[0].weight_bits == 16 else 1
        return max(0, total * widening - self.offloaded_bytes)

    def cache_bytes(self, tokens: int, past_window: int = 0) -> float:
        """For one request."""
        if self.keeps_past_windows:
            past_window = tokens
        total, (full_bytes, windowed_bytes) = 0.0, map(self._cache_value_bytes, self.cache_dtypes)
        for index, model in enumerate(self.models):
            # A head is never split, and every card holds all of MLA's latent.
            ways = 1 if model.latent_size else min(self._size("tensor"), model.kv_heads)
            full = replace(model, window=0).kv_values(tokens)
            size = full * full_bytes + (model.kv_values(tokens, past_window) - full) * windowed_bytes
            total += size / ways / (1 if index else self._size("pipeline"))
        return total / self._size("decode-context")

    def load_bytes(self, demand: Demand) -> float:
        streams = min(math.ceil(demand.streams / self._size("data")), self.most_requests)
        return streams * self.cache_bytes(demand.tokens) + self.cache_bytes(demand.shared_tokens)

    def room_bytes(self, free_bytes: int) -> float:
        """For the cache. Below 0 if the weights alone are too much."""
        left = free_bytes - self.working_bytes - self.weight_bytes
        if self.fixed_cache_bytes:
            return self.fixed_cache_bytes if left > 0 else left
        if self.most_cache_tokens:
            left = min(left, self.cache_bytes(self.most_cache_tokens, self.most_cache_tokens))
        return min(left, self.share * free_bytes - self.working_bytes_in_a_share - self.weight_bytes)

    @property
    def cards(self) -> int:
        return math.prod(map(self._size, SPLITS))

    @property
    def is_rough(self) -> bool:
        return any(model.rough for model in self.models)

    def _cache_value_bytes(self, name: str) -> float:
        if name == "auto" and self.models[0].fp8_cache:
            name = "fp8"
        return next((size for kind, size in _CACHE_BYTES.items() if name.startswith(kind)), self.value_bytes)

    def _size(self, kind: str) -> int:
        return max(1, int(self.splits.get(kind, 1)))


def number_of(value: object) -> float | None:
    """As an engine reads it: 8g is decimal and 8G binary. What it would refuse is left for it to refuse."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)([kmgKMG]?)", str(value))
    return float(found[1]) * _SUFFIXES[found[2]] if found else None


def flag_number(setup: Setup, flag: str, default: float) -> float:
    return default if (number := number_of(setup.args.get(flag))) is None else number


def cache_dtype(setup: Setup) -> str:
    return str(setup.options.get("kv_cache") or setup.args.get("--kv-cache-dtype") or "auto")


def value_bytes(setup: Setup) -> int:
    return 4 if setup.args.get("--dtype") in ("float32", "float") else 2


def models_of(setup: Setup, overrides_flag: str) -> list[Dimensions]:
    """The target, then its draft. That flag changes the target's config."""
    config = language_model(checkpoint.config(setup)) | _overrides(setup, overrides_flag)
    target = dimensions_of(config, setup.model)
    method = setup.options.get("weights") or setup.args.get("--quantization")
    if target.weight_bits == 16 and (bits := quantised_bits(str(method))):
        target = replace(target, weight_bits=bits)
    models, speculation = [target], setup.speculation
    if speculation and speculation.model:
        head = speculation.method if speculation.method in ("eagle", "eagle3") else None
        models.append(dimensions_of(checkpoint.draft_config(speculation), speculation.model, head))
    elif speculation and speculation.method.endswith("mtp"):
        layers = config.get("num_nextn_predict_layers") or 1
        last = config | {"num_hidden_layers": layers, "first_k_dense_replace": 0}
        models.append(dimensions_of(last, setup.model, "eagle"))
    return models


def cache_to_hold(
    used: Footprint, needs: Needs, peaks: Sequence[Demand], keeps_prefixes: bool, free_bytes: int
) -> tuple[int, int] | None:
    """The tokens with which no request waits and nothing of use is evicted: at least, and with room to spare.

    None if a lone server might run out too, so that the cache's size could change a figure.
    """

    def tokens(spare: int) -> float:
        most = used.most_requests
        running = [min(each.streams or most, most) * (each.tokens + spare) for each in peaks]
        kept = [each.reusable_tokens * (1 + spare / each.tokens) for each in peaks if keeps_prefixes]
        return max([needs.context + spare, *running, *kept])

    if not math.isfinite(roomy := tokens(_SPARE_TOKENS)):
        return None
    fits = used.cache_bytes(round(roomy), round(roomy)) <= used.room_bytes(free_bytes) * _SURE_SHARE
    return (round(tokens(0)), round(roomy)) if fits else None


def memory_notes(
    footprint: Callable[[], Footprint],
    context: int,
    chunk: int,
    demands: Sequence[Demand],
    cards: Sequence[str],
    free_bytes: int,
) -> list[str]:
    """What the server needs, then each way in which it won't fit `cards`. `chunk` is that of prefill."""
    try:
        used = footprint()
    except UserError as error:
        return [f"Memory was not checked: {error}"]
    if used.is_rough:
        return ["Memory was not checked: the model has layers whose weights or cache attnsweep can't size."]
    one = used.cache_bytes(context, past_window=chunk)
    loads = {demand.point: used.load_bytes(demand) for demand in demands}
    cache, purpose = max(
        [(one, f"one request of {context:,} tokens"), *((size, point) for point, size in loads.items())]
    )
    each = f" on each of {used.cards} cards" if used.cards > 1 else ""
    total = used.weight_bytes + cache + used.working_bytes
    needs = (
        f"Needs about {_gib(total)}{each}: {_gib(used.weight_bytes)} of "
        f"weights, {_gib(cache)} of cache for {purpose}, and working memory."
    )
    if not cards:
        return [needs]
    if len(cards) < used.cards:
        return [needs, f"Won't fit: it takes {used.cards} cards, and this machine shows {len(cards)}."]
    if not free_bytes:  # a card that shares the host's memory gives no reading
        return [needs]
    return [needs, *_misfits(used, context, one, loads, cards[0], free_bytes)]


def _misfits(
    used: Footprint, context: int, one: float, loads: Mapping[str, float], card: str, free_bytes: int
) -> list[str]:
    room = used.room_bytes(free_bytes)
    where = f"the {card} ({_gib(free_bytes)} free{used.limit and ', '}{used.limit})"
    if room <= 0:
        return [
            f"Won't fit: {_gib(used.weight_bytes)} of weights leave no room for a cache on {where}. "
            "Give it more memory or more cards, or quantise the weights."
        ]
    if used.fixed_cache_bytes and used.weight_bytes + room + used.working_bytes > free_bytes:
        return [f"Won't fit: the weights and a cache of {_gib(room)} are too much for {where}."]
    if one > room:
        return [
            f"Won't fit: one request of {context:,} tokens takes {_gib(one)} of cache, and there is room for "
            f"about {_gib(room)} on {where}. Shorten the context, or use a smaller cache dtype or more cards."
        ]
    return [
        f"Won't fit at once: {point} takes up to {_gib(size)} of cache, and there is room for about "
        f"{_gib(room)} on {where}. Requests would queue or be preempted. Lower the concurrency."
        for point, size in loads.items()
        if size > room
    ]


def _overrides(setup: Setup, flag: str) -> dict[str, Any]:
    given = setup.args.get(flag) or {}
    try:
        return dict(json.loads(given) if isinstance(given, str) else given)
    except (ValueError, TypeError) as error:
        raise UserError(f"{flag} is not a JSON object: {error}.") from error


def _gib(size_bytes: float) -> str:
    return f"{size_bytes / GIB:,.1f} GiB"
