"""The matrix of a runner file: its axes, and what each value changes in a cell."""

import functools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import Mistakes, UserError, naming, read_all, suggest
from attnsweep.base.redact import Redactor, is_secret_name
from attnsweep.base.shell import flag_name
from attnsweep.config.builds import IMAGE, is_range, versions_in
from attnsweep.config.engines import AXIS, Engines, is_engine_axis, named_engines, server_named
from attnsweep.config.keys import MAPPING, POSITIVE, TEXT, Fields, Key, integer, listed, section
from attnsweep.config.nodes import Node, switch_of
from attnsweep.engines import endpoint
from attnsweep.engines.base import is_typo
from attnsweep.engines.known import SERVERS
from attnsweep.models.shapes import is_shape, shape_config
from attnsweep.schema.suite import AUTO, Setup, Speculation, plain_name

_VARIABLE = re.compile(r"(?:(?i:env)\.|\$)(\w+)")
METHOD_ALIASES = {"draft": "draft_model", "n_gram": "ngram", "none": "off"}
KEY_AXES = ("model", "executable", "version", "image")
_SUMMARY_COLUMNS = (
    "cell",
    "point",
    "workload",
    "concurrency",
    "rate",
    "status",
    "launches",
    "gpu",
    "failed",
    "notes",
    "input_len",
    "output_len",
)


@dataclass(frozen=True)
class Value:
    label: str
    changes: dict[str, Any]  # fields of a Setup


def _model(node: Node) -> str:
    if is_shape(node.text()):
        with naming(node.where):
            shape_config(node.text())
    return node.text()


def _command(node: Node) -> list[str]:
    texts = [item.text() for item in node.items()]
    return texts if isinstance(node.value, list) else node.words()


def _args(node: Node) -> dict[str, Any]:
    return {flag_name(key): _flag_value(item) for key, item in node.entries().items()}


def _flag_value(node: Node) -> Any:
    """On a command line "2" is 2, and an engine reads some counts, such as its cards."""
    value = node.data()
    return int(value) if isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,17}", value) else value


def _env(node: Node) -> dict[str, str]:
    def read(entry: tuple[str, Node]) -> tuple[str, str]:
        key, item = entry
        if not re.fullmatch(r"[A-Za-z_]\w*", key):
            raise item.error("not a name for an environment variable.")
        return key, _env_text(item)

    return dict(read_all(read, (entry for entry in node.entries().items() if entry[1].value is not None)))


_MODEL = Key(_model, TEXT.schema)
_VARIABLES = {"type": ["object", "null"], "additionalProperties": {"not": {"type": ["object", "array"]}}}
_CELL_KEYS = {
    "model": _MODEL.doc("A hub id, a folder, a shape such as shape:llama-3.1-8b, or a .gguf file."),
    "executable": TEXT.doc("The engine's program, which may be in another environment."),
    "version": TEXT.doc("A build to install: a release, a commit, a wheel or a source folder."),
    "image": IMAGE.doc("A container image to run the server in, with docker or podman."),
    "command": Key(_command, listed(TEXT.schema)).doc("What `engine: command` starts. It takes {port}."),
    "args": Key(_args, MAPPING.schema).doc("The server's flags. on is --flag, and off is --no-flag."),
    "env": Key(_env, _VARIABLES).doc("The server's environment variables."),
}
SETUP_KEYS = _CELL_KEYS | {
    "url": TEXT.doc("The address of a running server, for `engine: endpoint`."),
    "gpus": integer().doc("The GPUs behind `url`. Without it there is no cost, and no figure per GPU."),
    "api_key": TEXT.doc("The key for the server at `url`."),
    "api_key_env": TEXT.doc("The variable that holds the key for the server at `url`."),
}
SPECULATION = section(
    {
        "method": TEXT.doc("How tokens are drafted."),
        "name": TEXT.doc("Its label in the report. By default, the method."),
        "tokens": integer().doc("The tokens drafted in each step."),
        "num_speculative_tokens": integer().doc("vLLM's name for `tokens`."),
        "model": _MODEL.doc("The draft model."),
        "acceptance_length": POSITIVE.doc("Simulates acceptance, at this mean number of tokens a step."),
        "extra": MAPPING.doc("More fields for the engine's speculative config."),
    },
    Speculation,
)


