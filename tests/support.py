"""What many tests need: the command, a runner file, a scripted server."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml
from forked_command import run_forked

from attnsweep.client.target import CallError, Target
from attnsweep.servers.ports import reserved_port

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
SERVER = [sys.executable, str(ROOT / "tests" / "scripted_server.py")]
ATTNSWEEP = [sys.executable, "-m", "attnsweep"]
SHAPE = "shape:llama-3.2-1b"
WORKLOAD = {"input_len": 16, "output_len": 8, "concurrency": 2, "requests": 4, "steady": False}


def attnsweep(*arguments, code=0, cwd=None, plots=None, fresh=False, **options):
    """Run the command as a user would, and return all that it printed.

    Plots are always composed. `plots` says whether they are rendered, which by default a sweep's are not.
    `fresh`, or any option of `subprocess.run`, starts a new interpreter in place of a fork, and renders them.
    """
    words = list(map(str, arguments))
    if fresh or options:
        done = subprocess.run([*ATTNSWEEP, *words], capture_output=True, text=True, cwd=cwd, **options)
        exit_code, output = done.returncode, done.stdout + done.stderr
    else:
        rendered = words[0] not in ("run", "tune") if plots is None else plots
        exit_code, output = run_forked(words, cwd, rendered)
    assert "Traceback" not in output, output
    assert exit_code in (code if isinstance(code, tuple) else (code,)), output
    return output


def write_runner(folder, flags="", **keys):
    runner = {
        "engine": "command",
        "command": [*SERVER, "--port", "{port}", *flags.split()],
        "model": "m",
        "tokenizer": SHAPE,
        "workloads": {"w": WORKLOAD},
        "launches": 1,
    } | keys
    path = folder / "sweep.yaml"
    path.write_text(yaml.safe_dump({k: v for k, v in runner.items() if v is not None}, sort_keys=False))
    return path


def summary(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def by(column, folder):
    return {row[column]: row for row in summary(folder)}


def wait_for(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def has_ended(pid):
    """It may end while it is being asked."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def living(pids_file):
    """Those of a scripted server's recorded processes that still run."""
    return [pid for pid in map(int, pids_file.read_text().split()) if not has_ended(pid)]


def answers(url):
    try:
        return bool(Target(base_url=url).call("/health"))
    except CallError:
        return False


@contextlib.contextmanager
def serving(*flags, command=SERVER, port=None):
    with (
        contextlib.nullcontext(port) if port else reserved_port() as port,
        subprocess.Popen([*command, "--port", str(port), *map(str, flags)]) as process,
    ):
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def free_port():
    with reserved_port() as port:
        return port


def sglang_program():
    """It pins another torch than vLLM does, so it is seldom in the tests' own environment."""
    return shutil.which(os.environ.get("ATTNSWEEP_SGLANG", "sglang"))


def make_importable(folder):
    """A `vllm` package, from whose imports the fake server can be forked."""
    (folder / "vllm" / "entrypoints" / "cli").mkdir(parents=True)
    for name in ("__init__.py", "entrypoints/cli/serve.py"):
        (folder / "vllm" / name).touch()
