"""The parent of servers. Usage: keeper.py SOCKET_FD [MODULE[:FUNCTION]...]

It may run under the engine's own Python, so it imports nothing of attnsweep. It imports the MODULEs and
calls the FUNCTIONs once, and then for each socket that it is sent, forks a keeper for one server. A keeper
ends the server and all its descendants when that socket closes, which it does however attnsweep
ends, even by SIGKILL.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CUDA_NOT_INITIALISED = 3
_GRACE_S, _REMOVAL_S = 4.0, 50.0


def main() -> None:
    del sys.path[0]  # this folder's modules must not hide the engine's
    control = socket.socket(fileno=int(sys.argv[1]))
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.disable()  # collecting would take a quarter of the import's time, and free almost nothing
    for name in sys.argv[2:]:
        _preload(*name.split(":"))
    if sys.argv[2:] and (sys.argv[2] not in sys.modules or _cuda_is_initialised()):
        sys.exit(f"{sys.argv[2]} is missing, or importing it initialised CUDA, which a fork can't inherit")
    gc.freeze()  # vLLM collects garbage several times as it starts, and would walk all of this each time
    gc.enable()
    control.sendall(b"+")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _keep(socket.socket(fileno=fds[0]))
            return
        os.close(fds[0])
    os._exit(0)


def _preload(module: str, function: str = "") -> None:
    with contextlib.suppress(ModuleNotFoundError):  # releases move their modules and functions
        imported = importlib.import_module(module)
        if hasattr(imported, function):
            getattr(imported, function)()


def _keep(channel: socket.socket) -> None:
    """Returns only in the server's process, once the server has run."""
    with channel.makefile("rb") as reader:
        order = json.loads(reader.readline() or "null")
    if order is None:
        os._exit(0)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, even those that left the process group
    # A container's client has a pipe from us for its input, so that it learns even of our own death.
    lifeline = os.pipe() if order["removal"] else None
    server = os.fork()
    if server == 0:
        channel.close()
        if lifeline:
            os.dup2(lifeline[0], 0)
        _become_server(order)
        return
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: channel.shutdown(socket.SHUT_RD))
    try:
        channel.sendall(b"%d\n" % server)
        while not select.select([channel], [], [], 0.1)[0]:
            if (code := _reap(server)[1]) is not None:
                channel.sendall(b"%d\n" % code)
    finally:
        _remove(order)
        _end_all(server)
        _remove(order)  # it may have been in the making
        os._exit(0)


def _remove(order: dict[str, Any]) -> None:
    """A container is no descendant of its client."""
    if order["removal"]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(order["removal"], env=order["env"], capture_output=True, timeout=_REMOVAL_S)


def _become_server(order: dict[str, Any]) -> None:
    os.setsid()
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if order["fork"]:
        sys.argv = order["argv"]
        os.environ.update(order["own_env"])
        sys.path += filter(None, order["own_env"].get("PYTHONPATH", "").split(os.pathsep))
        if module := order["own_env"].get("ATTNSWEEP_FIRST_IMPORT"):
            importlib.import_module(module)
        runpy.run_path(sys.argv[0], run_name="__main__")
        return
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(order["argv"][0], order["argv"], order["env"] | order["own_env"])
    except OSError as error:
        print(f"OSError: can't run {order['argv'][0]}: {error.strerror}", flush=True)
        os._exit(127)


def _end_all(server: int) -> None:
    _signal_group(server, signal.SIGTERM)
    _signal_group(server, signal.SIGCONT)  # it may have been waiting for its turn
    deadline = time.monotonic() + _GRACE_S
    while (left := _reap(server))[0] and left[1] is None and time.monotonic() < deadline:
        time.sleep(0.02)
    _signal_group(server, signal.SIGKILL)
    while _reap(server)[0]:
        for child in _children():
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.02)


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, number)


def _reap(server: int) -> "tuple[bool, int | None]":
    """Whether any child is left, and the server's exit code if it has just ended."""
    code = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1]) if ended[0] == server else code
    except ChildProcessError:
        return False, code
    return True, code


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _cuda_is_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    main()
