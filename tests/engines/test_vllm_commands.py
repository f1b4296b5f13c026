import itertools
import json
import os
import subprocess
import sys

import pytest

from attnsweep.engines.base import Needs
from attnsweep.engines.known import ENGINES
from attnsweep.suite.runner import load_runner

VLLM, NEEDS = ENGINES["vllm"], Needs(context=2048, streams=8, prefix_cache=False, bf16=True)
PARSE = """
import json, sys
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
vllm.platforms.current_platform = CpuPlatform()  # the parser asks for a device's defaults
from vllm.config import SpeculativeConfig
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
for words in json.load(sys.stdin):
    drafting = parser.parse_args(words).speculative_config or {}
    assert drafting.keys() <= SpeculativeConfig.__dataclass_fields__.keys(), drafting
"""


def flags(cell):
    words = VLLM.command(cell.setup, NEEDS, 8000).argv
    return {flag: value for flag, value in itertools.pairwise([*words, "--"]) if flag.startswith("--")}


def test_each_axis_switches_one_flag_and_nothing_else():
    owners = {
        "attention": "--attention-backend",
        "kv_cache": "--kv-cache-dtype",
        "speculation": "--speculative-config",
        "cuda_graphs": "--compilation-config",
    }
    neighbours = 0
    for a, b in itertools.combinations(load_runner("fp8-backends").suite.cells, 2):
        if len(axes := [axis for axis in owners if a.labels[axis] != b.labels[axis]]) == 1:
            assert {flag for flag, _ in flags(a).items() ^ flags(b).items()} == {owners[axes[0]]}
            neighbours += 1
    assert neighbours == 32


def test_graphs_off_leaves_torch_compile_on_and_dummy_drafts_get_a_set_acceptance():
    last = flags(load_runner("fp8-backends").suite.cells[-1])
    assert json.loads(last["--compilation-config"]) == {"cudagraph_mode": "NONE"}
    assert "--enforce-eager" not in last
    assert json.loads(last["--speculative-config"])["synthetic_acceptance_length"] == 2.26


def test_a_draft_model_uses_the_cells_backend():
    drafting = [
        flags(cell)
        for cell in load_runner("speculation").suite.cells
        if cell.labels["speculation"] in ("draft_model", "eagle3")
    ]
    assert len(drafting) == 4
    for each in drafting:
        assert json.loads(each["--speculative-config"])["attention_backend"] == each["--attention-backend"]


def test_the_plain_command_leaves_out_what_only_a_sweep_needs():
    cell = load_runner("fp8-backends").suite.cells[-2]
    line = VLLM.plain_command(cell.setup, VLLM.command(cell.setup, NEEDS, 8000))
    assert line.startswith("vllm serve MODEL --attention-backend FLASHINFER --kv-cache-dtype fp8")
    assert not [
        word for word in ("dummy", "synthetic", "--port", "prefix-caching", "DEV_MODE") if word in line
    ]


def test_another_vendors_settings_pass_through():
    suite = load_runner("gaudi-fp8").suite
    assert flags(suite.cells[1])["--kv-cache-dtype"] == "fp8_inc"
    assert VLLM.command(suite.cells[1].setup, NEEDS, 8000).env["VLLM_RPC_TIMEOUT"] == "100000"
    assert suite.timeouts.start_s == 4 * 3600


@pytest.mark.parametrize("python", os.environ.get("ATTNSWEEP_VLLM_PYTHONS", sys.executable).split(os.pathsep))
def test_vllms_own_parser_takes_every_command(python):
    if subprocess.run([python, "-m", "vllm.version"], capture_output=True).returncode:
        pytest.skip("needs vLLM: set ATTNSWEEP_VLLM_PYTHONS to interpreters that have it")
    more = ["matrix.attention=triton", "matrix.weights=bf16,fp8", "matrix.kv_cache=fp8_e5m2,f16"]
    runners = [
        *map(load_runner, ("fp8-backends", "speculation", "ci-interleaved")),
        load_runner("quick", more),
    ]
    setups = [cell.setup for runner in runners for cell in runner.suite.cells]
    commands = [
        VLLM.command(setup, NEEDS, 8000).argv[1:] for setup in (*setups, VLLM.filler(setups[0]).setup)
    ]
    done = subprocess.run([python, "-c", PARSE], input=json.dumps(commands), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
