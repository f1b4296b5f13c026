"""An engine that is a Python package with a program of the same name: finding it, and installing it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnsweep.base.errors import UnobtainableError, UserError
from attnsweep.builds import git, uv
from attnsweep.builds.cache import Say, file_digest, install_once, place_of
from attnsweep.schema.suite import Build

RELEASE = re.compile(r"v?(\d+(?:\.\d+)+(?:(?:a|b|rc|\.post|\.dev)\d+)*(?:\+[\w.]+)?)")
_LIST_PACKAGES = """
import importlib.metadata as metadata, json, re
found = reversed([each for each in metadata.distributions() if each.name])
print(json.dumps({re.sub("[-_.]+", "-", each.name).lower(): each.version for each in found}, sort_keys=True))
"""


@dataclass(frozen=True)
class Package:
    name: str
    title: str
    also: tuple[str, ...] = ()  # requirements that are installed with it

    def find(self, executable: str | None) -> str | None:
        search_path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        return shutil.which(executable or self.name, path=search_path)

    def once(self, text: str, name: str, key: object, fill: Callable[[Path], Build], say: Say) -> Build:
        """The version that `text` names, from the cache if `name` and `key` are there already."""

        def announced(folder: Path) -> Build:
            say(f"Installing {self.title} {text} into {folder.parent}")
            return fill(folder)

        return install_once(place_of(f"{self.name}-{name}", key, uv.settings()), announced, say)

    def install(self, text: str, say: Say) -> Build:
        """A release or a wheel."""
        name, what = self.name, f"install {self.title} {text}"
        if release := RELEASE.fullmatch(text):
            number = re.sub(r"^(\d+\.\d+)$", r"\1.0", release[1])
            return self.once(
                text, number, None, lambda at: uv.install(name, f"{name}=={number}", at, what, self.also), say
            )
        if not git.is_remote(text):
            path = Path(text)
            return self.once(
                text,
                "wheel",
                file_digest(path),
                lambda at: uv.install_wheel(name, path, at, what, self.also),
                say,
            )
        if not (wheel := uv.newest_wheel(f"{name} @ {text}")):
            raise UnobtainableError(f"there is no wheel of {self.title} for this machine at {text}.")
        return self.once(
            text, "wheel", wheel, lambda at: uv.install(name, f"{name} @ {text}", at, what, self.also), say
        )

    def releases(self, first: str, last: str) -> list[str]:
        ends = [uv.newest_wheel(f"{self.name}=={end}") for end in (first, last)]
        if not (ends[0] and ends[1]):
            raise UnobtainableError(
                f"{self.title} has no release {last if ends[0] else first} for this machine."
            )
        if ends[0] == ends[1] or not uv.newest_wheel(f"{self.name}=={last},>={first}"):
            raise UserError(f"'{last}' must come after '{first}'.")
        found = [ends[1].version]
        while earlier := uv.newest_wheel(f"{self.name}>={first},<{found[0]}"):
            found.insert(0, earlier.version)
        return list(dict.fromkeys([ends[0].version, *found]))


def is_wheel(text: str) -> bool:
    return text.partition("#")[0].partition("?")[0].endswith(".whl")


def refuse_missing(path: str, kind: str) -> None:
    if not git.is_remote(path) and not os.path.exists(path):  # noqa: PTH110 (it may be too long)
        raise UnobtainableError(f"there is no {kind} '{path}'.")


def python_beside(program: str, script: str) -> list[str]:
    """A command that runs `script` in the Python of an environment's or an image's program."""
    choose = 'p="${0%/*}/python3"; [ -x "$p" ] || p=python3; cd /; exec "$p" -c "$1"'
    return ["/bin/sh", "-c", choose, program, script]


def in_image(program: str, output_of: Callable[[Sequence[str]], str]) -> Build:
    said = output_of(python_beside(program, _LIST_PACKAGES))
    return Build(program=program, packages=json.loads(said.splitlines()[-1]))
