"""Built-in model shapes: a config and a made-up tokenizer, to be run with dummy weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

from attnsweep.cache import cache_folder, make_once
from attnsweep.engines import shape_tokenizer
from attnsweep.errors import UserError, suggest

PREFIX = "shape:"

_LLAMA_3_1_8B: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 131072,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_SMALL = _LLAMA_3_1_8B | {"intermediate_size": 8192, "tie_word_embeddings": True}
SHAPES: dict[str, dict[str, Any]] = {
    "llama-3.1-8b": _LLAMA_3_1_8B,
    "llama-3.1-8b-2-layers": _LLAMA_3_1_8B | {"num_hidden_layers": 2},
    "llama-3.1-70b": _LLAMA_3_1_8B
    | {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64},
    "llama-3.2-3b": _SMALL | {"hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 24},
    "llama-3.2-1b": _SMALL | {"hidden_size": 2048, "num_hidden_layers": 16, "head_dim": 64},
}


def is_shape(model: str) -> bool:
    return model.lower().startswith(PREFIX)


def shape_config(model: str) -> dict[str, Any]:
    name = model.lower().removeprefix(PREFIX).strip()
    if name not in SHAPES:
        raise UserError(f"unknown model shape '{name}'. {suggest(name, SHAPES)}")
    return SHAPES[name]


def model_location(model: str) -> str:
    """What to hand to an engine or a tokenizer: a shape's folder, made now if need be, or `model`."""
    if not is_shape(model):
        return model
    config = shape_config(model)
    digest = hashlib.sha256(json.dumps([config, shape_tokenizer.VERSION]).encode()).hexdigest()[:8]
    name = f"{model.lower().removeprefix(PREFIX).strip()}-{digest}"
    return str(make_once(cache_folder() / "shapes" / name, lambda folder: _write(config, folder)))


def _write(config: dict[str, Any], folder: Path) -> None:
    shape_tokenizer.write_tokenizer(folder, config["vocab_size"])
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
