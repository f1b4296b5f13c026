"""Finding and installing SGLang, and whether this machine has all that it needs."""

from collections.abc import Callable

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.programs import package_versions, python_of
from attnsweep.engines.packages import RELEASE, Package, in_image, is_wheel, python_beside, refuse_missing
from attnsweep.engines.parts import Builds, Fact, Host, Imaged
from attnsweep.engines.toolchain import Toolchain, find_toolchain, refuse_without, with_tools_beside
from attnsweep.schema.suite import Build, Setup

# Left alone, its nvcc is the newest. This way it is that of the CUDA which torch pins.
PACKAGE = Package("sglang", "SGLang", also=("cuda-toolkit[nvcc,cccl,crt,nvvm]",))
_PACKAGES = ("sglang", "sglang-kernel", "torch", "triton", "flashinfer-python", "transformers")


def _toolchain(program: str, env: dict[str, str], driver: str | None) -> Toolchain | None:
    python = python_of(program)
    return find_toolchain(python, env, driver) if python else None


def _missing(toolchain: Toolchain) -> list[Fact]:
    """Under any backend, it compiles some of its own kernels on first use."""
    return [tool for tool in (*toolchain.for_every_cell, *toolchain.for_flashinfer) if not tool.found]


def _equip(setups: dict[str, Setup], driver: str | None) -> dict[str, Setup]:
    equipped, missing = dict(setups), []
    for name, setup in setups.items():
        on_this_gpu = not setup.image and setup.args.get("--device", "cuda") == "cuda"
        if on_this_gpu and (toolchain := _toolchain(setup.executable or "", setup.env, driver)):
            equipped[name] = replace(setup, env=setup.env | toolchain.env)
            missing += _missing(toolchain)
    refuse_without(missing)
    return equipped


def _examine(has_gpu: bool, driver: str | None) -> tuple[list[Fact], list[str]]:
    if not (program := PACKAGE.find(None)):
        return [Fact("SGLang", None, "Only `engine: sglang` needs it, and its `version` installs it.")], []
    toolchain = _toolchain(program, with_tools_beside(program, {}), driver)
    missing = _missing(toolchain) if toolchain else []
    version = package_versions(program, _PACKAGES).get("sglang", "version unknown")
    lacks = [*([] if has_gpu else ["NVIDIA GPU"]), *(tool.subject for tool in missing)]
    conclusion = (
        f"Can't run SGLang sweeps. Missing: {', '.join(lacks)}." if lacks else "Can run SGLang sweeps."
    )
    its_own = [Fact(f"{tool.subject} for SGLang", None, tool.advice) for tool in missing]
    return [Fact("SGLang", f"{version} at {program}"), *its_own], [conclusion]


def _check(text: str) -> None:
    if is_wheel(text):
        refuse_missing(text, "file")
    elif not RELEASE.fullmatch(text):
        raise UserError(
            f"'{text}' is no version of SGLang. Give a release such as 0.5.23, or a .whl file. For a commit, "
            "build its wheel, or give its environment's sglang as `executable`."
        )


def _install(text: str, say: Callable[[str], None]) -> Build:
    _check(text)
    return PACKAGE.install(text, say)


def _between(first: str, last: str, repository: str | None, say: Callable[[str], None]) -> dict[str, str]:
    ends = [found[1] for end in (first, last) if (found := RELEASE.fullmatch(end))]
    if repository or len(ends) < 2:
        raise UserError("for SGLang, `from` and `to` must be two releases.")
    return {release: release for release in PACKAGE.releases(*ends)}


HOST_NEEDS = Host(
    packages=_PACKAGES,
    variable_prefixes=("SGLANG_",),
    equip=_equip,
    trial=lambda setup: python_beside(setup.executable or "", "import sglang.srt.entrypoints.http_server"),
    examine=_examine,
)
BUILDS = Builds(check=_check, install=_install, between=_between)
IMAGED = Imaged(program=PACKAGE.name, read=in_image)
