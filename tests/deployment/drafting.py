"""Helpers that write a deployment into the working folder, and read back the runner that it becomes."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from attnsweep.base.errors import UserError
from attnsweep.config.runner import load_runner
from attnsweep.deployment import init
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.vllm.command_line import read_arguments

OFFER = "attnsweep init SERVER.log"


def drafted(*words, choice=None):
    draft = init.draft_runner([*map(str, words)], choice)
    saved("runner.yaml", draft.text)
    return draft, load_runner("runner.yaml").suite


def baseline(suite):
    """What the first cell starts, less a sweep's own flags and the one that only repeats vLLM's default."""
    setup = suite.cells[0].setup
    flags, loose = read_arguments(ENGINES["vllm"].command(setup, Needs(2048, 8, False, False), 1).argv[2:])
    own = ("--host", "--port", "--served-model-name", "--jit-monitor-verbose")
    return {k: v for k, v in flags.items() if k not in own and (k, v) != ("--kv-cache-dtype", "auto")}, loose


def saved(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(data if isinstance(data, str) else yaml.safe_dump(data))
    return name


def pod(**container):
    return {"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{"name": "c"} | container]}}


def check(files, expected):
    """`init` gets the first file. It gives `VARIABLE=value ... MODEL FLAGS`, or refuses with `!PATTERN`."""
    first, *_ = [saved(name, data) for name, data in files.items()]
    if expected.startswith("!"):
        with pytest.raises(UserError, match=f"(?s){expected[1:]}") as refusal:
            drafted(first)
        assert (OFFER in str(refusal.value)) != first.endswith(".log")
        return None
    draft, suite = drafted(first)
    words = shlex.split(expected.replace("HERE", str(Path.cwd())))
    env = dict(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word))
    assert (baseline(suite), suite.cells[0].setup.env) == (read_arguments(words[len(env) :]), env)
    return draft
