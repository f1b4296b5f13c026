"""What vLLM may do in place of what it was asked for, or lose without being asked."""

from attnsweep.engines.verify import cache_losses, cite
from attnsweep.engines.vllm import tested
from attnsweep.schema.evidence import MIXED, Effective, Finding, Severity

_FAST_DECODE_ARCHS = ("sm90", "sm10", "sm12")  # XQA, and on sm10x trtllm-gen
# Less of these, each with why, is still the cell that was named. Any other difference makes another cell.
_MAY_BE_LESS = {
    "torch_compile": "",
    "async_scheduling": "",
    "cuda_graphs": "The backend can't capture this configuration, such as speculative decode, on this GPU.",
    "draft_attention": "Set attention_backend in the speculative config.",
    "numa_binding": "vLLM needs numactl, and binds only the processes that it spawns.",
}


def excuse(setting: str, wanted: str, ran: str) -> tuple[Severity, str] | None:
    if (setting, wanted, ran) == ("kv_cache", "fp8", "fp8_ds_mla"):
        return "note", "That is this backend's layout for FP8."
    recipe = tested.KV_CACHE_RECIPES.get(wanted) if setting == "kv_cache" else None
    if recipe and {*ran.split(MIXED)} <= {*recipe}:
        return "note", f"That name stands for {recipe[0]}, with {recipe[1]} in layers that have a window."
    return ("degraded", _MAY_BE_LESS[setting]) if setting in _MAY_BE_LESS and wanted != "off" else None


def silent_losses(asked: dict[str, str], effective: Effective, log_name: str) -> list[Finding]:
    values = {name: evidence.value for name, evidence in effective.items()}
    findings = []
    arch, decode = values.get("gpu_arch", ""), effective.get("decode_kernel")
    if (
        decode
        and decode.value == "flashinfer-native"
        and arch.startswith(_FAST_DECODE_ARCHS)
        and not (decode.by_design or "decode_kernel" in asked)
    ):
        message = (
            f"FlashInfer decoded without its {'trtllm-gen' if arch.startswith('sm10') else 'XQA'} kernel "
            f"{cite(decode, log_name)}. vLLM drops it when NVIDIA's download server is out of reach: run "
            f"`vllm download-kernels`{', or set VLLM_HAS_FLASHINFER_CUBIN=1' if arch == 'sm90' else ''}."
        )
        findings.append(Finding("degraded", "decode_kernel", message))
    return findings + cache_losses(asked, effective, log_name)
