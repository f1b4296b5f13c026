"""vLLM's names for backends, speculation methods and dtypes, and ours."""

from attnsweep.engines.names import USUAL_BACKENDS, USUAL_KV_CACHES, dtype
from attnsweep.engines.vllm import tested
from attnsweep.schema.evidence import FLASH_ATTN, PINNED_FLASH_ATTN

_NEEDS_A_MODEL = ("draft_model", "eagle", "eagle3", "dflash")  # the others may draft without one
# Only older releases have medusa and mlp_speculator.
_NO_DRAFT_ATTENTION = (
    *("off", "ngram", "ngram_gpu", "suffix"),
    *("medusa", "mlp_speculator", "custom_class", "extract_hidden_states"),
)


def backend(name: str) -> str:
    name = str(name).lower().rpartition(".")[2]
    return "triton" if name == "triton_attn" else name


def backend_flag(name: str) -> str:
    name = FLASH_ATTN if name in PINNED_FLASH_ATTN else name
    return "TRITON_ATTN" if name == "triton" else name.upper().replace("-", "_")


def resolved_backend(name: str) -> tuple[str | None, dict[str, str]]:
    """The backend that this name runs, if it decides that, and the other attention settings that it makes."""
    config = tested.BACKENDS.get(backend_flag(backend(name)), {})
    runs = config.get("backend", name)
    return runs and backend(runs), {key: value for key, value in config.items() if value and key != "backend"}


def method(name: str) -> str:
    """vLLM runs every model's own MTP method, such as deepseek_mtp, as mtp."""
    return "off" if name == "None" else "mtp" if name.endswith("_mtp") else name


def drafts_with_attention(method_name: str | None) -> bool:
    return method_name not in _NO_DRAFT_ATTENTION


# These serve to complete names and catch typos, the usual ones first. Any other still goes to the engine.
BACKENDS = tuple(dict.fromkeys([*USUAL_BACKENDS, *map(backend, tested.BACKENDS)]))
KV_CACHES = tuple(dict.fromkeys([*USUAL_KV_CACHES, *map(dtype, tested.KV_CACHE_DTYPES)]))
SPECULATION_METHODS = {name: name in _NEEDS_A_MODEL for name in ("ngram", *map(method, tested.METHODS))}
