"""A runner's `version` and `image`: which build of the engine a cell runs."""

import os
import re
import sys
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from attnsweep.base.errors import MachineError, UserError
from attnsweep.base.redact import HIDDEN, Redactor
from attnsweep.config.engines import SERVER
from attnsweep.config.keys import TEXT, Key, section
from attnsweep.config.nodes import Node
from attnsweep.engines.base import Engine, first_value, flag_words
from attnsweep.engines.known import ENGINES
from attnsweep.schema.suite import Setup, plain_name

_IMAGE = r"\w[\w.:/@-]*"


def is_image(name: str) -> bool:
    return bool(re.fullmatch(_IMAGE, name)) and "://" not in name


def _image(node: Node) -> str:
    if not is_image(node.text()):
        raise node.expected("the name of an image, such as vllm/vllm-openai:v0.36.0")
    return node.text()


IMAGE = Key(_image, {"type": "string", "pattern": f"^{_IMAGE}$"})
RANGE = section(
    {
        "from": TEXT.doc("The first version."),
        "to": TEXT.doc("The last version."),
        "repo": TEXT.doc("A git checkout or address, whose commits they are."),
    }
)


def is_range(axis: str, node: Node) -> bool:
    """A variant may be named `from` or `to`, but it is a mapping."""
    entries = node.value.items() if plain_name(axis) == "version" and isinstance(node.value, dict) else ()
    return any(plain_name(key) in ("from", "to") and isinstance(end.value, str) for key, end in entries)


def versions_in(node: Node, engine: Engine, beside: Callable[[str], str]) -> dict[str, str]:
    """Of a range, by label and in order."""
    fields = RANGE.read(node)
    if "from" not in fields or "to" not in fields:
        raise node.error("a range needs both `from` and `to`.")
    if not engine.builds:
        raise node.error(_no_builds(engine))
    first, last, repository = (
        located(fields["from"], beside),
        located(fields["to"], beside),
        fields.get("repo"),
    )
    try:
        return engine.builds.between(first, last, repository and beside(repository), remark)
    except UserError as error:
        kind = MachineError if isinstance(error, MachineError) else UserError
        raise kind(f"{node.where}: {Redactor().text(str(error))}") from error


def located(version: str, beside: Callable[[str], str]) -> str:
    """With the wheel, the folder or the checkout that it names found as any path of a runner is."""
    folder, at, ref = version.rpartition("@")
    if "://" in version or not (at or "/" in version or version.endswith(".whl") or version in (".", "..")):
        return version
    if os.path.exists(found := beside(version)) or not at:  # noqa: PTH110 (it may be too long)
        return found
    return f"{beside(folder)}@{ref}"


def build_mistakes(setup: Setup, engine: Engine, beside: Callable[[str], str]) -> dict[str, str]:
    """By key."""
    if setup.image and setup.url:
        return {"image": "it is for a server that attnsweep starts, not for one at a `url`."}
    if not setup.version:
        return {}
    if not engine.builds:
        return {"version": _no_builds(engine)}
    if other := ("image" if setup.image else "executable" if setup.executable else None):
        return {"version": f"`version` and `{other}` both say which build to run. Give each cell only one."}
    try:
        engine.builds.check(located(setup.version, beside))
    except UserError as error:
        return {"version": Redactor().text(str(error))}
    return {}


def without_secret_flags(setup: Setup, engine: Engine) -> Setup:
    """A container's command line is kept by its engine, and shown to all who may ask it."""
    if not setup.image:
        return setup
    moved = {flag: name for flag, name in engine.imaged.secret_flags.items() if flag in setup.args}
    args = {flag: value for flag, value in setup.args.items() if flag not in moved}
    words = [*setup.command, *flag_words(args)]
    for at, shown in enumerate(Redactor().words(words)):
        if HIDDEN in shown and HIDDEN not in words[at]:
            flag = next((word for word in reversed(words[: at + 1]) if word.startswith("-")), "command")
            raise UserError(
                f"{flag.partition('=')[0]} holds a secret, which can't go on a container's command line. "
                "Give it as a variable in `env`."
            )
    given = {name: value for flag, name in moved.items() if (value := setup.args[flag]) is not True}
    return replace(setup, args=args, env=setup.env | {k: v for k in given if (v := first_value(given[k]))})


def named_builds(engine: str, versions: Sequence[str], images: Sequence[str]) -> list[Setup]:
    """From a command's flags, with no model."""
    name = SERVER.read(Node(engine, "--engine"))
    setups = [Setup(engine=name, model="", version=Node(each, "--version").text()) for each in versions]
    setups += [Setup(engine=name, model="", image=_image(Node(each, "--image"))) for each in images]
    for setup in setups:
        for key, cause in build_mistakes(setup, ENGINES[name], str).items():
            raise UserError(f"--{key}: {cause}")
    return setups


def _no_builds(engine: Engine) -> str:
    return f"a version can't be installed for `engine: {engine.name}`. Give each build as a named variant."


def remark(message: str) -> None:
    print(Redactor().text(message), file=sys.stderr)
