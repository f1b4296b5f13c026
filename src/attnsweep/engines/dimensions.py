"""The size of a transformer, from its config."""

from typing import Any

import msgspec

from attnsweep import hub
from attnsweep.engines.shapes import is_shape, shape_config
from attnsweep.errors import UserError


class Dimensions(msgspec.Struct, frozen=True, kw_only=True):
    layers: int
    query_heads: int
    kv_heads: int
    head_size: int
    parameters: int  # counted as for a Llama, so rough for anything else

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_size


def dimensions(model: str) -> Dimensions:
    config: dict[str, Any] = shape_config(model) if is_shape(model) else hub.model_json(model, "config.json")
    config = config.get("text_config") or config

    def first_of(*keys: str) -> int:
        return next((int(config[key]) for key in keys if config.get(key)), 0)

    try:
        layers, hidden, heads = (
            int(config[key]) for key in ("num_hidden_layers", "hidden_size", "num_attention_heads")
        )
        kv_heads = first_of("num_key_value_heads") or heads
        head_size = first_of("head_dim") or hidden // heads
        experts = first_of("num_local_experts", "num_experts", "n_routed_experts") or 1
        inner = (first_of("moe_intermediate_size", "intermediate_size") or 4 * hidden) * experts
        embeddings = int(config["vocab_size"]) * hidden * (1 if config.get("tie_word_embeddings") else 2)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise UserError(
            f"model '{model}': its config.json does not give a transformer's sizes ({error!r})."
        ) from error
    layer = hidden * (2 * (heads + kv_heads) * head_size + 3 * inner)
    return Dimensions(
        layers=layers,
        query_heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        parameters=layers * layer + embeddings,
    )
