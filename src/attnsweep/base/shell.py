"""Command lines: the one spelling of a flag, and a stored command as a line that a shell can run."""

import itertools
import re
import shlex
from collections.abc import Sequence
from typing import Any

from attnsweep.base.redact import HIDDEN, HOME_MARK, PACKAGE_MARK, is_secret_name

# An engine's plain command has these where a shape stood, since a shape has no weights to serve.
_CHECKPOINT = r'^MODEL(?::-[\w./-]+)?$|(?<=")DRAFT_MODEL(?::-[\w./-]+)?(?=")'
_MARK = re.compile(f"({HIDDEN}|{HOME_MARK.pattern}|{_CHECKPOINT})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def checkpoint_mark(variable: str, default: str | None) -> str:
    return f"{variable}:-{default}" if default else variable


def runnable(line: str) -> str:
    """A secret or a checkpoint is a variable, which the shell insists on unless it has a default."""
    words, numbers = shlex.split(line), itertools.count(1)
    assigned = list(itertools.takewhile(bool, map(_ASSIGNMENT.fullmatch, words)))

    def quoted(word: str, name: str) -> str:
        def expansion(mark: str) -> str:
            if mark == "~":
                return '"$HOME"'
            if mark == HIDDEN:
                mark = name if word == HIDDEN and is_secret_name(name) else f"SECRET_{next(numbers)}"
            return f'"${{{mark}}}"' if ":-" in mark else f'"${{{mark}:?}}"'

        if word.startswith("~/"):
            return "~/" + (quoted(word[2:], name) if word[2:] else "")
        parts = enumerate(_MARK.split(word))
        return "".join(expansion(part) if at % 2 else shlex.quote(part) for at, part in parts if part) or "''"

    # A file inside attnsweep only changes how much the server logs, and its place was not stored.
    variables = [
        f"{each[1]}={quoted(each[2], each[1])}" for each in assigned if each and PACKAGE_MARK not in each[2]
    ]
    argv = words[len(assigned) :]
    names = (re.sub(r"\W", "_", flag.lstrip("-")).upper() if flag[:2] == "--" else "" for flag in ["", *argv])
    return " ".join([*variables, *map(quoted, argv, names)])


def needed_variables(lines: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r'"\$\{(\w+):\?\}"', lines)))


def flag_name(key: str) -> str:
    """With dashes in the flag's own name. What follows a dot is a field of its JSON value, and is kept."""
    name, dot, field = key.partition(".")
    return ("" if name.startswith("-") else "--") + name.replace("_", "-") + dot + field


def with_fields(old: Any, path: Sequence[str], new: Any) -> Any:
    """A flag's value after `--flag.PATH NEW`. Mappings are merged, and anything else is replaced."""
    for field in reversed(path):
        new = {field: new}
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: with_fields(old.get(key), [], value) for key, value in new.items()}
    return new


def scalar(text: str) -> str | int | float:
    """A number only where it prints the same again, since a revision may be 1e10 or 007."""
    if re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"0?\.[0-9]{1,4}|1\.0+", text) else text
