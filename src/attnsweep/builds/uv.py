"""A Python package in an environment of its own. uv's own settings choose the index and the Python."""

import contextlib
import importlib
import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attnsweep.base.errors import MachineError, UnobtainableError
from attnsweep.builds.cache import file_digest
from attnsweep.builds.tools import run
from attnsweep.schema.suite import Build

_CHOOSE_PACKAGES = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NO_INDEX"),
    *("UV_TORCH_BACKEND", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER", "UV_CONFIG_FILE"),
)
_LOCK = "pylock.toml"


class Wheel(NamedTuple):
    version: str
    url: str
    sha256: str | None  # an index need not give one


def settings() -> tuple[str | None, ...]:
    """What makes one requirement install differently."""
    return (_python(), *map(os.environ.get, _CHOOSE_PACKAGES))


def find() -> str | None:
    with contextlib.suppress(ImportError, FileNotFoundError):
        return str(importlib.import_module("uv").find_uv_bin())
    return shutil.which("uv")


def install(package: str, requirement: str, folder: Path, what: str, also: Sequence[str] = ()) -> Build:
    _uv(["venv", "--python", _python(), "env"], what, folder)
    python = str(folder / "env" / "bin" / "python")
    # What is installed is read from the lock, and the lock is all that is installed.
    packages = _resolve("\n".join([requirement, *also]), ["--python", python], what, folder)
    _uv(["pip", "sync", "--python", python, _LOCK], what, folder)
    if not (program := folder / "env" / "bin" / package).exists():
        raise UnobtainableError(f"can't {what}: it has no `{package}` command.")
    own = _wheel(packages[package])
    return Build(
        program=str(program),
        identity={"wheel sha256": own.sha256} if own.sha256 else {},
        packages={name: each.get("version", "") for name, each in packages.items()},
    )


def newest_wheel(requirement: str, index: str | None = None) -> Wheel | None:
    """That fits this machine. With `index`, no other is looked in."""
    only = ["--no-config", "--default-index", index, "--prerelease", "allow"] if index else []
    others = {"UV_INDEX": "", "UV_EXTRA_INDEX_URL": "", "UV_FIND_LINKS": ""} if index else {}
    options = ["--python", _python(), "--no-deps", "--only-binary", ":all:", *only]
    with tempfile.TemporaryDirectory(prefix="attnsweep-") as folder:
        try:
            (found,) = _resolve(requirement, options, f"find {requirement}", Path(folder), others).values()
        except UnobtainableError:
            return None
    return _wheel(found)


def install_wheel(package: str, wheel: Path, folder: Path, what: str, also: Sequence[str] = ()) -> Build:
    """From a copy, since the file may be built again meanwhile."""
    copy = Path(shutil.copy(wheel, folder))
    build = install(package, f"{package} @ {copy.as_uri()}", folder, what, also)
    build.identity["wheel sha256"] = file_digest(copy)
    copy.unlink()
    return build


def build_wheel(source: Path, env: Mapping[str, str], what: str) -> Path:
    out = source.with_name("wheel")
    _uv(
        ["build", "--wheel", "--python", _python(), "--out-dir", str(out), str(source)],
        what,
        source.parent,
        env,
    )
    return next(out.glob("*.whl"))


def _resolve(
    requirement: str, options: list[str], what: str, folder: Path, env: Mapping[str, str] = {}
) -> dict[str, dict[str, Any]]:
    _uv(
        ["pip", "compile", "-", "--quiet", "--no-header", "-o", _LOCK, *options],
        what,
        folder,
        env,
        requirement,
    )
    return {each["name"]: each for each in tomllib.loads((folder / _LOCK).read_text())["packages"]}


def _wheel(package: dict[str, Any]) -> Wheel:
    files = package.get("wheels") or [package.get("archive") or package.get("sdist") or {}]
    hashes = " or ".join(filter(None, (each.get("hashes", {}).get("sha256") for each in files)))
    return Wheel(package.get("version", ""), files[0].get("url") or files[0].get("path", ""), hashes or None)


def _python() -> str:
    return os.environ.get("UV_PYTHON") or os.path.realpath(sys.executable)


def _uv(arguments: list[str], what: str, folder: Path, env: Mapping[str, str] = {}, given: str = "") -> None:
    """In a folder of ours, so that the settings of whatever project the user stands in don't apply."""
    if not (uv := find()):
        raise MachineError(f"can't {what}: it needs uv: pip install uv")
    run([uv, "--color", "never", *arguments], what, folder=folder, env=env, given=given)
