import itertools
import json
import os
import subprocess
import sys

import pytest

from attnsweep.base.errors import UserError
from attnsweep.config.runner import load_runner
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.schema.suite import Setup

VLLM, NEEDS = ENGINES["vllm"], Needs(context=2048, streams=8, prefix_cache=False, bf16=True)
CONFIGURE = """
import json, sys, typing
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)
vllm.platforms.current_platform = CpuPlatform()  # the parser asks for a device's defaults
from vllm.config.speculative import SpeculativeMethod
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention.backends.registry import AttentionBackendEnum
parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
for words in json.load(sys.stdin):
    args = parser.parse_args(words)
    args.model = args.model_tag
    AsyncEngineArgs.from_cli_args(args).create_engine_config()
print(json.dumps([list(AttentionBackendEnum.__members__), typing.get_args(SpeculativeMethod)]))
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
            forcing = {"--enable-trace-replay"} if axes == ["speculation"] else set()
            assert {flag for flag, _ in flags(a).items() ^ flags(b).items()} == {owners[axes[0]], *forcing}
            neighbours += 1
    assert neighbours == 32


def test_graphs_off_leaves_torch_compile_on():
    last = flags(load_runner("fp8-backends").suite.cells[-1])
    assert json.loads(last["--compilation-config"]) == {"cudagraph_mode": "NONE"}
    assert "--enforce-eager" not in last


def test_a_draft_model_uses_the_cells_backend():
    drafting = [
        flags(cell)
        for cell in load_runner("speculation").suite.cells
        if cell.labels["speculation"] in ("draft_model", "eagle3")
    ]
    assert len(drafting) == 4
    for each in drafting:
        assert json.loads(each["--speculative-config"])["attention_backend"] == each["--attention-backend"]
        assert json.loads(each["--speculative-config"])["synthetic_acceptance_length"] == 2.26


def test_the_plain_command_leaves_out_what_only_a_sweep_needs():
    cell = load_runner("fp8-backends").suite.cells[-2]
    line = VLLM.plain_command(cell.setup, VLLM.command(cell.setup, NEEDS, 8000))
    assert line.startswith(
        "vllm serve MODEL:-meta-llama/Llama-3.1-8B-Instruct "
        "--attention-backend FLASHINFER --kv-cache-dtype fp8"
    )
    assert not [
        word for word in ("dummy", "synthetic", "--port", "prefix-caching", "DEV_MODE") if word in line
    ]


def only_cell(*settings):
    (cell,) = load_runner("quick", ["matrix.attention=triton", "matrix.kv_cache=fp8", *settings]).suite.cells
    return cell


@pytest.mark.parametrize(
    ("given", "label", "flag"),
    [
        ("TRITON_ATTN", "triton", "TRITON_ATTN"),
        ("FlashMLA", "flashmla", "FLASHMLA"),
        ("triton-mla", "triton_mla", "TRITON_MLA"),
        ("a_plugins_own", "a_plugins_own", "A_PLUGINS_OWN"),
    ],
)
def test_any_backend_goes_to_the_engine(given, label, flag):
    cell = only_cell(f"matrix.attention={given}")
    assert (cell.labels["attention"], flags(cell)["--attention-backend"]) == (label, flag)
    assert VLLM.evidence.asked(cell.setup, NEEDS)["attention"] == label


def test_any_speculation_method_goes_to_the_engine():
    cell = only_cell("matrix.speculation=deepseek_mtp")
    config = json.loads(flags(cell)["--speculative-config"])
    assert (config["method"], config["attention_backend"]) == ("deepseek_mtp", "TRITON_ATTN")
    assert VLLM.evidence.asked(cell.setup, NEEDS)["speculation"] == "mtp"


@pytest.mark.parametrize(
    ("typo", "meant"), [("attention=flash_mla", "flashmla"), ("speculation=ngarm", "ngram")]
)
def test_a_near_miss_is_refused_before_anything_starts(typo, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        only_cell(f"matrix.{typo}")


def test_a_cell_with_a_16_bit_cache_computes_in_that_dtype():
    for label, dtype in (("f16", "float16"), ("bf16", "bfloat16")):
        given = flags(only_cell(f"matrix.kv_cache={label}"))
        assert (given["--dtype"], given["--kv-cache-dtype"]) == (dtype, dtype)


@pytest.mark.parametrize(
    ("config", "settings", "dtype"),
    [
        ({"torch_dtype": "float16"}, [], "float16"),
        ({"text_config": {"dtype": "float16"}}, [], "float16"),
        ({"dtype": "bfloat16"}, [], "bfloat16"),
        ({"dtype": "float32"}, [], "bfloat16"),
        ({"dtype": "bfloat16"}, ["args.dtype=half"], "float16"),
    ],
)
def test_the_reference_has_a_cache_of_the_models_own_dtype(config, settings, dtype, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    setup = VLLM.probing.plainest(only_cell(f"model={tmp_path}", *settings).setup)
    needs = Needs(context=2048, streams=8, prefix_cache=False, bf16=False)
    launched = VLLM.command(setup, needs, 8000)
    assert f"--kv-cache-dtype {dtype}" in launched.shell_line()
    assert f"--dtype {'half' if settings else dtype}" in launched.shell_line()
    assert f"--kv-cache-dtype {dtype}" in VLLM.plain_command(setup, launched)
    assert VLLM.evidence.asked(setup, needs)["kv_cache"] == dtype.replace("loat", "")


def test_another_vendors_settings_pass_through():
    suite = load_runner("gaudi-fp8").suite
    assert flags(suite.cells[1])["--kv-cache-dtype"] == "fp8_inc"
    assert VLLM.command(suite.cells[1].setup, NEEDS, 8000).env["VLLM_RPC_TIMEOUT"] == "100000"
    assert suite.timeouts.start_s == 4 * 3600


@pytest.mark.parametrize("python", os.environ.get("ATTNSWEEP_VLLM_PYTHONS", sys.executable).split(os.pathsep))
def test_vllm_takes_every_command_and_we_take_its_every_name(python):
    if subprocess.run([python, "-m", "vllm.version"], capture_output=True).returncode:
        pytest.skip("needs vLLM: set ATTNSWEEP_VLLM_PYTHONS to interpreters that have it")
    more = ["matrix.attention=triton", "matrix.weights=bf16,fp8", "matrix.kv_cache=fp8_e5m2,f16"]
    runners = [
        *map(load_runner, ("fp8-backends", "speculation", "ci-interleaved")),
        load_runner("quick", more),
        load_runner("speculation", ["matrix.attention=flash_attn3,flash_attn4"]),
    ]
    setups = [cell.setup for runner in runners for cell in runner.suite.cells]
    commands = [VLLM.command(setup, NEEDS, 8000).argv[1:] for setup in setups]
    done = subprocess.run(
        [python, "-c", CONFIGURE], input=json.dumps(commands), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    backends, methods = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("[[")))
    for backend in backends:
        assert flags(only_cell(f"matrix.attention={backend}"))["--attention-backend"] == backend
    for method in methods:
        cell = only_cell(f"matrix.speculation={{method: {method}, model: draft}}")
        assert cell.setup.speculation.method == method


@pytest.mark.parametrize(("version", "verbose"), [("0.26.0", False), ("0.35.0", True), ("0.36.0", True)])
def test_it_logs_every_compilation_of_a_kernel_if_the_release_can(version, verbose):
    setup = Setup(model="m", version=version)
    command = VLLM.command(setup, NEEDS, 8000)
    assert ("--jit-monitor-verbose" in command.argv) == verbose
    assert "--jit-monitor-verbose" not in VLLM.plain_command(setup, command)
