"""A server's command line as the settings of a cell, for `compare`."""

import itertools
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.config.yamlfile import read_yaml
from attnsweep.deployment.one_command import OneCommand, read_command
from attnsweep.engines.base import first_value
from attnsweep.engines.known import DEPLOYED, ENGINES, find_start
from attnsweep.engines.llamacpp import command_line as llamacpp
from attnsweep.engines.parts import Start
from attnsweep.engines.vllm import command_line as vllm

_PORT = "{port}"
_AS_WRITTEN = (
    f"To have a line run as it is written, put {_PORT} in it, as in --port {_PORT}. "
    "For a container, give the line inside it, and --image."
)
_MODEL_FLAGS = ("--model", "--model-path", "--model-id", "-m")
_PYTHON = r"python[\d.]*"


@dataclass(frozen=True, kw_only=True)
class ServeLine:
    engine: str
    keys: dict[str, Any]  # of a runner, or of one of its variants
    names: list[str]  # by which a client may know its model
    context: int | None = None  # in tokens, if it gives one
    left_out: dict[str, str] = field(default_factory=dict)  # flags and variables, each with the reason


def read_serve_line(line: str) -> ServeLine:
    command = read_command(line)
    if any(_PORT in word for word in (*command.words, *command.env.values())):
        return _any_server(command)
    if start := find_start(command.words):
        return _known_server(start, command.env)
    if PurePath(command.words[0]).name == llamacpp.PROGRAM:
        return _llamacpp(command)
    raise UserError(f"it starts neither `vllm serve`, `sglang serve` nor `{llamacpp.PROGRAM}`. {_AS_WRITTEN}")


def _any_server(command: OneCommand) -> ServeLine:
    words = command.words
    pairs = [*itertools.pairwise(words), *(word.partition("=")[::2] for word in words)]
    is_python = any(re.fullmatch(_PYTHON, PurePath(word).name) for word in words)
    models = [value for flag, value in pairs if flag in _MODEL_FLAGS[: -1 if is_python else None] and value]
    models += vllm.read_arguments(vllm.arguments_within(words) or [])[1][:1]
    keys = {"command": words, "env": command.env} | ({"model": models[0]} if models else {})
    served = [value for flag, value in pairs if flag == "--served-model-name"]
    return ServeLine(engine="command", keys=keys, names=[*models, *served])


def _known_server(start: Start, env: dict[str, str]) -> ServeLine:
    engine, its = ENGINES[start.engine], DEPLOYED[start.engine]
    match start.wrappers:
        case []:
            program = start.program
        case [python, "-m"] if re.fullmatch(_PYTHON, PurePath(python).name):
            program = str(PurePath(python).with_name(engine.name))
        case _:  # it may be the very thing that is compared, as taskset can be
            raise UserError(f"'{start.wrappers[0]}' stands before {its.title}. {_AS_WRITTEN}")
    flags, loose = its.read_arguments(its.with_secrets_in_full(start.arguments))
    if config := flags.pop(its.config_flag, None):
        entries = read_yaml(Path(str(config))).entries()
        flags = its.config_flags({key: node.data() for key, node in entries.items()}) | flags
    if lacking := [flag for flag, value in flags.items() if its.lacks_its_value(flag, value)]:
        raise UserError(f"{lacking[0]} has no value, and {its.title} would refuse that.")
    if loose[1:]:
        raise UserError(f"{its.title} takes one model, and would refuse '{loose[1]}' after '{loose[0]}'.")
    by_flag = first_value(flags.pop(its.model_flag, None))
    if not (model := loose[0] if loose else by_flag):
        raise UserError("it names no model.")
    served = flags.get("--served-model-name", [])
    left_out = _left_out([*flags, *env], its.reason_to_leave_out)
    # The variables are kept from it, since it would make a flag of one that the engine ignores.
    args, _, _ = its.as_deployed(_without(flags, left_out), {})
    keys = {"model": model, "executable": _executable(program, engine.name, env)}
    return ServeLine(
        engine=engine.name,
        keys=keys | {"args": args, "env": _without(env, left_out)},
        names=[model, *map(str, served if isinstance(served, list) else [served])],
        context=context if isinstance(context := args[engine.context_flag], int) and context > 0 else None,
        left_out=left_out,
    )


def _llamacpp(command: OneCommand) -> ServeLine:
    flags = llamacpp.read_arguments(command.words[1:])
    if not isinstance(model := flags.pop("--model", None), str):
        raise UserError("it names no model. Give -m a .gguf file, or a model on the hub to convert.")
    left_out = _left_out([*flags, *command.env], llamacpp.reason_to_leave_out)
    keys = {
        "model": model,
        "executable": _executable(command.words[0], llamacpp.PROGRAM, command.env),
        "args": _without(flags, left_out),
        "env": _without(command.env, left_out),
    }
    names = [model, *(str(flags[flag]) for flag in ("-a", "--alias") if flag in flags)]
    return ServeLine(engine="llamacpp", keys=keys, names=names, left_out=left_out)


def _executable(program: str, usual: str, env: dict[str, str]) -> str | None:
    """None for the one that the engine would find by itself."""
    if "/" in program or "PATH" not in env:
        return program if "/" in program else None
    if found := shutil.which(usual, path=env["PATH"]):
        return found
    raise UserError(f"{usual} is not on the PATH that it sets.")


def _left_out(names: Iterable[str], reason: Callable[[str], str | None]) -> dict[str, str]:
    return {name: why for name in names if (why := reason(name))}


def _without(settings: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}
