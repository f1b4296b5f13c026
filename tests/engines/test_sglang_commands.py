import json

import pytest
import yaml
from support import attnsweep

from attnsweep.base.errors import UserError
from attnsweep.config.runner import load_runner
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Demand, Needs
from attnsweep.engines.sglang.command_line import read_arguments
from attnsweep.schema.suite import Setup

SGLANG, NEEDS = ENGINES["sglang"], Needs(context=2048, streams=8, prefix_cache=False, bf16=True)
SHAPE, H100_BYTES = "shape:llama-3.1-8b", 79 << 30
CHAT = {"chat": {"dataset": "text", "input_len": 64, "output_len": 16, "concurrency": 2}}


@pytest.fixture
def written(tmp_path):
    def write(**keys):
        runner = {"engine": "sglang", "model": SHAPE, "workloads": CHAT} | keys
        (tmp_path / "r.yaml").write_text(yaml.safe_dump(runner, sort_keys=False))
        return tmp_path / "r.yaml"

    return write


@pytest.fixture
def setup_of(written):
    return lambda **keys: load_runner(str(written(**keys))).suite.cells[0].setup


def flags(setup, needs=NEEDS):
    return read_arguments(SGLANG.command(setup, needs, 8000).argv[2:])[0]


@pytest.mark.parametrize(
    ("axis", "value", "given", "asked"),
    [
        ("attention", "flash_attn", "--attention-backend fa3", {"attention": "flash_attn"}),
        (
            "attention",
            "fa4",
            "--attention-backend fa4",
            {"attention": "flash_attn", "flash_attn_version": "4"},
        ),
        ("attention", "triton_attn", "--attention-backend triton", {"attention": "triton"}),
        ("kv_cache", "fp8", "--kv-cache-dtype fp8_e4m3", {"kv_cache": "fp8"}),
        ("kv_cache", "f16", "--kv-cache-dtype auto --dtype float16", {"kv_cache": "f16"}),
        ("cuda_graphs", "on", "", {"cuda_graphs": "full", "prefill_graphs": "on"}),
        (
            "cuda_graphs",
            "off",
            "--disable-decode-cuda-graph --disable-prefill-cuda-graph",
            {"cuda_graphs": "off"},
        ),
        ("weights", "fp8", "--quantization fp8", {"weights": "fp8"}),
        (
            "speculation",
            "ngram",
            "--speculative-algorithm NGRAM --speculative-num-draft-tokens 4 "
            "--speculative-ngram-max-bfs-breadth 1",
            {"speculation": "ngram", "draft_branches": "1"},
        ),
    ],
)
def test_an_axis_gives_its_flags_and_asks_under_vllms_names(setup_of, axis, value, given, asked):
    setup, plain = setup_of(matrix={axis: [value]}), flags(Setup(model=SHAPE))
    assert flags(setup) == plain | read_arguments(given.split())[0]
    assert SGLANG.evidence.asked(setup, NEEDS).items() >= asked.items()


@pytest.mark.parametrize(
    ("matrix", "args", "given"),
    [
        ({"attention": "flash_attn4"}, {}, "auto"),
        ({}, {"decode-attention-backend": "fa4"}, "auto"),
        ({"attention": "flash_attn"}, {}, "bf16"),
    ],
)
def test_a_bf16_cache_is_named_except_to_flash_attention_4(setup_of, matrix, args, given):
    setup = setup_of(matrix=matrix | {"kv_cache": "bf16", "weights": "fp8"}, args=args)
    assert (flags(setup)["--kv-cache-dtype"], flags(setup)["--dtype"]) == (given, "bfloat16")
    assert SGLANG.evidence.asked(setup, NEEDS)["kv_cache"] == "bf16"


@pytest.mark.parametrize(("cache", "other"), [("bf16", "float16"), ("f16", "bfloat16")])
def test_a_cache_that_follows_the_models_dtype_is_still_held_to_its_label(cache, other):
    setup = Setup(
        model=SHAPE, options={"attention": "flash_attn4", "kv_cache": cache}, args={"--dtype": other}
    )
    assert SGLANG.evidence.asked(setup, NEEDS)["kv_cache"] == cache


def test_a_draft_model_drafts_a_chain_of_the_length_asked_for(setup_of):
    draft = {"method": "draft_model", "model": "shape:llama-3.2-1b", "tokens": 2}
    given = flags(setup_of(matrix={"speculation": [draft]}))
    names = ("algorithm", "num-steps", "eagle-topk", "num-draft-tokens")
    assert [given[f"--speculative-{name}"] for name in names] == ["STANDALONE", 2, 1, 3]


def test_its_hidden_defaults_are_levelled_unless_they_are_left_to_it(setup_of):
    levelled = {"--max-running-requests": 1024, "--disable-radix-cache": True, "--context-length": 2064}
    assert flags(setup_of()).items() >= levelled.items()
    assert not levelled.keys() & flags(setup_of(args=dict.fromkeys(levelled, "default"))).keys()
    assert "--disable-radix-cache" not in flags(setup_of(), Needs(2048, 8, True, True))
    assert flags(setup_of(), Needs(131072, 8, False, True))["--context-length"] == 131072


