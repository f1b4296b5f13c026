"""The commands of a systemd service. No shell reads them, so they have rules of their own."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from attnsweep.base.errors import UserError, naming
from attnsweep.base.textfile import read_text
from attnsweep.config.yamlfile import MOST_BYTES
from attnsweep.deployment import gaps
from attnsweep.deployment.containers import read_variables
from attnsweep.deployment.files import Files
from attnsweep.deployment.scope import Scope, limited
from attnsweep.deployment.shell.commands import Call

_KEYS = (
    "ExecStartPre",
    "ExecStart",
    "Environment",
    "EnvironmentFile",
    "UnsetEnvironment",
    "PassEnvironment",
    "WorkingDirectory",
)
_WORD = re.compile(r"""(?>"(?>[^"\\]|\\.)*+"|'(?>[^'\\]|\\.)*+'|\\.?|[^\s"'\\])++|["']""")
_PART = re.compile(r""""((?>[^"\\]|\\.)*+)"|'((?>[^'\\]|\\.)*+)'|((?>\\.?|[^"'\\])++)""")
_ESCAPES = dict(zip("abfnrstv\\\"';", "\a\b\f\n\r \t\v\\\"';", strict=True))
_VARIABLE = re.compile(
    r"""(?m)^[ \t]*([A-Za-z_]\w*)[ \t]*=((?>[ \t]*(?:'[^']*'|"(?>[^"\\]|\\[\s\S])*+"))*+)"""
    r"[ \t]*((?>[^\n\\]|\\[\s\S])*+)"
)


class _Setting(NamedTuple):
    text: str
    place: str


def is_unit(name: str, text: str) -> bool:
    first = re.match(r"(?i)(?>\s|[#;].*)*+\[(?:unit|service|install)\]\s", text)
    return bool(first) or name.lower().endswith(".service")


def commands(path: Path, text: str, outer: Scope, files: Files) -> Iterator[Call]:
    """One at a time, since systemd reads the files of variables again for each."""
    settings: dict[str, list[_Setting]] = {key: [] for key in _KEYS}
    drop_ins = [(each, read_text(each, MOST_BYTES)) for each in sorted(Path(f"{path}.d").glob("*.conf"))]
    for each, own in [(path, text), *drop_ins]:
        for key, setting in _settings(own, each):
            settings[key] = [*settings[key], setting] if setting.text else []
    for setting in (*settings["ExecStartPre"], *settings["ExecStart"]):
        scope = _scope(settings, path, outer, files)
        with naming(setting.place):
            lines = [_command(words, scope, path) for words in _lines(setting.text)]
        yield from (Call(words, scope, setting.place) for words in lines)


def _settings(text: str, path: Path) -> Iterator[tuple[str, _Setting]]:
    section, whole, first = "", "", 0
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        if line.lstrip().startswith(("#", ";")):
            continue
        first, whole = first if whole else number, whole + line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            whole = whole[:-1] + " "
            continue
        (key, _, value), place, whole = (
            (part.strip() for part in whole.partition("=")),
            f"{path}, line {first}",
            "",
        )
        section = key if key.startswith("[") else section
        if key.startswith("--") and section == "[Service]":
            raise UserError(
                f"{place}: systemd would ignore {key.split()[0]}. End the line before it with \\, "
                "with no space after."
            )
        for spelling in ("[Service]", *_KEYS):
            if key != spelling and key.lower() == spelling.lower():
                raise UserError(f"{place}: systemd would ignore {key}, which it spells {spelling}.")
        if section == "[Service]" and key in _KEYS:
            yield key, _Setting(value, place)


def _scope(settings: dict[str, list[_Setting]], path: Path, outer: Scope, files: Files) -> Scope:
    folders = [_specified(each.text.removeprefix("-"), path) for each in settings["WorkingDirectory"]]
    scope = outer.apart(
        posixpath.normpath([*["/"], *folders][-1].replace("~", gaps.computed(why="its user's home"), 1))
    )

    def words(key: str) -> Iterator[str]:
        for setting in settings[key]:
            with naming(setting.place):
                yield from (_specified(_unquoted(word), path) for word in _WORD.findall(setting.text))

    for name in words("PassEnvironment"):
        scope.export(name, gaps.computed(name, "systemd passes it on"))
    for name, equals, value in (word.partition("=") for word in words("Environment")):
        if equals and name.isidentifier():
            scope.export(name, value)
    for name in (_specified(each.text.removeprefix("-"), path) for each in settings["EnvironmentFile"]):
        text = re.sub(r"(?m)^[ \t]*[#;].*", "", read_variables(name, scope.path(name), files, scope))
        for key, quoted, plain in _VARIABLE.findall(text):
            parts = re.findall(r"""'([^']*)'|"((?>[^"\\]|\\[\s\S])*+)\"""", quoted)
            head = "".join(single + re.sub(r'\\(["\\`$])|\\\n', r"\1", double) for single, double in parts)
            scope.export(key, head + re.sub(r"\\(.)|\\\n", r"\1", plain.rstrip()))
    for name, equals, value in (word.partition("=") for word in words("UnsetEnvironment")):
        if not equals or scope.text(name) == value:
            scope.export(name, None)
    return scope


def _lines(text: str) -> list[list[str]]:
    lines: list[list[str]] = [[]]
    for word in _WORD.findall(text):
        if word == ";":
            lines.append([])
        else:
            lines[-1].append(_unquoted(word))
    return [words for words in lines if words]


def _command(written: Sequence[str], scope: Scope, path: Path) -> list[str]:
    program = written[0].lstrip("@-:+!|")
    prefix, words = written[0].removesuffix(program), [_specified(program, path)]
    for word in (_specified(each, path) for each in written[2 if "@" in prefix else 1 :]):
        if ":" in prefix:
            words.append(word)
        elif re.fullmatch(r"\$\w+", word):
            value = scope.needed(word[1:])
            own = [_unquoted(each, takes_any_escape=True) for each in _WORD.findall(value)]
            words += [
                gaps.spread(each) if gaps.known_part(each) or not each else gaps.no_word(each) for each in own
            ]
        else:
            words.append(
                re.sub(r"\$\$|\$\{(\w+)\}", lambda found: scope.needed(found[1]) if found[1] else "$", word)
            )
        limited(sum(map(len, words)))
    return ["sh", "-c", " ".join(words)] if "|" in prefix else words


def _unquoted(word: str, takes_any_escape: bool = False) -> str:
    def escaped(found: re.Match[str]) -> str:
        if takes_any_escape:
            return found[1]
        return chr(int(found[1][1:], 16)) if found[1][1:] else _ESCAPES.get(found[1], found[0])

    if word in ("'", '"'):
        raise UserError("a quote is left open.")
    return re.sub(r"\\(x[0-7][0-9a-fA-F]|.)", escaped, "".join(map("".join, _PART.findall(word))))


def _specified(text: str, path: Path) -> str:
    """Only what the unit's own name gives is known."""
    instance = path.stem.partition("@")[2]
    known = {"%": "%", "n": path.name, "N": path.stem, "p": path.stem.partition("@")[0]}
    known = known | {"i": instance} if instance else known if "@" not in path.stem else {"%": "%"}
    return re.sub(
        r"%([%A-Za-z])",
        lambda found: known.get(found[1]) or gaps.computed(why=f"systemd fills in {found[0]}"),
        text,
    )
