"""A `version` of vLLM: a release, a commit, a wheel or a source folder, installed by uv."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from attnsweep.base.errors import MachineError, UnobtainableError, UserError
from attnsweep.builds import git, uv
from attnsweep.builds.cache import Say
from attnsweep.builds.sources import read_source
from attnsweep.engines.packages import RELEASE, Package, in_image, is_wheel, refuse_missing
from attnsweep.engines.parts import Builds, Imaged
from attnsweep.schema.suite import Build

PACKAGE = Package("vllm", "vLLM")
_REF = re.compile(r"\w[\w./~^-]*")
_COMPILED = ("csrc", "cmake", "CMakeLists.txt", "rust", "setup.py", "requirements/cuda.txt")
_CHANGE_A_BUILD = re.compile(
    r"VLLM_(TARGET_DEVICE|.*PRECOMPILED.*)|TORCH_CUDA_ARCH_LIST|CMAKE_(BUILD_TYPE|ARGS)"
)
_SHORT = 10


class Version(NamedTuple):
    kind: Literal["release", "commit", "wheel", "folder"]
    name: str
    repository: str | None = None  # of a commit, if it is not vLLM's own


def parse(text: str) -> Version:
    location, _, ref = text.rpartition("@")
    if is_wheel(text):
        return Version("wheel", text)
    if release := RELEASE.fullmatch(text):
        return Version("release", release[1])
    if location and _REF.fullmatch(ref) and not os.path.isdir(text):  # noqa: PTH112 (it may be too long)
        return Version("commit", ref, location)
    if ("/" in text or text in (".", "..")) and not git.is_remote(text):
        return Version("folder", text)
    if _REF.fullmatch(text) and not re.match(r"v?\d+\.", text):
        return Version("commit", text)
    raise UserError(
        f"'{text}' is no version of vLLM. Give a release such as 0.36.0, a commit or branch, a .whl file, "
        "a source folder such as ./vllm, or REPOSITORY@COMMIT."
    )


def _check(text: str) -> None:
    kind, name, repository = parse(text)
    path = repository or (name if kind in ("wheel", "folder") else None)
    if path:
        refuse_missing(path, "file" if kind == "wheel" else "folder")


def _install(text: str, say: Say) -> Build:
    _check(text)
    version, what = parse(text), f"install vLLM {text}"

    def once(name: str, key: object, fill: Callable[[Path], Build]) -> Build:
        return PACKAGE.once(text, name, key, fill, say)

    if version.kind in ("release", "wheel"):
        return PACKAGE.install(text, say)
    switches = sorted(item for item in os.environ.items() if _CHANGE_A_BUILD.fullmatch(item[0]))
    if version.kind == "folder":
        source = read_source(Path(text).absolute())
        identity = {"source sha256": source.digest} | ({"commit": source.commit} if source.commit else {})
        return once(
            "source", (identity, switches), lambda folder: _built(source.copy_to, identity, folder, what, say)
        )
    is_whole = git.WHOLE_COMMIT.fullmatch(version.name)
    commit = version.name if is_whole else _repository(version, say).commit(version.name)
    return once(commit[:_SHORT], (commit, switches), lambda at: _of_commit(version, commit, at, what, say))


def _of_commit(version: Version, commit: str, folder: Path, what: str, say: Say) -> Build:
    """vLLM publishes a wheel for each commit of its own. One of another repository may have to be built."""
    if wheel := _published(commit, say if version.repository else None):
        build = uv.install(PACKAGE.name, f"vllm @ {wheel.url}", folder, what)
        build.identity["commit"] = commit
        return build
    if not version.repository:
        raise UnobtainableError(
            f"can't {what}: {_wheels()}/{commit} has no wheel for this machine. "
            f"To build it, give a checkout: FOLDER@{commit[:_SHORT]}."
        )
    repository = _repository(version, say)
    repository.commit(commit)
    return _built(
        lambda target: repository.clone(commit, target, with_files=True),
        {"commit": commit},
        folder,
        what,
        say,
    )


def _built(
    copy_to: Callable[[Path], None], identity: dict[str, str], folder: Path, what: str, say: Say
) -> Build:
    source = folder / "building" / "source"
    source.parent.mkdir()
    copy_to(source)
    env: dict[str, str] = {}
    if any("PRECOMPILED" in name or name == "VLLM_TARGET_DEVICE" for name in os.environ):
        kernels = "as the VLLM_ variables asked"
    elif base := _base_with_same_kernels(source, say):
        env = {"VLLM_USE_PRECOMPILED": "1", "VLLM_PRECOMPILED_WHEEL_COMMIT": base}
        kernels = f"from the wheel of {base[:_SHORT]}"
    else:
        kernels = "compiled here"
        say("No published wheel is known to have its kernels, so they are compiled, which can take an hour.")
    build = uv.install_wheel(PACKAGE.name, uv.build_wheel(source, env, what), folder, what)
    shutil.rmtree(source.parent, ignore_errors=True)
    del build.identity["wheel sha256"]  # two builds of one source differ in it
    build.identity.update(identity, kernels=kernels)
    return build


def _base_with_same_kernels(source: Path, say: Say) -> str | None:
    """A commit of vLLM's main branch whose wheel will do, since nothing that is compiled has changed."""
    if not (source / ".git").exists():
        return None
    copy = git.Repository(source, str(source))
    original = git.Repository(Path(copy.asked("remote", "get-url", "origin")), str(source))
    mains = original.asked("for-each-ref", "--format=%(objectname)", "refs/remotes/*/main", "refs/heads/main")
    bases = dict.fromkeys(filter(None, (copy.asked("merge-base", "HEAD", main) for main in mains.split())))
    return next((each for each in bases if not copy.differs(each, _COMPILED) and _published(each, say)), None)


def _published(commit: str, say: Say | None) -> uv.Wheel | None:
    """With `say`, a host that can't be reached is only remarked on."""
    try:
        return uv.newest_wheel(PACKAGE.name, index=f"{_wheels()}/{commit}")
    except MachineError:
        if not say or not uv.find():
            raise
        say(f"Can't reach {_wheels()} for a published wheel.")
        return None


def _between(first: str, last: str, repository: str | None, say: Say) -> dict[str, str]:
    ends = [Version("commit", end, repository) if repository else parse(end) for end in (first, last)]
    if all(end.kind == "release" for end in ends):
        return {release: release for release in PACKAGE.releases(ends[0].name, ends[1].name)}
    named = {end.repository for end in ends} - {None}
    if len(named) > 1 or any(end.kind in ("wheel", "folder") for end in ends):
        raise UserError("`from` and `to` must be two releases, or two commits of one repository.")
    repository = next(iter(named), None)
    refs = [f"v{end.name}" if end.kind == "release" else end.name for end in ends]
    commits = git.repository(repository or _upstream(), refs, say).between(*refs)
    return {commit[:_SHORT]: f"{repository}@{commit}" if repository else commit for commit in commits}


def _repository(version: Version, say: Say) -> git.Repository:
    return git.repository(version.repository or _upstream(), [version.name], say)


def _upstream() -> str:
    return os.environ.get("ATTNSWEEP_VLLM_REPOSITORY") or "https://github.com/vllm-project/vllm"


def _wheels() -> str:
    return (os.environ.get("ATTNSWEEP_VLLM_WHEELS") or "https://wheels.vllm.ai").rstrip("/")


BUILDS = Builds(check=_check, install=_install, between=_between)
IMAGED = Imaged(
    program=PACKAGE.name, read=in_image, secret_flags={"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}
)