def test_dummy_weights_have_their_acceptance_simulated_and_never_forced(setup_of):
    setup = setup_of(matrix={"speculation": ["ngram"]})
    assert (setup.speculation.forced, SGLANG.simulated_acceptance(setup)) == (False, 2.26)
    assert SGLANG.command(setup, NEEDS, 1).env["SGLANG_SIMULATE_ACC_LEN"] == "2.26"


def test_a_dry_run_says_which_cells_acceptance_is_simulated(written):
    printed = attnsweep("run", written(matrix={"speculation": ["off", "ngram"]}), "--dry-run")
    assert printed.count("# Draft acceptance is simulated, at 2.26 tokens a step.") == 1


@pytest.mark.parametrize(("engines", "taking_turns"), [("sglang", 2), ("vllm", 2), (["vllm", "sglang"], 0)])
def test_servers_share_a_gpu_only_with_their_own_engines(written, engines, taking_turns):
    path = written(engine=engines, matrix={"attention": ["flash_attn", "flashinfer"]})
    assert attnsweep("run", path, "--dry-run").count("# Takes turns on the GPU") == taking_turns


def test_it_logs_a_compilation_however_short(setup_of):
    own = setup_of(engine="command", command="numactl -N 0 sglang serve --model-path m --port {port}")
    for command in (SGLANG.command(setup_of(), NEEDS, 8000), ENGINES["command"].command(own, NEEDS, 8000)):
        assert command.env["SGLANG_TRITON_SLOW_COMPILE_THRESHOLD_SECS"] == "0"


def test_a_simulation_that_the_server_only_inherits_is_known(monkeypatch):
    monkeypatch.setenv("SGLANG_SIMULATE_ACC_LEN", "3")
    assert SGLANG.simulated_acceptance(Setup(model="m", args={"--speculative-algorithm": "NGRAM"})) == 3
    assert SGLANG.simulated_acceptance(Setup(model="m")) is None


def test_the_command_to_serve_has_nothing_of_the_sweep(setup_of):
    setup = setup_of(matrix={"attention": ["flashinfer"], "speculation": ["ngram"]})
    line = SGLANG.plain_command(setup, SGLANG.command(setup, NEEDS, 1))
    assert line.startswith("sglang serve --model-path MODEL:-meta-llama/Llama-3.1-8B-Instruct ")
    assert "--max-running-requests 1024" in line
    assert not [word for word in ("dummy", "radix", "context-length", "--port") if word in line]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"args": {"decode-attention": "fa3"}, "matrix": {"attention": ["triton"]}},
            "the attention axis sets it",
        ),
        ({"args": {"model": "other"}}, "--model-path can't be given"),
        ({"matrix": {"attention": ["flashinfr"]}}, "flashinfer"),
        ({"version": "main"}, "no version of SGLang"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(setup_of, keys, message):
    with pytest.raises(UserError, match=message):
        setup_of(**keys)


def test_a_switch_that_is_off_is_left_out_unless_it_has_a_negative(setup_of):
    setup = setup_of(args={"enable-mixed-chunk": False, "enable-tf32-matmul": False})
    words = SGLANG.command(setup, NEEDS, 1).argv
    assert [word for word in words if "mixed" in word or "tf32" in word] == ["--no-enable-tf32-matmul"]


def test_a_config_file_yields_to_flags_and_axes(setup_of, tmp_path):
    settings = {"tp": 2, "page-size": 16, "attention-backend": "triton", "port": 1}
    (tmp_path / "c.yaml").write_text(json.dumps(settings))
    setup = setup_of(
        args={"config": "c.yaml", "tensor-parallel-size": 4}, matrix={"attention": ["flashinfer"]}
    )
    assert (setup.args, SGLANG.sizing.gpus(setup)) == ({"--tp-size": 4, "--page-size": 16}, 4)


def test_a_shared_gpu_holds_a_cache_for_all_the_requests_at_once():
    sharing, setup = SGLANG.starting.sharing, Setup(model=SHAPE, options={"kv_cache": "fp8"})
    share = sharing.share(setup, NEEDS, [Demand("p", 32, 1280)], H100_BYTES)
    seated = sharing.seat(setup, NEEDS, share, None).setup
    assert (share.least_tokens, seated.args["--max-total-tokens"]) == (32 * 1280, 32 * (1280 + 256))
    assert share.cache_bytes == 32 * (1280 + 256) * 32 * 2 * 8 * 128
    assert sharing.share(setup, NEEDS, [Demand("p", 512, 4096)], H100_BYTES) is None
    assert sharing.share(Setup(model="shape:gemma-3-27b"), NEEDS, [Demand("p", 1, 64)], H100_BYTES) is None


def test_a_small_share_of_the_card_is_named_as_the_reason_for_a_misfit():
    setup = Setup(model=SHAPE, args={"--mem-fraction-static": 0.1})
    _, misfit = SGLANG.sizing.memory_notes(setup, NEEDS, [], ["H100"], H100_BYTES)
    assert "leave no room" in misfit
    assert "--mem-fraction-static 0.1" in misfit


def test_a_dry_run_needs_no_sglang(written):
    assert "sglang serve --model-path" in attnsweep("run", written(), "--dry-run")
