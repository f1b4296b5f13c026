"""Run by a server's own Python, 3.10 or later: prints what it would compile with. It imports no torch."""

import ctypes
import importlib.metadata as metadata
import importlib.util
import json
import re
import runpy
import sys
import sysconfig
from pathlib import Path


def folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_cuda() -> str | None:
    torch = folder_of("torch")
    return runpy.run_path(str(torch / "version.py")).get("cuda") if torch else None


def vllm_is_for_cuda() -> bool:
    """A build for a CPU, a TPU or a plugin's device may stand beside a torch that is built for CUDA."""
    vllm = next(iter(metadata.distributions(name="vllm")), None)
    if vllm is None or re.search(r"\+.*(cpu|rocm|xpu|tpu|empty|neuron|gaudi)", vllm.version):
        return False
    return not metadata.entry_points(group="vllm.platform_plugins")


def nvcc_fits(cuda: str) -> bool:
    """A wheel's nvcc of another minor version refuses the headers that came with torch."""
    nvcc = next(iter(metadata.distributions(name="nvidia-cuda-nvcc")), None)
    return nvcc is None or nvcc.version.startswith(f"{cuda}.")


def include() -> str:
    """Where Triton looks for Python.h. It reads Debian's own scheme as the usual one."""
    return sysconfig.get_path(
        "include", sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    )


def driver() -> dict[str, object]:
    """The library that the server would load, which a forward-compatibility package makes a newer one."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        loaded = re.search(r"/.*/libcuda\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.M)
    except OSError:
        return {}
    return {"driver_cuda_major": version.value // 1000, "libcuda": loaded and loaded[0]}


def facts() -> dict[str, object]:
    if not (cuda := torch_cuda()):
        return {}
    flashinfer = folder_of("flashinfer")
    wheels = [Path(entry, "nvidia", "cu" + cuda.split(".")[0]).absolute() for entry in sys.path]
    wheels = wheels if nvcc_fits(cuda) else []
    return {
        "cuda": cuda,
        "vllm_is_for_cuda": vllm_is_for_cuda(),
        "python_version": sysconfig.get_python_version(),
        "include": include(),
        "nvcc_wheels": next((str(each) for each in wheels if (each / "bin" / "nvcc").exists()), None),
        "flashinfer": bool(flashinfer),
        "cubins": bool(folder_of("flashinfer_cubin")),
        "prebuilt": bool(
            folder_of("flashinfer_jit_cache") or (flashinfer and any(flashinfer.glob("data/aot/*")))
        ),
        **driver(),
    }


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry]  # a server doesn't import from its working directory
    print(json.dumps(facts()))
