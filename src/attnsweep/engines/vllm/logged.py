"""The arguments that a server logged as it started, as the command line that would give them."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from attnsweep.base.errors import UserError
from attnsweep.engines.vllm import release
from attnsweep.engines.vllm.spelling import takes
from attnsweep.logs.lines import Log, lines_of

_MARK = "non-default args: "
_MOST_CHARACTERS = 1 << 20
_HEADER = re.compile(r"(?:INFO|WARNING|ERROR|DEBUG) \d\d-\d\d [\d:.]+ \[?[\w./-]+\.py:\d+\]")
_NOT_PYTHON = re.compile(
    r"""('(?>[^'\\]|\\.)*+'|"(?>[^"\\]|\\.)*+")|<\w+\.(\w+): ('[^']*'|[^<>]{0,200})>|<[^<>]{1,200}>"""
)
_UNKNOWN = "unknown"


class Logged(NamedTuple):
    line: int
    arguments: list[str]
    release: str


def is_log(text: str) -> bool:
    """A script or a manifest may quote one in a comment."""
    if text.startswith("#!"):
        return False
    found = [
        *_lines_with(f"{_MARK}{{", text, 100),
        *(line for line in text[: 1 << 16].split("\n") if _HEADER.search(line)),
    ]
    return any(not re.match(r"\s*#(?!0)", line) for line in found)


def starts(text: str, name: str) -> Iterator[Logged]:
    """A log may hold several: a server's restarts, or those of all a machine's servers."""
    text = text if "\n" in text else text.replace("\r", "\n")
    banners = "\n".join(
        line for word in ("version ", "LLM engine (v") for line in _lines_with(word, text, 1000)
    )
    versions = {found.match[1] for found in Log.parse(banners).find_all(f"{release.BANNER}")}
    versions |= {found.match[1] for found in Log.parse(banners).find_all(r"LLM engine \(v([^)]+)\)")}
    number, at, seen = 1, 0, dict[str, list[str]]()
    while (found := text.find(_MARK, at)) >= 0:
        start, end = text.rfind("\n", 0, found) + 1, text.find("\n", found) % (len(text) + 1)
        number, at = number + text.count("\n", at, found), end
        for line in lines_of(text[start:end][:_MOST_CHARACTERS]):
            if (listed := line.text.partition(_MARK)[2]).startswith("{"):
                if listed not in seen:
                    seen[listed] = _words(_parsed(listed, f"{name}, line {number}"))
                yield Logged(number, seen[listed], "".join(versions) if len(versions) == 1 else "")
    if not seen:
        if "args: Namespace(" in text:
            raise UserError(
                f"{name}: this release of vLLM logs its defaults among its arguments, so they can't be told "
                "apart. Give init the server's command line."
            )
        raise UserError(
            f"{name}: this log has no '{_MARK.strip(': ')}' line, which vLLM logs at INFO as it starts. "
            "Give init the log from its beginning."
        )


def _lines_with(word: str, text: str, most: int) -> Iterator[str]:
    at = 0
    for _ in range(most):
        if (found := text.find(word, at)) < 0:
            return
        at = text.find("\n", found) % (len(text) + 1)
        yield text[max(text.rfind("\n", 0, found) + 1, found - 1000) : min(at, found + 1000)]


def _parsed(text: str, place: str) -> dict[str, Any]:
    def as_python(found: re.Match[str]) -> str:
        """An enum is given to vLLM by its name, unless its value is a word."""
        _, name, value = found.groups()
        return found[1] or (
            value if re.fullmatch(r"'[\w-]+'|\d+", value or "") else repr(name) if name else _UNKNOWN
        )

    try:
        tree = ast.parse(_NOT_PYTHON.sub(as_python, text[: text.rfind("}") + 1]), mode="eval").body
        if not isinstance(tree, ast.Dict):
            raise SyntaxError
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(
            f"{place}: the list of arguments is cut short or garbled. Give init the log as the server wrote "
            "it, with no line wrapped or shortened."
        ) from error
    arguments = {}
    for key, node in zip(tree.keys, tree.values, strict=True):
        name = str(getattr(key, "value", ""))
        try:
            arguments[name] = _value(node)
        except ValueError as error:
            raise UserError(
                f"{place}: the log doesn't show the value of {name}. Give init the command line."
            ) from error
    return arguments


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return list(map(_value, items))
        case ast.Call(ast.Name("set"), [], []):
            return []
        case ast.Call(ast.Name("PosixPath"), [path], []):
            return _value(path)
        case ast.Call(ast.Name(), [], fields):  # a config, which lists even the fields that were not given
            return _given({field.arg or "": _value(field.value) for field in fields})
        case ast.Attribute(ast.Name("torch"), dtype):
            return dtype
        case ast.Name("inf"):
            return float("inf")
        case ast.Constant(str() | int() | float() | None) | ast.UnaryOp(ast.USub(), ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and not name.startswith("_")}


def _words(arguments: dict[str, Any]) -> list[str]:
    model = arguments.pop("model_tag", None) or arguments.get("model")
    words = [f"--model={model}"] if model else []
    for name, value in arguments.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "compilation_config" and isinstance(value, dict):
            value = _given(value)
        if name.endswith("_transfer_config") and isinstance(value, dict):
            value.pop("engine_id", None)  # drawn at each start, and a peer knows the server by it
        if name in ("model", "config"):  # the file's settings are among the others
            continue
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        elif isinstance(value, list) and takes(flag) == "list":
            words += [flag, *map(_text, value)] if value else []
        else:
            words.append(f"{flag}={_text(value)}")
    return words


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict | list) else str(value)
