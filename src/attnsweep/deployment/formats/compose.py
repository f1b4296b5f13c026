"""The containers of a Compose project."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from attnsweep.config.nodes import Node
from attnsweep.deployment import gaps
from attnsweep.deployment.containers import Container, image_folder, mount, read_variables
from attnsweep.deployment.files import Files, joined
from attnsweep.deployment.formats import dockerfile
from attnsweep.deployment.formats.compose_project import Project, load
from attnsweep.deployment.formats.documents import at, entries, listed, text_at, texts_at
from attnsweep.deployment.formats.interpolation import env_file
from attnsweep.deployment.scope import Scope

_WORD = re.compile(r"""(?s)(?>"(?>[^"\\]|\\.)*+"|'[^']*'|\\.|[^\s"'\\;&|<>])++|[;&|<>"']""")
_ESCAPES = {"n": "\n", "t": "\t"}


def services(path: Path, text: str, more: Sequence[str], outer: Scope) -> Iterator[Container]:
    """`more` are files to merge into it, as with `-f`."""
    project = load(path, text, more, outer)
    for name, service in project.services.items():
        yield _container(name, service, project, outer)


def _container(name: str, service: Node, project: Project, outer: Scope) -> Container:
    host, remarks = Files(project.folder), list(project.remarks)
    base = _image(service, project, outer)
    scope = base.scope
    scope.folder = text_at(service, "working_dir") or scope.folder
    _environment(service, project, scope)
    files = replace(base.files, mounts=dict(base.files.mounts or {}) | _mounts(service, project, host))
    files.texts.update(_held_configs(service, project))
    entrypoint, command = _words(at(service, "entrypoint"), remarks), _words(at(service, "command"), remarks)
    return Container(
        name=name,
        place=service.place,
        image=base.image,
        is_pullable=base.is_pullable,
        entrypoint=base.entrypoint if entrypoint is None else entrypoint,
        command=command if command is not None else base.command if entrypoint is None else [],
        scope=scope,
        files=files,
        remarks=remarks,
    )


def _image(service: Node, project: Project, outer: Scope) -> Container:
    """What the image brings, which is known if the project builds it."""
    image, build = text_at(service, "image"), at(service, "build")
    scope = outer.apart(image_folder(image))
    if build.value:
        context = Path(text_at(build, "context") or project.folder)
        path = joined(str(context.absolute()), text_at(build, "dockerfile") or "Dockerfile")
        if text := text_at(build, "dockerfile_inline") or Files(context).read(path):
            given = {
                key: text_at(node) or project.lookup(key) for key, node in entries(build, "args").items()
            }
            return dockerfile.built(text, path, context, outer, given, text_at(build, "target"))
        scope.forget_all(f"{gaps.shown(path)} is not here", is_missing_file=True)
    files = Files(project.folder, {})
    return Container(name="", place="", image=image, entrypoint=None, command=[], scope=scope, files=files)


def _environment(service: Node, project: Project, scope: Scope) -> None:
    given = {
        key: project.lookup(key) if node.value is None else text_at(node)
        for key, node in entries(service, "environment").items()
    }

    def lookup(key: str) -> str | None:
        return given.get(key) if (value := project.lookup(key)) is None else value

    host, read = Files(project.folder), dict[str, str]()
    for path, item in {text_at(item, "path"): item for item in listed(service, "env_file")}.items():
        if text_at(item, "required").lower() == "false" and not host.has_file(path):
            continue
        text = read_variables(Path(path).name, path, host, scope)
        is_raw = text_at(item, "format") == "raw"
        own = (
            dict(re.findall(r"(?m)^\s*([\w.-]+)=(.*)", text))
            if is_raw
            else env_file(text, path, lookup, read)
        )
        read |= own
        for key, value in own.items():
            scope.export(key, value)
    for key, value in given.items():
        scope.export(key, value)


def _mounts(service: Node, project: Project, host: Files) -> dict[str, str | None]:
    mounts: dict[str, str | None] = {}
    for target, item in entries(service, "volumes").items():
        source = text_at(item, "source")
        device = text_at(project.volumes.get(source, item), "driver_opts", "device")  # a named bind mount
        mounts |= mount(device or source, target, str(project.folder.absolute()), host)
    for target, item in entries(service, "configs").items():
        source = text_at(project.configs.get(text_at(item, "source"), item), "file")
        mounts |= mount(source, target, "/", host)
    return mounts


def _held_configs(service: Node, project: Project) -> Iterator[tuple[str, str]]:
    for target, item in entries(service, "configs").items():
        config = project.configs.get(text_at(item, "source"), item)
        text = text_at(config, "content") or project.lookup(text_at(config, "environment"))
        if text:
            yield joined("/", target), text


def _words(node: Node, remarks: list[str]) -> list[str] | None:
    """Compose splits a string itself, with no shell. It drops whatever follows a shell's operator."""
    if not isinstance(node.value, str):
        return None if node.value is None else texts_at(node)
    words: list[str] = []
    for word in _WORD.findall(node.value):
        if word in ("'", '"'):
            raise node.error("a quote is left open.")
        if word in (";", "&", "|", "<", ">"):
            remarks.append(
                f"Compose ends the command at the `{word}` in {node.place}, since no shell reads it."
            )
            return (
                words[:-1]
                if word == ">" and "".join(words[-1:]).isdigit() and f"{words[-1]}>" in node.value
                else words
            )
        if word != "\\\n":
            bare = _unquoted(word)
            words.append(gaps.spread(bare) if gaps.known_part(word) else gaps.no_word(bare))
    return words


def _unquoted(word: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"(?s)\\(.)", lambda each: _ESCAPES.get(each[1], each[1]), text)

    parts = re.findall(r"""(?s)'([^']*)'|"((?>[^"\\]|\\.)*+)"|(\\.|[^'"\\]+)""", word)
    return "".join(single + plain(double + bare) for single, double, bare in parts)
