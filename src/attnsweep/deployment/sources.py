"""Telling what `init` was given, and handing it to its reader."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from attnsweep.base.errors import UserError
from attnsweep.base.textfile import read_text
from attnsweep.config.yamlfile import MOST_BYTES
from attnsweep.deployment import gaps
from attnsweep.deployment.containers import RUNTIMES, Container
from attnsweep.deployment.files import Files
from attnsweep.deployment.formats import compose, dockerfile, kserve, systemd
from attnsweep.deployment.formats.documents import MARK, read_documents
from attnsweep.deployment.formats.kubernetes import Manifest, objects_in
from attnsweep.deployment.search import COMMAND_LINE, Search
from attnsweep.deployment.server import DeployedServer
from attnsweep.deployment.shell.commands import Call
from attnsweep.engines.known import DEFAULT, DEPLOYED, find_start
from attnsweep.engines.parts import Start
from attnsweep.engines.vllm import logged
from attnsweep.engines.vllm.command_line import CONFIG_FLAG

_MOST_LOG_BYTES = 1 << 28
_MOST_RETRIES = 16
_YAML_KEY = re.compile(r"""\A(?>\s|#.*|---)*+(?:\{\s*"|["']?[\w-]+["']?:(?:\s|$))""")
_VARIABLES_ARE_NOT_LOGGED = (
    "vLLM doesn't log its variables. Add those that you set, such as VLLM_* and NCCL_*, under `env`."
)


class Source:
    """A command, or a file and the arguments that it would be run with."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words, name = list(words), words[0]
        is_file = os.path.exists(name) or name == "-" or (len(words) == 1 and " " not in name)  # noqa: PTH110
        is_command = find_start(words) or (words[1:] and Path(name).name in RUNTIMES)
        self.path = None if is_command or not is_file else Path("/dev/stdin" if name == "-" else name)
        self.text, self.is_log = "", False

    def read(self, search: Search) -> None:
        if self.path:
            self._load(self.path)
        for _ in range(_MOST_RETRIES):
            demanded = set(search.user.demanded)
            self._follow(search)
            # A script may insist on a variable that only its real run has. It is then unknown, and not empty.
            if not search.servers and search.trail.exit:
                search.user.demanded |= set(filter(str.isidentifier, search.trail.exit[1]))
            if search.user.demanded == demanded:
                return
            search.restart()
        self._follow(search)

    def _load(self, path: Path) -> None:
        self.text = read_text(path, _MOST_LOG_BYTES, lenient=True)
        self.is_log = logged.is_log(self.text)
        for each in DEPLOYED.values():
            if not self.is_log and re.search(each.unreadable_log, self.text[:MOST_BYTES]):
                self.is_log = True
                raise UserError(
                    f"{path}: {each.title} logs its defaults among its arguments, so they can't be told "
                    "apart. Give init the server's command line."
                )
        if not self.is_log and path.is_file():
            self.text = read_text(path, MOST_BYTES)
        elif not self.is_log and (len(self.text) > MOST_BYTES or "\ufffd" in self.text):
            raise UserError(
                f"{path}: this is no server's log, nor UTF-8 text of at most {MOST_BYTES >> 20} MiB."
            )
        if not self.text.strip():
            raise UserError(f"{path}: it is empty.")
        if not self.is_log and "\0" in self.text:
            raise UserError(f"{path}: this is not text. Save it as UTF-8, or if it is compressed, unpack it.")

    def _follow(self, search: Search) -> None:
        path, text, scope = self.path, self.text, search.scope
        files = Files(path.parent if path else Path())
        if path is None:
            with search.placing():
                if self.words[1:]:
                    search.run(Call(self.words, scope, COMMAND_LINE), files)
                else:
                    search.script(self.words[0], lambda _: COMMAND_LINE, scope, files)
        elif self.is_log:
            for start in logged.starts(text, str(path)):
                place, remarks = f"{path}, line {start.line}", [_VARIABLES_ARE_NOT_LOGGED]
                _add(search, start.arguments, place, files, remarks=remarks, release=start.release)
        elif dockerfile.is_dockerfile(path.name, text):
            built = dockerfile.built(text, str(path), path.parent, scope, {})
            _start(search, [replace(built, command=self.words[1:] or built.command)])
        elif systemd.is_unit(path.name, text):
            for call in systemd.commands(path, text, scope, files):
                with search.placing():
                    search.run(call, files)
        elif re.search(r"(?i)\.(?:ya?ml|json)\b", path.name) or (text[:2] != "#!" and _YAML_KEY.match(text)):
            self._yaml(path, search)
        else:
            scope.script = scope.source = str(path)
            scope.arguments = tuple(self.words[1:])
            with search.placing():
                search.script(text, lambda line: f"{path}, line {line}", scope, files)

    def _yaml(self, path: Path, search: Search) -> None:
        if template := re.search(r"\{\{-? *(?:\.Values|\.Release|include )", self.text):
            line = self.text.count("\n", 0, template.start()) + 1
            raise UserError(f"{path}, line {line}: a Helm template. Give init what `helm template` prints.")
        documents = read_documents(self.text, str(path))
        keys = {
            key.partition(MARK)[0] for each in documents if isinstance(each.value, dict) for key in each.value
        }
        if "kind" in map(str.lower, keys):
            _start(search, kserve.containers(Manifest(objects_in(documents), search.scope, path.parent)))
        elif {"services", "include"} & {*map(str.lower, keys)}:
            _start(search, compose.services(path, self.text, self.words[1:], search.scope))
        elif "workloads" in keys:
            raise UserError(f"{path}: this is a runner file already. Try `attnsweep run {path} --dry-run`.")
        elif "image" in keys or any(key != key.lower() for key in keys):
            raise UserError(
                f"{path}: its keys are not vLLM's flags. For a chart's values, use `helm template`."
            )
        elif keys:
            files = Files(path.parent, texts={search.scope.path(str(path)): self.text})
            _add(search, [*self.words[1:], CONFIG_FLAG, str(path)], str(path), files)


def nothing_found(search: Search, source: str) -> UserError:
    if search.trail.exit and not search.unread:
        place, tested = search.trail.exit
        cure = "Give init the arguments and variables that it is run with."
        cure = f"It needs {gaps.remedy(gaps.unset(min(tested)))}" if tested else cure
        return UserError(f"{place}: the script exits here, before it starts a server. {cure}")
    unread = f" ({'; '.join(list(dict.fromkeys(search.unread))[:3])})" if search.unread else ""
    return UserError(
        f"{source}: found nothing that starts a vLLM server or an SGLang one{unread}. init reads a command "
        "line, a shell script, a systemd unit, a Dockerfile, a Compose file, a Kubernetes manifest or a vLLM "
        "--config file."
    )


def _start(search: Search, containers: Iterable[Container]) -> None:
    for container in containers:
        search.trail.place = container.place
        with search.placing():
            search.container(container)


def _add(
    search: Search,
    arguments: list[str],
    place: str,
    files: Files,
    remarks: Sequence[str] = (),
    release: str = "",
) -> None:
    start, folder = Start(DEFAULT, [], "vllm", arguments), search.scope.folder
    search.trail.servers.append(
        DeployedServer(
            start=start,
            folder=folder,
            place=place,
            files=files,
            remarks=list(remarks),
            release=release,
        )
    )
