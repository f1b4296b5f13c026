"""What an engine built for CUDA needs of its host: a driver, and the tools that compile its kernels."""

import hashlib
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec

from attnsweep.base.errors import MachineError
from attnsweep.base.files import cache_folder, make_once
from attnsweep.base.programs import output_of
from attnsweep.engines import python_facts
from attnsweep.engines.parts import Fact

_SKIP = "ATTNSWEEP_SKIP_HOST_CHECK"
_GPU_EXTRA_CUDA = "13.0"
_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version; any minor one runs on it
_CHANGE_WHAT_PYTHON_FINDS = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
CUBIN_SWITCH = "VLLM_HAS_FLASHINFER_CUBIN"
USUAL_HOME = "/usr/local/cuda"


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """A Python environment whose torch is built for CUDA, as python_facts.py describes it."""

    cuda: str
    python_version: str
    include: str
    vllm_is_for_cuda: bool = False
    nvcc_wheels: str | None = None
    flashinfer: bool = False
    cubins: bool = False
    prebuilt: bool = False  # FlashInfer's modules
    driver_cuda_major: int = 0
    libcuda: str | None = None

    @property
    def cuda_major(self) -> int:
        return int(self.cuda.partition(".")[0])


@dataclass(frozen=True)
class Toolchain:
    stack: Stack
    for_every_cell: list[Fact]
    for_flashinfer: list[Fact]
    env: dict[str, str]  # to add to the server's
    enables_flashinfer: bool  # vLLM turns it off by itself when it has no kernels and can't compile them

    def missing(self, *, flashinfer_attention: bool, flashinfer_sampler: bool) -> list[Fact]:
        uses = flashinfer_attention or (flashinfer_sampler and self.enables_flashinfer)
        compiles = uses and self.stack.flashinfer and not self.stack.prebuilt
        needed = self.for_every_cell + (self.for_flashinfer if compiles else [])
        return [tool for tool in needed if not tool.found]


def find_toolchain(python: str, added_env: Mapping[str, str], driver: str | None) -> Toolchain | None:
    """None unless that Python's torch is built for CUDA. `driver` is the version that NVML gives."""
    env = {**os.environ, **added_env}
    stack = _stack(python, tuple((name, env[name]) for name in _CHANGE_WHAT_PYTHON_FINDS if name in env))
    return _toolchain(stack, env, driver) if stack else None


def toolchain_before_install(driver: str | None) -> Toolchain:
    """What the gpu extra will need of the host under this Python. It brings its own nvcc and ninja."""
    stack = Stack(
        cuda=_GPU_EXTRA_CUDA, python_version=sysconfig.get_python_version(), include=python_facts.include()
    )
    toolchain = _toolchain(stack, os.environ, driver)
    brought = [
        replace(tool, advice="It comes with the gpu extra.") if tool.subject in ("nvcc", "ninja") else tool
        for tool in toolchain.for_flashinfer
    ]
    return replace(toolchain, for_flashinfer=brought)


def _toolchain(stack: Stack, env: Mapping[str, str], driver: str | None) -> Toolchain:
    nvcc, for_nvcc = _nvcc(stack, env)
    ninja = Fact("ninja", _program(env, "ninja"), "Kernels are built with it: pip install ninja")
    return Toolchain(
        stack,
        [_driver(stack, env, driver), _c_compiler(env), _headers(stack, env)],
        [_cxx_compiler(env), nvcc, ninja],
        for_nvcc,
        enables_flashinfer=bool(stack.cubins or vouches_for_cubins(env) or (nvcc.found and ninja.found)),
    )


def refuse_without(tools: Iterable[Fact]) -> None:
    lines = dict.fromkeys(f"- {tool.subject}. {tool.advice}" for tool in tools)
    if lines and os.environ.get(_SKIP) != "1":
        raise MachineError("\n".join(["this host lacks:", *lines, f"To try anyway, set {_SKIP}=1."]))


@cache
def _stack(python: str, variables: tuple[tuple[str, str], ...]) -> Stack | None:
    script = Path(python_facts.__file__).read_text()
    said = output_of([python, "-c", script], {**os.environ, **dict(variables)})
    try:
        return msgspec.json.decode(said.rpartition("\n")[2], type=Stack)
    except msgspec.DecodeError:
        return None  # what we can't read is left to the launch, whose log names the cause


