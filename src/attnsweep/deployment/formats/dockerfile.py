"""The container that a Dockerfile's image starts."""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnsweep.base.errors import UserError, naming
from attnsweep.deployment import gaps
from attnsweep.deployment.containers import Container, image_folder
from attnsweep.deployment.files import ANY_FILE, Files, joined
from attnsweep.deployment.formats.interpolation import Lookup, expansion
from attnsweep.deployment.scope import Scope

_WORD = re.compile(r"""(?:\$\{[^}]{0,256}+\}|"(?:[^"\\]|\\.)*"|'[^']*'|\\.|\S)+""")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<(-?)(['"]?)([A-Za-z_]\w*)\2""")
_FIRST_LINE = re.compile(
    r"(?i)(?>\s|#.*|ARG\s(?:.*\\\r?\n)*.*)*+FROM[ \t]+(?:--\S+ +)*\S+(?: +AS +\S+)?\s*$", re.MULTILINE
)


def is_dockerfile(name: str, text: str) -> bool:
    return bool(_FIRST_LINE.match(text) or re.fullmatch(r"(?i)(?:.*\.)?(?:docker|container)file", name))


@dataclass
class _Stage:
    image: str
    scope: Scope
    files: Files
    place: str
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    arguments: dict[str, str | None] = field(default_factory=dict)
    has_own_command: bool = False

    def lookup(self, name: str) -> str | None:
        return self.scope.text(name) if name in self.scope.variables else self.arguments.get(name)

    def take(self, keyword: str, rest: str, texts: list[str], place: str) -> None:
        if keyword in ("CMD", "ENTRYPOINT"):
            words = _exec_form(rest)
            words, self.place = [*self.shell, rest] if words is None else words, place
            if keyword == "CMD":
                self.command, self.has_own_command = words, True
            else:
                self.entrypoint, self.command = words, self.command if self.has_own_command else []
        elif keyword == "SHELL":
            self.shell = _exec_form(rest) or self.shell
        elif keyword == "WORKDIR":
            self.scope.folder = self.scope.path(_expanded(rest, self.lookup))
        elif keyword == "ENV":
            for name, value in [(name, _expanded(value, self.lookup)) for name, value in _pairs(rest)]:
                self.scope.export(name, value)
        elif keyword in ("COPY", "ADD"):
            self._copy(rest, texts)
        elif keyword == "RUN":
            self._run("\n".join([rest, *texts]), place)

    def _copy(self, rest: str, texts: list[str]) -> None:
        options = re.findall(r"\A(?:--\S+\s+)*", rest)[0]
        rest = rest.removeprefix(options)
        *sources, target = [
            _expanded(word, self.lookup) for word in _exec_form(rest) or _WORD.findall(rest)
        ] or [""]
        is_folder, inside = (
            target.endswith(("/", ".")) or sources[1:] or self.files.has_folder(self.scope.path(target)),
            self.scope.path(target),
        )
        mounts = self.files.mounts if self.files.mounts is not None else {}
        for source in sources:
            if texts and source.startswith("<<"):
                self.files.texts[inside] = texts.pop(0)
                continue
            # A Dockerfile in a folder of its own is built from the folder above it.
            found = _in_context(self.files.beside, source) or _in_context(Path(), source)
            found = [] if "--from" in options else found
            for path in found or [Path(source)]:
                own = inside if path.is_dir() or not is_folder else posixpath.join(inside, path.name)
                if found and path.is_dir():  # its files join those that are there
                    mounts |= {posixpath.join(own, each.name): str(each) for each in path.iterdir()}
                mounts[own] = str(path) if found else None
                self.files.texts.pop(own, None)

    def _run(self, script: str, place: str) -> None:
        """A step of the build is not followed, but a file that it may write is no longer known."""
        for command in re.split(r"&&|\|\||[;|\n]", script):
            for target in re.findall(r">\s*([^\s&]+)", command):
                self.files.note_write(self.scope.path(target.strip("'\"")), place)
            words = [word.strip("'\"") for word in command.split()]
            # Only a line's end changes, which init reads either way.
            if words and "\\r" not in command:
                self.files.note_program(words, self.scope.folder, place)
        self.files.writes.pop(ANY_FILE, None)


def built(
    text: str, name: str, context: Path, outer: Scope, given: Mapping[str, str | None], target: str = ""
) -> Container:
    """`given` are the build's arguments, and `target` is a stage other than the last."""
    stages: dict[str, _Stage] = {}
    stage, shared = None, _Stage("", outer.apart("/"), Files(context), name)
    for line, keyword, rest, texts in _instructions(text):
        with naming(place := f"{name}, line {line}"):
            if keyword == "FROM":
                if target and stage is stages.get(target.lower(), shared):
                    break
                image, *alias = [word for word in rest.split() if not word.startswith("--")] or [""]
                stage = _stage(_expanded(image, shared.lookup), stages, context, outer, place)
                stages["".join(alias[1:]).lower()] = stage
            elif keyword == "ARG":
                _declare(rest, stage or shared, shared, given, outer)
            elif stage:
                stage.take(keyword, rest, texts, place)
    if stage is None:
        raise UserError(f"{name}: a Dockerfile with no FROM line.")
    return Container(
        name="",
        place=stage.place,
        image=stage.image,
        is_pullable=False,  # that is only its base
        entrypoint=stage.entrypoint,
        command=stage.command,
        scope=stage.scope,
        files=stage.files,
    )


def _stage(image: str, earlier: Mapping[str, _Stage], context: Path, outer: Scope, place: str) -> _Stage:
    if not image or not (base := earlier.get(image.lower())):
        return _Stage(image, outer.apart(image_folder(image)), Files(context, {}), place)
    files = replace(base.files.now(), mounts=dict(base.files.mounts or {}), texts=dict(base.files.texts))
    return replace(
        base, scope=base.scope.copy(), files=files, arguments=dict(base.arguments), has_own_command=False
    )


def _declare(rest: str, stage: _Stage, shared: _Stage, given: Mapping[str, str | None], outer: Scope) -> None:
    for word in _WORD.findall(rest):
        name, equals, default = word.partition("=")
        value = _expanded(default, stage.lookup) if equals else shared.arguments.get(name)
        value = given.get(name) or value
        # One with no default is given to the build, as the user of init can give it.
        stage.arguments[name] = outer.text(name) if value is None else value


def _instructions(text: str) -> Iterator[tuple[int, str, str, list[str]]]:
    """The line, keyword, argument and here-documents of each."""
    chosen = re.match(r"(?i)(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(`)", text)
    goes_on = re.compile(rf"{re.escape(chosen[1] if chosen else chr(92))}[ \t]*$")
    lines, whole, first = enumerate([*re.split(r"\r\n?|\n", text), "."], 1), "", 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first, whole = first if whole else number, whole + goes_on.sub("", line)
        if not goes_on.search(line):
            keyword, rest = [*whole.split(None, 1), ""][:2]
            documents = _HERE_DOCUMENT.findall(rest) if keyword.upper() in ("RUN", "COPY", "ADD") else []
            texts = [_here_document(lines, *each) for each in documents]
            yield first, keyword.upper(), rest.strip(), texts
            whole = ""


def _here_document(lines: Iterator[tuple[int, str]], dash: str, quote: str, ending: str) -> str:
    body = []
    for _, line in lines:
        if (line := line.lstrip("\t") if dash else line) == ending:
            break
        body.append(line)
    text = "\n".join(body)
    return (
        text
        if quote
        else re.sub(r"\$\{[^}]{0,256}+\}|\$\w+", gaps.computed(why="the build fills it in"), text)
    )


def _exec_form(text: str) -> list[str] | None:
    """Anything but a JSON list of strings is given to a shell."""
    with contextlib.suppress(ValueError):
        if isinstance(words := json.loads(text), list) and all(isinstance(word, str) for word in words):
            return words
    return None


def _pairs(text: str) -> list[tuple[str, str]]:
    words = _WORD.findall(text)
    if words and "=" not in words[0]:
        return [(words[0], text.removeprefix(words[0]).strip())]
    if not all("=" in word for word in words):
        raise UserError("ENV takes NAME=VALUE, with quotes around a value that has spaces.")
    return [word.partition("=")[::2] for word in words]


def _expanded(word: str, lookup: Lookup) -> str:
    pieces, at, quote = [], 0, ""
    while at < len(word):
        character, after, end = word[at], word[at + 1 : at + 2], at + 1
        if character == quote or (not quote and character in "'\""):
            quote, character = "" if quote else character, ""
        elif quote != "'" and character == "\\" and (not quote or after in ('"', "$", "\\")):
            character, end = after, at + 2
        elif quote != "'" and re.match(r"\$[A-Za-z_{]", character + after):
            try:
                character, end = expansion(word, at, lookup)
            except UserError:
                return gaps.computed(why="a ${...} that init doesn't follow")
            character = (
                gaps.computed(why="a default with quotes")
                if re.search(r"""['"\\]""", word[at:end])
                else character
            )
        pieces.append(character)
        at = end
    return "".join(pieces)


def _in_context(context: Path, source: str) -> list[Path]:
    with contextlib.suppress(OSError, ValueError):
        own = Path(joined(str(context.absolute()), source.lstrip("/")))
        return [own] if own.exists() else sorted(own.parent.glob(own.name))
    return []
