"""Our names for backends and dtypes, which are the same under every engine that runs on torch."""

from attnsweep.schema.evidence import FLASH_ATTN, PINNED_FLASH_ATTN

LEFT_TO_ENGINE = "default"  # as the value of a flag that a sweep sets: give no flag at all
SIXTEEN_BITS = {"bf16": "bfloat16", "f16": "float16"}
USUAL_BACKENDS = (FLASH_ATTN, *PINNED_FLASH_ATTN, "flashinfer", "triton")
USUAL_KV_CACHES = ("bf16", "fp8", "fp8_e4m3", "fp8_e5m2", "f16")
DTYPE_ALIASES = {"bfloat16": "bf16", "float16": "f16", "fp16": "f16"}
BACKEND_ALIASES = {
    "flash_attention": "flash_attn",
    "flashattention": "flash_attn",
    "triton_attn": "triton",
} | {
    f"{start}{version}": name
    for name, version in PINNED_FLASH_ATTN.items()
    for start in ("fa", "flash_attn_", "flash_attention_", "flashattention", "flashattention_")
}
_DTYPES = {
    **dict.fromkeys(("float16", "half"), "f16"),
    **dict.fromkeys(("float32", "float"), "f32"),
    **dict.fromkeys(("fp8_e4m3", "float8_e4m3fn"), "fp8"),
    "bfloat16": "bf16",
}


def dtype(name: str) -> str:
    return _DTYPES.get(name, name)
