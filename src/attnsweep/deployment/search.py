"""Finding the servers that a command starts, through its scripts, wrappers and containers."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from attnsweep.base.errors import UserError
from attnsweep.deployment import containers, gaps, scripts, wrappers
from attnsweep.deployment.containers import Container
from attnsweep.deployment.files import Files
from attnsweep.deployment.scope import Scope, User
from attnsweep.deployment.scripts import SHELLS
from attnsweep.deployment.server import DeployedServer
from attnsweep.deployment.shell.commands import Call, Shell
from attnsweep.deployment.shell.flow import Trail
from attnsweep.deployment.shell.tokens import ScriptError
from attnsweep.deployment.site import Site, slurm_job
from attnsweep.engines.known import DEFAULT, find_start
from attnsweep.engines.parts import Start
from attnsweep.engines.vllm.command_line import are_its_arguments, is_server_image

COMMAND_LINE = "the command line"
_ONLY_MENTION = ("echo", "printf", "grep", "pgrep", "pkill", "killall", "logger", "which", "type", "hash")
_NO_MODEL = re.compile(
    r"(?:ba|da|a|z)?sh|python[\d.]*|sleep|tail|ray|vllm|sglang|nvidia-smi|hf|huggingface-cli"
)


class Search:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.user = User(environment)
        self.restart()

    def restart(self) -> None:
        self.scope = Scope(self.user, str(Path.cwd()))
        self.trail = Trail(COMMAND_LINE)
        self.site = Site()
        self.unread: list[str] = []  # why each command that may start one was not followed

    @property
    def servers(self) -> list[DeployedServer]:
        """Each once, however often it is started."""
        found = {repr((each.start, each.env, each.folder, each.name)): each for each in self.trail.servers}
        return list(found.values())

    @contextlib.contextmanager
    def placing(self) -> Iterator[None]:
        """Says where an error in a command or a script stands."""
        try:
            yield
        except RecursionError as error:
            raise UserError(f"{self.trail.place}: it calls itself, or nests too deeply to follow.") from error
        except ScriptError as error:
            raise UserError(f"{self.trail.place}: can't read this as shell. {error}") from error
        except UserError as error:
            raise UserError(f"{self.trail.place}: {error}") from error

    def script(
        self,
        text: str,
        place: Callable[[int], str],
        scope: Scope,
        files: Files,
        container: Container | None = None,
    ) -> None:
        if re.match(r"#!.*\bzsh\b", text) and "$" in text:
            self.trail.place = place(1)
            raise UserError("zsh expands variables in ways that init doesn't follow.")
        self.site = slurm_job(text) or self.site
        Shell(self.trail, files, run=lambda call: self.run(call, files, container)).script(text, place, scope)

    def container(self, container: Container) -> bool:
        def run(words: list[str]) -> bool:
            return self.run(Call(words, container.scope, container.place), container.files.now(), container)

        words = gaps.real_words([*(container.entrypoint or ()), *container.command])
        if container.entrypoint is not None or (words and _NO_MODEL.fullmatch(PurePath(words[0]).name)):
            return run([*(container.entrypoint or ()), *container.command])
        if words and not gaps.has_gap(words[0]) and not words[0].startswith("-") and run(container.command):
            return True
        # The image's own entry point, which takes the server's arguments.
        is_named = is_server_image(container.image)
        is_likely = is_server_image(container.name) or not container.image or gaps.has_gap(container.image)
        if not container.command or not (is_named or are_its_arguments(words, leniently=is_likely)):
            return False
        if not is_named and container.image:
            image = containers.shown_image(container.image)
            container.remarks.append(
                f"The image {image} is taken to pass its arguments to `vllm serve`, and to add none."
            )
        return run(["vllm", *([] if words[:1] == ["serve"] else ["serve"]), *container.command])

    def run(self, call: Call, files: Files, container: Container | None = None) -> bool:
        """Whether the command starts a server."""
        words, before = call.words, len(self.trail.servers)
        self.trail.place = call.place
        if not words or PurePath(words[0]).name in _ONLY_MENTION or "--help" in words:
            return False
        start = find_start(words)
        for at in range(len(start.wrappers) if start else min(len(words), 64)):
            if self._followed(at, call, files, container):
                return len(self.trail.servers) > before
        if re.search(r"\bray (?:start|symmetric-run) .*--address", " ".join(words)):
            self.site = replace(self.site, spans=f"{call.place} joins a Ray cluster")
        if start := start or self._unknown_start(call):
            self._found(start, call, files, container)
            return not self.trail.servers[-1].is_unknown
        files.note_program(
            list(itertools.dropwhile(wrappers.is_bare, words)) or ["true"], call.scope.folder, call.place
        )
        return False

    def _found(self, start: Start, call: Call, files: Files, container: Container | None) -> None:
        scope = wrappers.unwrapped(start.wrappers, call.scope, call.place)
        if wrappers.adds_arguments(start.wrappers):
            start = start._replace(arguments=[gaps.computed(why="xargs adds arguments"), *start.arguments])
        remarks = [f"{why}, so its variables are missing." for why in scope.opened]
        self.trail.servers.append(
            DeployedServer(
                start=start,
                env=scope.env(),
                folder=scope.folder,
                place=call.place,
                files=files.now(),
                name=container.name if container else "",
                image=containers.shown_image(container.image) if container else "",
                is_pullable=bool(container and container.is_pullable and not gaps.has_gap(container.image)),
                fetched=container.fetched if container else {},
                site=(container and container.site) or self.site,
                remarks=[
                    *(container.remarks if container else ()),
                    *remarks,
                    *wrappers.remarks(start.wrappers),
                ],
            )
        )

    def _followed(self, at: int, call: Call, files: Files, container: Container | None) -> bool:
        """Whether the word at `at` begins a container, a shell or a script, which is then followed."""
        words, name = call.words, PurePath(call.words[at]).name
        is_wrapped = wrappers.is_known(words[0]) and not words[at - 1].startswith(("-o", "-e"))
        if at and not is_wrapped and name not in (*SHELLS, *containers.RUNTIMES, *wrappers.TAKE_A_COMMAND):
            return False
        inner = Call(words[at:], wrappers.unwrapped(words[:at], call.scope, call.place), call.place)
        if name in containers.RUNTIMES:
            started = containers.started_by(inner, files)
            if started and not self.container(started):
                files.note_program(inner.words, inner.scope.folder, call.place)
            return started is not None
        if text := wrappers.quoted_command(inner.words):
            inner = Call(["sh", "-c", text], wrappers.unwrapped(words, call.scope, call.place), call.place)
        is_shell = text or name in SHELLS
        match (
            scripts.of_shell(inner, files) if is_shell else scripts.of_program(inner, files, is_sure=not at)
        ):
            case scripts.Script(text, file, scope):
                self.script(
                    text, lambda line: f"{file}, line {line}" if file else call.place, scope, files, container
                )
                return True
            case scripts.Unread(why):
                self.unread.append(why)
        return False

    def _unknown_start(self, call: Call) -> Start | None:
        """A command whose name is unknown, and which may be the server."""
        wrapping = list(itertools.takewhile(wrappers.is_bare, call.words))
        name, *rest = gaps.real_words(call.words[len(wrapping) :]) or [""]
        if name in containers.RUNTIMES and rest:
            name, *rest = rest[rest[0] == "run" :] or [""]
        if not gaps.is_computed(name) or any(gaps.literals(name)):
            return None
        is_likely = any("vllm" in text.lower() for text in (gaps.shown(name), *self.user.values_of(name)))
        if rest[:1] == ["serve"] and (is_likely or are_its_arguments(rest, leniently=True)):
            return Start(DEFAULT, wrapping, "vllm", rest[1:])
        if (is_likely and not rest) or (rest and are_its_arguments(["model", *rest], leniently=True)):
            return Start(DEFAULT, [], name, [])
        self.unread += [] if rest else [f"{call.place} runs a command that is unknown"]
        return None