def read_setup(fields: Fields) -> dict[str, Any]:
    """The fields of a Setup that the whole file, or one named variant, gives."""
    found = fields.only([*_CELL_KEYS, "gpus"])
    if "url" in fields:  # it always brings its own key or none, so that it can't inherit another server's
        found |= {"url": fields["url"], "env": found.get("env", {}) | {endpoint.KEY: _key(fields)}}
    elif key := fields.nodes.get("api_key") or fields.nodes.get("api_key_env"):
        raise key.error("a key goes only to its own server, so it must stand beside a `url`.")
    return found


def _key(fields: Fields) -> str:
    if "api_key_env" not in fields:
        return str(fields.get("api_key", ""))
    if "api_key" in fields:
        raise fields.error("api_key_env", "give this or `api_key`, not both.")
    if not (key := os.environ.get(fields["api_key_env"])):
        raise fields.error("api_key_env", "the variable that it names is not set.")
    return key.strip()


def read_axes(
    matrix: Node, base: Setup, engines: Engines, beside: Callable[[str], str], mistakes: Mistakes
) -> tuple[dict[str, list[Value]], dict[str, bool]]:
    """The values that could be read. Also the keys that lost any, each with whether it had variants."""
    entries = mistakes.result(matrix.entries) or {}
    is_variants = {key: _has_variants(key, node, engines) for key, node in entries.items()}
    read: dict[str, tuple[str, list[Value]] | None] = {}
    lost, placeholders = {}, engines.first.placeholders(base)
    for key in sorted(entries, key=lambda key: not is_variants[key]):  # their commands may take other axes
        before = len(mistakes)
        found = read[key] = mistakes.result(_axis, key, entries[key], placeholders, engines, beside, mistakes)
        if is_variants[key] and found:
            placeholders += [
                word for each in found[1] for word in engines.first.placeholders(changed(base, each.changes))
            ]
        if len(mistakes) > before:
            lost[key] = is_variants[key] and not (found and found[1])
    axes: dict[str, list[Value]] = {}
    for key, node in entries.items():
        if (found := read[key]) and found[1] and mistakes.result(_is_sound, *found, node, axes):
            axes[found[0]] = found[1]
    return axes, lost


def _is_sound(axis: str, values: list[Value], node: Node, earlier: Collection[str]) -> bool:
    if axis in earlier:
        raise UserError(f"{node.place}: duplicate key '{axis}'.")
    if is_secret_name(axis.removeprefix("env.")) or axis in _SUMMARY_COLUMNS:
        raise node.error("this can't be an axis: its name is a secret's, or that of a column of results.")
    if twice := [label for label, count in Counter(value.label for value in values).items() if count > 1]:
        raise node.error(f"'{twice[0]}' is listed twice. If the two differ, give each a name.")
    return True


def _has_variants(key: str, node: Node, engines: Engines) -> bool:
    own = [*engines.axes, *["speculation"] * bool(engines.speculation_methods)]
    is_named = not (key.startswith("-") or _VARIABLE.fullmatch(key) or plain_name(key) in own)
    return is_named and isinstance(node.value, dict) and bool(node.value) and not is_range(key, node)


def label_of(text: str, axis: str, engines: Engines) -> str:
    """The one spelling of a value: on or off for a switch, and the engine's own word for its aliases."""
    if (switch := switch_of(text)) is not None:
        return "on" if switch else "off"
    if axis in engines.axes:
        return engines.axes[axis].spelling(text)
    if axis == AXIS and engines.first in SERVERS and (name := server_named(text)):
        return name
    if axis == "speculation" and engines.speculation_methods:
        return METHOD_ALIASES.get(plain_name(text), plain_name(text))
    return Redactor().text(text)


def _axis(
    key: str,
    node: Node,
    in_commands: list[str],
    engines: Engines,
    beside: Callable[[str], str],
    mistakes: Mistakes,
) -> tuple[str, list[Value]]:
    def values(read: Callable[[Node], Value]) -> list[Value]:
        return mistakes.results(read, node.items())

    name, placeholders = plain_name(key), {plain_name(word): word for word in in_commands}
    if engines.first in SERVERS and is_engine_axis(key, node):
        return name, mistakes.results(lambda each: _engine(*each), named_engines(node))
    if _has_variants(key, node, engines):
        return key, mistakes.results(
            lambda each: _variant(key, each[0], each[1], engines), node.entries().items()
        )
    if key.startswith("-"):
        flag = flag_name(key)
        return flag, values(lambda item: Value(_data_label(item), {"args": {flag: _flag_value(item)}}))
    if variable := _VARIABLE.fullmatch(key):
        return f"env.{variable[1]}", values(functools.partial(_variable, variable[1]))
    if name in engines.axes:
        return name, values(lambda item: _option(name, item, engines))
    if name == "speculation" and engines.speculation_methods:
        return name, values(lambda item: _speculation(item, engines))
    if is_range(key, node):
        return name, [
            Value(label, {name: each}) for label, each in versions_in(node, engines.first, beside).items()
        ]
    if name in KEY_AXES and name not in placeholders:
        return name, values(
            lambda item: Value(Redactor().text(item.text()), {name: SETUP_KEYS[name].read(item)})
        )
    if name in placeholders:
        return placeholders[name], values(lambda item: _filling(placeholders[name], item, engines))
    speculation = ["speculation"] if engines.speculation_methods else []
    known = [*engines.axes, *placeholders, *speculation, *KEY_AXES]
    raise UserError(f"{node.place}: unknown axis '{key}'. {suggest(name, known)} {engines.first.other_axes}")


