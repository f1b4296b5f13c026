"""Starting a server under a keeper, and knowing that it has ended."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from attnsweep.base.errors import MachineError, one_line
from attnsweep.base.programs import output_of, python_of
from attnsweep.engines.base import Command, Say
from attnsweep.engines.parts import Starting
from attnsweep.schema.suite import Setup
from attnsweep.servers.container import Container
from attnsweep.servers.runtimes import Runtimes

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_MOST_LOG_BYTES = 8 << 20
_STOP_TIMEOUT_S = 120
_MOST_WARM_PARENTS = 4  # each holds about a gigabyte


class Server:
    def __init__(self, channel: socket.socket, log_path: Path, forked: bool) -> None:
        self._channel, self._log_path, self.forked = channel, log_path, forked
        self._reader = channel.makefile("rb", buffering=0)
        self._exit_code: int | None = None
        self._process: psutil.Process | None = None
        self._family: list[psutil.Process] = []  # when it was asked to stop
        with contextlib.suppress(psutil.Error, ValueError):  # it may have ended already
            self._process = psutil.Process(int(self._reader.readline()))

    def exit_code(self, wait_s: float = 0.0) -> int | None:
        if self._exit_code is None and select.select([self._channel], [], [], wait_s)[0]:
            self._exit_code = int(self._reader.readline() or -9)  # no word: the keeper was killed
        return self._exit_code

    def processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self._process:
                return [self._process, *self._process.children(recursive=True)]
        return []

    def pause(self) -> bool:
        """Returns whether it is paused."""
        self._signal(signal.SIGSTOP)
        return True

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def log_size(self) -> int:
        return self._log_path.stat().st_size

    def log(self, start: int = 0) -> str:
        """The log from byte `start`. The middle of a very long one is left out."""
        with self._log_path.open("rb") as file:
            file.seek(start)
            text = file.read(_MOST_LOG_BYTES // 2)
            if (skipped := self.log_size() - file.tell() - _MOST_LOG_BYTES // 2) > 0:
                file.seek(skipped, os.SEEK_CUR)
                text += b"\n[attnsweep left out %d bytes here]\n" % skipped
            return (text + file.read(_MOST_LOG_BYTES // 2)).decode(errors="replace")

    def ask_to_stop(self) -> None:
        """Does not wait, so that several can end at once."""
        if not self._family:
            self._family = self.processes()
            self.resume()  # a paused server would not hear it
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        if self._reader.closed:
            return
        self.ask_to_stop()
        with contextlib.suppress(OSError), self._reader:
            self._channel.settimeout(_STOP_TIMEOUT_S)
            self._reader.readall()  # the keeper hangs up once nothing is left
        for process in self._family:  # in case the keeper itself was killed
            with contextlib.suppress(psutil.Error):
                process.kill()


class _ContainedServer(Server):
    """The keeper's child is only the container's client."""

    def __init__(self, channel: socket.socket, log_path: Path, container: Container) -> None:
        super().__init__(channel, log_path, forked=False)
        self._container = container

    def exit_code(self, wait_s: float = 0.0) -> int | None:
        code = super().exit_code(wait_s)
        return (
            128 - code if code and 128 < code < 128 + signal.NSIG else code
        )  # a shell's way to tell a signal

    def processes(self) -> list[psutil.Process]:
        return self._container.processes()

    def pause(self) -> bool:
        processes = self.processes()
        try:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
        except psutil.AccessDenied:
            return False
        return bool(processes)

    def stop(self) -> None:
        if not self._reader.closed:
            super().stop()
            output_of(self._container.removal)  # in case the keeper itself was killed


class _Parent:
    def __init__(
        self, argv: list[str], modules: Sequence[str], env: dict[str, str] | None, errors: Path
    ) -> None:
        self._control, theirs = socket.socketpair()
        with theirs, errors.open("wb") as output:
            self._process = subprocess.Popen(
                [*argv, _KEEPER, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=env,
                start_new_session=True,
            )

    def is_ready(self, timeout_s: float) -> bool:
        return bool(select.select([self._control], [], [], timeout_s)[0] and self._control.recv(1))

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def new_keeper(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()


class Servers:
    """Starts servers, forking them from a parent that has already imported the engine where it can."""

    def __init__(self, fork: bool, import_timeout_s: float, say: Say) -> None:
        self._fork, self._import_timeout_s, self._say = fork, import_timeout_s, say
        self.runtimes = Runtimes()
        self._plain: _Parent | None = None
        self._warm: dict[str, _Parent] = {}
        self._unforkable: set[str] = set()
        try:
            # Outside the run folder: a log may hold secrets until it is redacted.
            self._scratch = tempfile.TemporaryDirectory(prefix="attnsweep-")
        except OSError as error:
            raise MachineError(f"can't make a temporary folder: {error}") from error

    def close(self) -> None:
        for parent in filter(None, [self._plain, *self._warm.values()]):
            parent.close()
        self._scratch.cleanup()

    @contextlib.contextmanager
    def start(
        self, command: Command, starting: Starting, own_env: Mapping[str, str], setup: Setup | None = None
    ) -> Iterator[Server]:
        """`own_env` is set after any fork, so nothing that was imported before can have read it.

        `setup` is the installed one, whose runtime may put the command in a container.
        """
        command, container = (
            self.runtimes.of(setup).placed(setup, command, own_env) if setup else (command, None)
        )
        forks = self._fork and starting.warm_imports and not container
        env = dict(os.environ) | {"PYTHONUNBUFFERED": "1"} | command.env
        with contextlib.ExitStack() as stack:
            try:
                log = stack.enter_context(tempfile.NamedTemporaryFile(dir=self._scratch.name, suffix=".log"))
                warm = self._warm_parent(command.argv[0], env, starting) if forks else None
                channel = stack.enter_context((warm or self._plain_parent()).new_keeper())
                order: dict[str, object] = {
                    "argv": command.argv,
                    "env": env,
                    "own_env": {} if container else own_env,
                    "log": log.name,
                    "fork": warm is not None,
                    "removal": container and container.removal,
                }
                channel.sendall(json.dumps(order).encode() + b"\n")
            except OSError as error:
                raise MachineError(
                    f"can't start a server: {error}. What was saved before is intact."
                ) from error
            path = Path(log.name)
            server = (
                _ContainedServer(channel, path, container) if container else Server(channel, path, bool(warm))
            )
            stack.callback(server.stop)
            yield server

    def folder(self) -> tempfile.TemporaryDirectory[str]:
        """Its name is short, since it may hold a socket."""
        return tempfile.TemporaryDirectory(dir=self._scratch.name, prefix="", ignore_cleanup_errors=True)

    def _plain_parent(self) -> _Parent:
        if self._plain is None or not self._plain.is_alive():
            self._plain = _Parent([sys.executable, "-E", "-S"], [], None, Path(os.devnull))
            self._plain.is_ready(_STOP_TIMEOUT_S)  # a word left unread would reset the connection
        return self._plain

    def _warm_parent(self, executable: str, env: dict[str, str], starting: Starting) -> _Parent | None:
        key = json.dumps([executable, env], sort_keys=True)  # an engine reads some variables on import
        if key in self._unforkable:
            return None
        if key in self._warm and self._warm[key].is_alive():
            return self._warm[key]
        if len(self._warm) >= _MOST_WARM_PARENTS:
            self._warm.popitem()[1].close()
        reason = "it is not a Python script"
        errors = Path(self._scratch.name, "import-errors")
        if python := python_of(executable):
            for modules in starting.warm_imports:
                parent = self._warm[key] = _Parent([python], modules, starting.warm_env | env, errors)
                if parent.is_ready(self._import_timeout_s):
                    return parent
                self._warm.pop(key).close()
                reason = one_line(errors.read_text(errors="replace").strip().rpartition("\n")[2])
        self._unforkable.add(key)
        self._say(
            f"Can't fork from a warm {Path(executable).name} ({reason}). Starting it plainly, which is "
            "slower."
        )
        return None


class RunningServer(Server):
    """Its processes and its log are out of reach, and it is left running."""

    def __init__(self) -> None:
        self.forked = False

    def exit_code(self, wait_s: float = 0.0) -> int | None:
        return None

    def processes(self) -> list[psutil.Process]:
        return []

    def log_size(self) -> int:
        return 0

    def log(self, start: int = 0) -> str:
        return ""

    def ask_to_stop(self) -> None:
        pass

    def stop(self) -> None:
        pass
