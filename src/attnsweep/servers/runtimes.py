"""Where a server's program comes from: the host's path, an environment for its `version`, or an image."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from attnsweep.base.errors import MachineError, UnobtainableError, UserError
from attnsweep.base.files import cache_folder
from attnsweep.builds.images import SHELL, Client, Image, find_client, find_image
from attnsweep.builds.tools import run
from attnsweep.engines.base import Command, Say
from attnsweep.engines.known import VARIABLE_PREFIXES, engine_of
from attnsweep.machine.devices import every_device, visible
from attnsweep.models.shapes import model_location
from attnsweep.schema.suite import Build, Setup
from attnsweep.servers.container import Container
from attnsweep.servers.mounts import mounts

_INHERITED = re.compile(r"HF_\w+|HUGGING_?FACE_\w+|(?i:(https?|all|no)_proxy)")
_NAMES_NO_MOUNT = re.compile(r"(LD_LIBRARY_)?PATH|(?i:\w+_proxy)")


class Runtime:
    """A program that is on the host already: the `executable`, or the engine's own on PATH."""

    def install(self, setup: Setup, say: Say) -> Setup:
        """Ready to be started. Raises UnobtainableError if its build can't be had."""
        return engine_of(setup).install(setup, say)

    def placed(
        self, setup: Setup, command: Command, own_env: Mapping[str, str]
    ) -> tuple[Command, Container | None]:
        """What the host runs in order to start an installed setup's server."""
        return command, None

    def output_of(self, setup: Setup, argv: Sequence[str]) -> str:
        """Of a short command, run where that server would be."""
        return run(argv, f"run {argv[0]}", folder=Path("/"), env=setup.env)


class Installed(Runtime):
    """A `version`, in a cached environment of its own."""

    def __init__(self) -> None:
        self._builds: dict[tuple[str, str], Build] = {}  # so a folder or branch is one build for a command

    def install(self, setup: Setup, say: Say) -> Setup:
        engine = engine_of(setup)
        assert engine.builds
        assert setup.version
        for entry in filter(None, (dict(os.environ) | setup.env).get("PYTHONPATH", "").split(os.pathsep)):
            if Path(entry, engine.name, "__init__.py").exists():
                raise UserError(
                    f"PYTHONPATH has {entry}, whose {engine.name} would run in place of `version`."
                )
        if (key := (engine.name, setup.version)) not in self._builds:
            self._builds[key] = engine.builds.install(setup.version, say)
        build = self._builds[key]
        return super().install(replace(setup, executable=build.program, build=build), say)


class Containers(Runtime):
    """An `image`, with a new container for each server."""

    def __init__(self) -> None:
        self._images: dict[str, Image] = {}  # so a tag is one image for a command
        self._builds: dict[tuple[str, str, str], Build] = {}

    @functools.cached_property
    def _client(self) -> Client:
        return find_client()

    def install(self, setup: Setup, say: Say) -> Setup:
        assert setup.image
        if setup.image not in self._images:
            self._images[setup.image] = find_image(self._client, setup.image, say)
        engine = engine_of(setup)
        program = setup.executable or engine.imaged.program or setup.command[0]
        if (key := (setup.image, engine.name, program)) not in self._builds:
            image = self._images[setup.image]
            build = engine.imaged.read(_program_in(image, program), image.output_of)
            identity = {"image": image.name, "image digest": image.digest, "image id": image.id}
            self._builds[key] = replace(build, identity={k: v for k, v in identity.items() if v})
        build = self._builds[key]
        return super().install(replace(setup, executable=build.program, build=build), say)

    def placed(
        self, setup: Setup, command: Command, own_env: Mapping[str, str]
    ) -> tuple[Command, Container | None]:
        image, engine = self._images[setup.image or ""], engine_of(setup)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(VARIABLE_PREFIXES) or name == engine.key_variable or _INHERITED.fullmatch(name)
        }
        env = inherited | _own_variables(image) | command.env | dict(own_env)
        gpus = [each.uuid for each in visible(every_device(), dict(os.environ) | env)]
        env.pop("CUDA_VISIBLE_DEVICES", None)  # the container has only those, under other numbers
        named = [value for name, value in env.items() if not _NAMES_NO_MOUNT.fullmatch(name)]
        draft = setup.speculation.model if setup.speculation else None
        models = [model_location(each) for each in (setup.model, draft) if each]
        needed = mounts([*command.argv[1:], *named], models, image.workdir)
        if "PYTHONPATH" in env and "PYTHONPATH" not in setup.env and image.env.get("PYTHONPATH"):
            env["PYTHONPATH"] = os.pathsep.join([image.env["PYTHONPATH"], env["PYTHONPATH"]])
        container = Container(image)
        return container.command(command.argv, env, needed, gpus), container

    def output_of(self, setup: Setup, argv: Sequence[str]) -> str:
        image = self._images[setup.image or ""]
        return image.output_of(["env", "HOME=/tmp", "USER=attnsweep", *argv])


def _program_in(image: Image, name: str) -> str:
    own = next((word for word in image.entrypoint if Path(word).name == name), name)
    if not (found := image.output_of([SHELL, "-c", 'command -v "$0" || true', own]).strip()):
        raise UnobtainableError(
            f"the image {image.name} has no '{name}'. Give its path there as `executable`."
        )
    return found


def _own_variables(image: Image) -> dict[str, str]:
    """A home that lasts between runs, for the caches of its compilers, and the host's own cache of models."""
    from huggingface_hub import constants, get_token

    folders = {"HOME": cache_folder() / "homes" / image.id[:12], "HF_HUB_CACHE": Path(constants.HF_HUB_CACHE)}
    try:
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(f"can't make {error.filename} for a container: {error.strerror}.") from error
    token = {"HF_TOKEN": found} if (found := get_token()) else {}
    at_home = {"HF_HOME": str(folders["HOME"] / ".cache" / "huggingface"), "USER": "attnsweep"}
    return (
        {name: str(path.absolute()) for name, path in folders.items()}
        | at_home
        | token
        | {"PYTHONUNBUFFERED": "1"}
    )


class Runtimes:
    def __init__(self) -> None:
        self._path, self._installed, self._containers = Runtime(), Installed(), Containers()

    def of(self, setup: Setup) -> Runtime:
        return self._containers if setup.image else self._installed if setup.version else self._path
