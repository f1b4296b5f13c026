"""SGLang's names for backends, caches and speculation methods, and ours."""

from attnsweep.engines.names import USUAL_BACKENDS, USUAL_KV_CACHES, dtype
from attnsweep.schema.evidence import FLASH_ATTN, PINNED_FLASH_ATTN

_VERSIONS = {f"fa{version}": version for version in PINNED_FLASH_ATTN.values()}
# It has no name for a float16 cache, which is what a model that computes in float16 gets.
_CACHE_FLAGS = {"fp8": "fp8_e4m3", "f16": "auto"}
_ALGORITHMS = {"draft_model": "STANDALONE", "mtp": "NEXTN"}

# These serve to complete names and catch typos. Any other still goes to the engine.
BACKENDS = (
    *USUAL_BACKENDS,
    *("trtllm_mha", "trtllm_mla", "flashmla", "cutedsl_mla", "torch_native", "flex_attention"),
)
KV_CACHES = (*USUAL_KV_CACHES, "mxfp8", "nvfp4", "fp4_mx_block16")
# Each with whether it needs a model. All draft a chain of the length that is asked for.
SPECULATION_METHODS = {"ngram": False, "draft_model": True, "eagle": True, "eagle3": True, "mtp": False}


def backend_flag(name: str) -> str:
    return (
        "fa3" if name == FLASH_ATTN else f"fa{PINNED_FLASH_ATTN[name]}" if name in PINNED_FLASH_ATTN else name
    )


def backend(flag_value: str) -> str:
    return FLASH_ATTN if flag_value in _VERSIONS else flag_value


def flash_attn_version(flag_value: str) -> str | None:
    return _VERSIONS.get(flag_value)


def cache_flag(name: str) -> str:
    return _CACHE_FLAGS.get(name, name)


def cache(name: str) -> str:
    """From a flag's value, or from torch's name."""
    return "fp8_e5m2" if name == "float8_e5m2" else dtype(name)


def algorithm(method_name: str) -> str:
    return _ALGORITHMS.get(method_name, method_name.upper())


def method(algorithm_name: str | None) -> str:
    name = (algorithm_name or "off").upper()
    return next((ours for ours, its in _ALGORITHMS.items() if its == name), name.lower())