def _driver(stack: Stack, env: Mapping[str, str], version: str | None) -> Fact:
    least = _LEAST_DRIVER.get(stack.cuda_major)
    release = (version or "").partition(".")[0]
    fits = (
        stack.driver_cuda_major >= stack.cuda_major
        or (least and release.isdecimal() and int(release) >= least)
        or (version and env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true"))
    )
    found = version or (f"one for CUDA {stack.driver_cuda_major}" if stack.driver_cuda_major else None)
    wanted = f"driver {least} or later" if least else f"a driver for CUDA {stack.cuda_major}"
    remedy = (
        "Upgrade it, or install a build for an older CUDA." if found else "Install one, and check nvidia-smi."
    )
    advice = f"torch is built for CUDA {stack.cuda}, which needs {wanted}; found {found or 'none'}. {remedy}"
    return Fact("NVIDIA driver", found if fits else None, advice)


def _c_compiler(env: Mapping[str, str]) -> Fact:
    found = _program(env, env["CC"]) if env.get("CC") else _program(env, "gcc") or _program(env, "clang")
    return Fact("C compiler", found, f"Triton builds its launchers with it. {_get_compiler(env, 'CC')}")


def _cxx_compiler(env: Mapping[str, str]) -> Fact:
    found = _program(env, env.get("CXX") or "c++")
    return Fact("C++ compiler", found, f"Kernels are compiled with it. {_get_compiler(env, 'CXX')}")


def _get_compiler(env: Mapping[str, str], variable: str) -> str:
    if env.get(variable):
        return f"{variable} names '{env[variable]}', which is no program."
    return "apt install build-essential, or dnf install gcc-c++"


def _headers(stack: Stack, env: Mapping[str, str]) -> Fact:
    added = [each for name in ("CPATH", "C_INCLUDE_PATH") for each in env.get(name, "").split(os.pathsep)]
    found = next((each for each in [stack.include, *added] if each and Path(each, "Python.h").exists()), None)
    python = f"python{stack.python_version}"
    advice = f"Triton needs {stack.include}/Python.h: apt install {python}-dev, or dnf install {python}-devel"
    return Fact("Python headers", found, advice)


def _nvcc(stack: Stack, env: Mapping[str, str]) -> tuple[Fact, dict[str, str]]:
    """With the variables that lead a server to it."""
    advice = f"Kernels are compiled with it. Install the CUDA {stack.cuda} toolkit and set CUDA_HOME"
    if stack.cuda_major >= 13:  # earlier wheels hold no nvcc
        advice += f", or beside the engine: pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]=={stack.cuda}.*'"
    found, chosen = host_nvcc(env), env.get("CUDA_HOME") or env.get("CUDA_PATH")
    # A distribution's own nvcc is often years older than torch's CUDA.
    if not stack.nvcc_wheels or (found and (chosen or cuda_major(found) == stack.cuda_major)):
        return Fact("nvcc", found, advice), {}
    home = home_from_wheels(Path(stack.nvcc_wheels), stack.libcuda)
    return Fact("nvcc", f"{stack.nvcc_wheels}/bin/nvcc", advice), {"CUDA_HOME": str(home)}


def _program(env: Mapping[str, str], command: str) -> str | None:
    """`command` may hold more words, as in `ccache gcc`."""
    path = env.get("PATH")
    return shutil.which(command, path=path) or shutil.which(command.strip().partition(" ")[0], path=path)


def with_tools_beside(executable: str, env: dict[str, str]) -> dict[str, str]:
    """An engine's compilers, such as ninja, are found beside it when its environment isn't active."""
    tools = str(Path(executable).absolute().parent)
    path = env.get("PATH", os.environ.get("PATH", ""))
    return env if tools in path.split(os.pathsep) else env | {"PATH": tools + os.pathsep + path}


def vouches_for_cubins(env: Mapping[str, str]) -> bool:
    return env.get(CUBIN_SWITCH) == "1"


def host_nvcc(env: Mapping[str, str]) -> str | None:
    """Where engines look. A variable that names a folder without nvcc ends their search."""
    if home := env.get("CUDA_HOME") or env.get("CUDA_PATH"):
        return shutil.which(f"{home}/bin/nvcc")
    return shutil.which("nvcc", path=env.get("PATH")) or shutil.which(f"{USUAL_HOME}/bin/nvcc")


@cache
def cuda_major(nvcc: str) -> int | None:
    said = output_of([nvcc, "--version"])
    return int(found[1]) if (found := re.search(r"release (\d+)\.", said)) else None


def home_from_wheels(wheels: Path, libcuda: str | None) -> Path:
    """The wheels hold a whole compiler, but no `lib64`, and no library under the name that `-l` looks for."""
    links = {name: wheels / name for name in ("bin", "include", "nvvm")}
    for library in sorted(wheels.glob("lib/lib*")):
        links["lib64/" + re.sub(r"(?<=\.so)[.\d]+$", "", library.name)] = library
    if libcuda:
        links["lib64/libcuda.so"] = Path(libcuda)

    def fill(home: Path) -> None:
        (home / "lib64").mkdir()
        for name, target in links.items():
            (home / name).symlink_to(target)

    # Named by its links, so that a new driver or wheel leaves none of them dangling.
    key = hashlib.sha256(" ".join(map(str, links.values())).encode()).hexdigest()[:12]
    return make_once(cache_folder() / "cuda-home" / key, fill)
