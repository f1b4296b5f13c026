"""Holding what ran against what was asked for."""

from typing import Literal

import msgspec

from attnsweep.engines.evidence import Effective, Evidence

Severity = Literal["note", "unverified", "degraded", "mismatch"]

# Less of these is still the cell that was named. Any other difference makes it another cell.
_MAY_BE_LESS = ("cuda_graphs", "torch_compile", "async_scheduling", "draft_attention")
_CHECKED_BY_COUNTERS = ("prefix_cache",)
_TITLES = {
    "attention": "attention backend",
    "draft_attention": "draft model's backend",
    "kv_cache": "KV cache",
    "cuda_graphs": "CUDA graphs",
    "torch_compile": "torch.compile",
}
_WHY = {
    "cuda_graphs": "The backend can't capture this configuration, such as speculative decode, on this GPU.",
    "draft_attention": "Set attention_backend in the speculative config.",
}


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    setting: str
    message: str


def title(setting: str) -> str:
    return _TITLES.get(setting, setting.replace("_", " "))


def verify(asked: dict[str, str], effective: Effective, log_name: str = "server.log") -> list[Finding]:
    findings = []
    for setting, wanted in asked.items():
        evidence = effective.get(setting)
        if evidence is None and setting not in _CHECKED_BY_COUNTERS:
            message = (
                f"Unverified: asked for {title(setting)} {wanted}, and the server shows no evidence of it."
            )
            findings.append(Finding("unverified", setting, message))
        elif evidence is not None and evidence.value != wanted:
            less = setting in _MAY_BE_LESS and wanted != "off"
            message = (
                f"Asked for {title(setting)} {wanted}, ran {evidence.value} {_cite(evidence, log_name)}."
            )
            why = f" {_WHY[setting]}" if less and setting in _WHY else ""
            findings.append(Finding("degraded" if less else "mismatch", setting, message + why))
    return findings + _silent_losses(asked, effective, log_name)


def _silent_losses(asked: dict[str, str], effective: Effective, log_name: str) -> list[Finding]:
    values = {name: evidence.value for name, evidence in effective.items()}
    findings = []
    has_fast_kernel = values.get("gpu_arch", "").startswith(("sm90", "sm10"))
    if (
        values.get("decode_kernel") == "flashinfer-native"
        and has_fast_kernel
        and "decode_kernel" not in asked
    ):
        message = (
            "FlashInfer decoded without its XQA/TRT-LLM kernel "
            f"{_cite(effective['decode_kernel'], log_name)}. "
            "vLLM drops it when NVIDIA's download server is out of reach: install flashinfer-cubin, or on "
            "Hopper set VLLM_HAS_FLASHINFER_CUBIN=1."
        )
        findings.append(Finding("degraded", "decode_kernel", message))
    if values.get("kv_scales") == "none" and values.get("load_format") != "dummy":
        message = (
            f"The FP8 cache has no calibrated scales {_cite(effective['kv_scales'], log_name)}, so accuracy "
            "may drop. Use a checkpoint with k_scale and v_scale."
        )
        findings.append(Finding("note", "kv_scales", message))
    return findings


def _cite(evidence: Evidence, log_name: str) -> str:
    return (
        f'({log_name} line {evidence.line}: "{evidence.quote}")' if evidence.line else f"({evidence.quote})"
    )
