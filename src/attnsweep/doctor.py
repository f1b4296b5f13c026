"""What this machine can run, and how to get what is missing."""

import importlib.util
import os
import resource
import shutil
from dataclasses import dataclass
from pathlib import Path

from attnsweep.cache import cache_folder
from attnsweep.engines.llamacpp.install import found_server
from attnsweep.engines.vllm.engine import find_vllm
from attnsweep.sweep.environment import versions
from attnsweep.sweep.gpu import Cards

_OLDEST_VLLM = (0, 26)
_STREAMS = 2000


@dataclass(frozen=True)
class Fact:
    subject: str
    found: str | None
    advice: str = ""


def examine() -> tuple[list[Fact], list[str]]:
    """The facts, and what follows from them."""
    cards, vllm, llama = Cards(), find_vllm(None), found_server()
    installed = versions(vllm) if vllm else {}
    has_cpu_extra = all(importlib.util.find_spec(module) for module in ("gguf", "rattler"))
    recent = _is_recent(installed.get("vllm"))
    gpu = f"{', '.join(cards.names)}; driver {cards.driver}" if cards.names else None
    cuda_home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=cuda_home)
    assured = installed.get("flashinfer-cubin") or (
        "VLLM_HAS_FLASHINFER_CUBIN" in os.environ and "VLLM_HAS_FLASHINFER_CUBIN is set"
    )
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    facts = [
        _fact("NVIDIA GPU", gpu, "Install the driver, and check nvidia-smi and CUDA_VISIBLE_DEVICES."),
        Fact(
            "vLLM",
            vllm and f"{installed.get('vllm', 'version unknown')} at {vllm}",
            "" if vllm and recent else "Needs 0.26 or later: pip install '.[gpu]'",
        ),
        _fact("FlashInfer", installed.get("flashinfer-python"), "It comes with the gpu extra."),
        _fact(
            "FlashInfer cubins",
            assured or None,
            "Offline, vLLM then drops the XQA kernel: pip install flashinfer-cubin",
        ),
        _fact(
            "nvcc", nvcc, "FlashInfer compiles kernels with it. Install the CUDA toolkit and set CUDA_HOME."
        ),
        _fact("llama-server", llama, "The cpu extra fetches it from conda-forge on first use."),
        _fact("cpu extra", "installed" if has_cpu_extra else None, "pip install '.[cpu]'"),
        _fact("hub token", _hub_token(), "Only gated models need one: set HF_TOKEN."),
        Fact(
            "open files",
            "no limit" if files < 0 else f"{files:,}",
            f"{_STREAMS:,} streams need more: ulimit -n 4096" if 0 <= files < _STREAMS + 64 else "",
        ),
        Fact("cache", str(cache_folder())),
    ]
    lacks = [
        name
        for name, present in (("an NVIDIA GPU", gpu), ("vLLM 0.26 or later", vllm and recent))
        if not present
    ]
    return facts, [
        f"Can't run vLLM sweeps: they need {' and '.join(lacks)}."
        if lacks
        else "Can run vLLM sweeps: attnsweep run quick --out runs/quick",
        "Can run llama.cpp sweeps: attnsweep run cpu --out runs/cpu"
        if has_cpu_extra
        else "Can't run the cpu runner: it needs the cpu extra.",
        "Can run `engine: command` sweeps, and load, report, gate and explain.",
    ]


def _fact(subject: str, found: str | None, advice_if_missing: str) -> Fact:
    return Fact(subject, found, "" if found else advice_if_missing)


def _is_recent(version: str | None) -> bool:
    numbers = (version or "").split(".")[:2]
    return not all(map(str.isdigit, numbers)) or tuple(map(int, numbers)) >= _OLDEST_VLLM


def _hub_token() -> str | None:
    from huggingface_hub import get_token

    return "set" if get_token() else None