def _variant(axis: str, label: str, node: Node, engines: Engines) -> Value:
    return Value(label_of(label, axis, engines), read_setup(Fields(node, SETUP_KEYS)))


def _engine(name: str, own: Node | None) -> Value:
    return Value(name, {AXIS: name} | (read_setup(Fields(own, SETUP_KEYS)) if own else {}))


def _variable(name: str, node: Node) -> Value:
    return Value(_data_label(node), {"env": {} if node.value is None else {name: _env_text(node)}})


def _filling(placeholder: str, node: Node, engines: Engines) -> Value:
    label, text = label_of(node.text(), plain_name(placeholder), engines), node.text()
    return Value(label, {"options": {placeholder: label if switch_of(text) is not None else text}})


def _option(axis: str, node: Node, engines: Engines) -> Value:
    label, spec = label_of(node.text(), axis, engines), engines.axes[axis]
    if plain_name(label) == AUTO and AUTO not in spec.values:
        return Value(AUTO, {})
    if not spec.takes(label):
        is_anothers = any(label in each.axes[axis].values for each in SERVERS if axis in each.axes)
        cause = f"`engine: {engines.first.name}` has no value" if is_anothers else "unknown value"
        raise node.error(f"{cause} '{node.text()}'. {suggest(label, spec.values)}")
    return Value(label, {"options": {axis: label}})


def _speculation(node: Node, engines: Engines) -> Value:
    fields = SPECULATION.read(node if isinstance(node.value, dict) else Node({"method": node}, node.place))
    if "method" not in fields:
        raise node.error(f"'method' is missing. Choose from: {', '.join(engines.speculation_methods)}.")
    label = label_of(fields["method"], "speculation", engines)
    if label in ("off", AUTO):
        return Value(label, {"speculation": None})
    method = "ngram" if label == "on" else label
    methods = engines.speculation_methods
    if method not in methods and (not engines.takes_other_methods or is_typo(method, ["off", *methods])):
        raise node.error(f"unknown method '{label}'. {suggest(label, ['off', *methods])}")
    if methods.get(method) and "model" not in fields and "subfolder" not in fields.get("extra", {}):
        raise node.error(f"{method} needs a model: {{method: {method}, model: NAME}}.")
    if "num_speculative_tokens" in fields:
        fields.setdefault("tokens", fields["num_speculative_tokens"])
    speculation = Speculation(method=method, **fields.only(("tokens", "model", "acceptance_length", "extra")))
    tokens = speculation.tokens
    if not 1 <= fields.get("acceptance_length", 1) <= (most := tokens + 1):
        raise fields.error("acceptance_length", f"with {tokens} draft tokens it must be from 1 to {most}.")
    return Value(fields.get("name", label), {"speculation": speculation})


def changed(setup: Setup, changes: dict[str, Any]) -> Setup:
    merged = {key: getattr(setup, key) | value for key, value in changes.items() if isinstance(value, dict)}
    return replace(setup, **(changes | merged))


def _data_label(node: Node) -> str:
    data = node.data()
    if isinstance(data, bool):
        return "on" if data else "off"
    if data is None:
        return "default"
    return Redactor().text(node.text() if isinstance(node.value, str) else json.dumps(data))


def _env_text(node: Node) -> str:
    """Engines read their switches with int(), or accept 1 and 0 beside other spellings."""
    data = node.data()
    return str(int(data)) if isinstance(data, bool) else "" if node.value == "" else node.text()


def known_label(node: Node, axis: str, known: Sequence[str], engines: Engines) -> str:
    text = "default" if node.value is None else node.text()
    label = text if text in known else label_of(text, axis, engines)
    if label not in known:
        raise node.error(f"not a value of this axis. {suggest(label, known)}")
    return label
