"""Finding vLLM, and whether this machine has all that it needs."""

import os

from msgspec.structs import replace

from attnsweep.base.programs import package_versions, python_of
from attnsweep.engines.packages import python_beside
from attnsweep.engines.parts import Fact, Host
from attnsweep.engines.toolchain import (
    CUBIN_SWITCH,
    Toolchain,
    find_toolchain,
    refuse_without,
    toolchain_before_install,
    vouches_for_cubins,
    with_tools_beside,
)
from attnsweep.engines.vllm.builds import PACKAGE
from attnsweep.engines.vllm.release import numbers
from attnsweep.engines.vllm.tested import NEWEST
from attnsweep.schema.suite import Setup

_OLDEST_VLLM = (0, 26)
_PACKAGES = ("vllm", "torch", "triton", "flashinfer-python", "flashinfer-cubin", "transformers")


def attends_with_flashinfer(setup: Setup) -> bool:
    backend = setup.options.get("attention") or setup.args.get("--attention-backend")
    return str(backend).lower().startswith("flashinfer")


def samples_with_flashinfer(setup: Setup) -> bool:
    """Under any attention backend, a start warms up FlashInfer's sampler unless it is turned off."""
    return {**os.environ, **setup.env}.get("VLLM_USE_FLASHINFER_SAMPLER") != "0"


def find_vllm(executable: str | None) -> str | None:
    return PACKAGE.find(executable)


def installed_release(setup: Setup) -> tuple[int, ...]:
    """Of the cell's own build, or empty if that can't be told.

    One that is not installed, as for a dry run, is judged by its name or supposed to be current.
    """
    if setup.build:
        return numbers(setup.build.packages.get("vllm", ""))
    if named := setup.version or (setup.image and setup.image.rpartition(":")[2]):
        return numbers(named.removeprefix("v")) or NEWEST
    if not (executable := find_vllm(setup.executable)):
        return NEWEST
    return numbers(package_versions(executable, ("vllm",), setup.env.get("PYTHONPATH")).get("vllm", ""))


def equip(setups: dict[str, Setup], driver: str | None) -> dict[str, Setup]:
    """vLLM's setups, each led to an nvcc. Refuses with all that the host lacks for any of them."""
    equipped, missing = dict(setups), []
    for name, setup in setups.items():
        if not setup.image and (toolchain := _toolchain(setup.executable or "", setup.env, driver)):
            equipped[name] = replace(setup, env=setup.env | toolchain.env)
            missing += toolchain.missing(
                flashinfer_attention=attends_with_flashinfer(setup),
                flashinfer_sampler=samples_with_flashinfer(setup),
            )
    refuse_without(missing)
    return equipped


def _toolchain(vllm: str, env: dict[str, str], driver: str | None) -> Toolchain | None:
    python = python_of(vllm)
    toolchain = find_toolchain(python, env, driver) if python else None
    return toolchain if toolchain and toolchain.stack.vllm_is_for_cuda else None


def _kernel_facts(toolchain: Toolchain, installed: dict[str, str]) -> list[Fact]:
    vouched = vouches_for_cubins(os.environ) and f"{CUBIN_SWITCH} is set"
    cubins = installed.get("flashinfer-cubin") or vouched or None
    modules = "prebuilt" if toolchain.stack.prebuilt else None
    tools = [*toolchain.for_every_cell, *toolchain.for_flashinfer]
    return [
        *(Fact.of(tool.subject, tool.found, tool.advice) for tool in tools),
        Fact.of("FlashInfer", installed.get("flashinfer-python"), "It comes with the gpu extra."),
        Fact.of(
            "FlashInfer cubins", cubins, "Offline, vLLM then drops the XQA kernel: vllm download-kernels"
        ),
        Fact.of(
            "FlashInfer modules", modules, "Each is compiled on first use, for minutes: vllm download-kernels"
        ),
    ]


def _vllm_conclusion(lacks: list[str], toolchain: Toolchain | None) -> str:
    def missing(attention: bool) -> list[str]:
        sampler = samples_with_flashinfer(Setup(model=""))
        tools = (
            toolchain.missing(flashinfer_attention=attention, flashinfer_sampler=sampler) if toolchain else []
        )
        return [tool.subject for tool in tools]

    if lacks or missing(attention=False):
        return f"Can't run vLLM sweeps. Missing: {', '.join(lacks + missing(attention=True))}."
    if for_flashinfer := missing(attention=True):
        return f"Can run vLLM sweeps, but not FlashInfer's cells. Missing: {', '.join(for_flashinfer)}."
    return "Can run vLLM sweeps: attnsweep run quick --out runs/quick"


def _is_recent(version: str | None) -> bool:
    numbers = (version or "").split(".")[:2]
    return not all(map(str.isdigit, numbers)) or tuple(map(int, numbers)) >= _OLDEST_VLLM


def _examine(has_gpu: bool, driver: str | None) -> tuple[list[Fact], list[str]]:
    vllm = find_vllm(None)
    toolchain = (
        _toolchain(vllm, with_tools_beside(vllm, {}), driver) if vllm else toolchain_before_install(driver)
    )
    installed = package_versions(vllm, _PACKAGES) if vllm else {}
    usable = bool(vllm) and _is_recent(installed.get("vllm"))
    found = vllm and f"{installed.get('vllm', 'version unknown')} at {vllm}"
    facts = [
        Fact("vLLM", found, "" if usable else "Needs 0.26 or later: pip install '.[gpu]'"),
        *(_kernel_facts(toolchain, installed) if toolchain else []),
    ]
    # A vLLM that is known to be built for another device needs no NVIDIA GPU.
    has_device = has_gpu or ("vllm" in installed and "torch" in installed and not toolchain)
    lacks = [name for name, has in (("NVIDIA GPU", has_device), ("vLLM 0.26 or later", usable)) if not has]
    return facts, [_vllm_conclusion(lacks, toolchain)]


def _trial(setup: Setup) -> list[str]:
    return python_beside(setup.executable or "", "import vllm.entrypoints.cli.serve, vllm.v1.engine.core")


HOST_NEEDS = Host(
    packages=_PACKAGES,
    variable_prefixes=("VLLM_", "FLASHINFER_"),
    equip=equip,
    trial=_trial,
    examine=_examine,
)
