"""vLLM 0.36, and the one after it. The logs in data/logs/0.36 were written on an H100, and are trimmed."""

import json

import pytest
from support import DATA

from attnsweep.base.errors import UserError
from attnsweep.client.target import Target
from attnsweep.config.runner import load_runner
from attnsweep.engines.deploying import Card
from attnsweep.engines.explain import explain
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.verify import verify
from attnsweep.engines.vllm.flags import serve_flags
from attnsweep.engines.vllm.memory import footprint
from attnsweep.engines.vllm.suggestions import suggestions
from attnsweep.logs.lines import Log
from attnsweep.schema.suite import Setup

VLLM, NEEDS = ENGINES["vllm"], Needs(context=2048, streams=8, prefix_cache=False, bf16=True)
RAN_3, RAN_4, FLASHINFER = (
    (DATA / "logs" / f"{name}.log").read_bytes().decode()
    for name in ("0.35/flash_attn-fp8", "0.36/flash_attn-fp8", "0.36/flashinfer-fp8")
)
DIRECTLY = "args={attention-config.flash_attn_version: 3}"


def setup_with(attention, *settings):
    runner = load_runner("quick", [f"matrix.attention={attention}", "matrix.kv_cache=fp8", *settings])
    return runner.suite.cells[0].setup


def judged(setup, text, served=None):
    ran = (served or {}) | VLLM.evidence.read_log(Log.parse(text))
    findings = verify(VLLM.evidence, VLLM.evidence.asked(setup, NEEDS), ran)
    return {each.setting: each.severity for each in findings}


def server_info(monkeypatch, page):
    monkeypatch.setattr(Target, "call_json", lambda *_, **__: page)
    return VLLM.evidence.read_server(Target(base_url="http://127.0.0.1:1"))


@pytest.mark.parametrize(
    ("text", "ran"),
    [
        (RAN_4, {"attention": "flash_attn", "flash_attn_version": "4"}),
        (FLASHINFER, {"attention": "flashinfer", "decode_kernel": "xqa"}),
    ],
    ids=["flash_attn", "flashinfer"],
)
def test_a_healthy_server_is_ok(text, ran):
    found = explain(Log.parse(text), "log")
    assert (found.status, found.findings) == ("ok", [])
    ran = ran | {"engine_version": "0.36.0", "frontend": "python", "kv_cache": "fp8", "cuda_graphs": "full"}
    assert {name: found.effective[name].value for name in ran} == ran


def test_a_restarted_servers_frontend_is_its_own():
    again = RAN_4.replace("frontend=python", "frontend=rust")
    assert explain(Log.parse(RAN_4 + again), "log").effective["frontend"].value == "rust"


@pytest.mark.parametrize(("given", "version"), [("flash_attn3", 3), ("FA4", 4), ("FlashAttention-4", 4)])
def test_a_version_is_a_value_of_the_attention_axis_and_holds_for_a_draft_too(given, version):
    drafts = "matrix.speculation={method: draft_model, model: 'shape:llama-3.2-1b'}"
    setup = setup_with(given, drafts, "args={attention-config.other: 1}")
    flags = serve_flags(setup, NEEDS)
    assert flags["--attention-backend"] == flags["--speculative-config"]["attention_backend"] == "FLASH_ATTN"
    assert flags["--attention-config"] == {"other": 1, "flash_attn_version": version}
    assert setup.options["attention"] == f"flash_attn{version}"


@pytest.mark.parametrize(
    ("asked", "text", "severity"),
    [
        (["flash_attn"], RAN_4, None),
        (["flash_attn3"], RAN_3, None),
        (["flash_attn4"], RAN_4, None),
        (["flash_attn3"], RAN_4, "mismatch"),
        (["flash_attn4"], RAN_3, "mismatch"),
        (["flash_attn", DIRECTLY], RAN_4, "mismatch"),
        (["auto", DIRECTLY], RAN_4, "mismatch"),
        (["flashinfer", DIRECTLY], FLASHINFER, None),
        (["flash_attn4"], RAN_4.replace("Using FlashAttention", "Running"), "unverified"),
        (["flash_attn3"], RAN_3 + "\nUsing FlashAttention version 4", "note"),
    ],
    ids=lambda each: "" if isinstance(each, str) and "\n" in each else str(each),
)
def test_the_version_is_held_against_what_was_asked(asked, text, severity):
    assert judged(setup_with(*asked), text) == ({"flash_attn_version": severity} if severity else {})


def test_a_log_alone_shows_that_another_version_was_asked_for():
    asked = "'attention_config': AttentionConfig(backend=None, flash_attn_version=3), 'max_num_seqs'"
    assert explain(Log.parse(RAN_4.replace("'max_num_seqs'", asked, 1)), "log").status == "mismatch"


def test_the_version_is_not_given_twice():
    with pytest.raises(UserError, match="flash_attn_version"):
        setup_with("flash_attn4", DIRECTLY)


def test_an_alias_of_a_backend_is_verified_by_what_it_stands_for(monkeypatch):
    cake = setup_with("cake")
    assert judged(cake, FLASHINFER) == {"flashinfer_paged_backend": "unverified"}
    config = {"attention_config": {"flashinfer_paged_backend": "cake"}}
    served = server_info(monkeypatch, {"vllm_config": config})
    assert judged(cake, FLASHINFER, served) == {}
    assert judged(cake, RAN_4, served) == {"attention": "mismatch"}
    assert judged(setup_with("cutlass_msa"), RAN_4) == {}  # which leaves dense layers to vLLM


@pytest.mark.parametrize(
    ("dtypes", "severity"), [(["nvfp4"], "note"), (["nvfp4", "fp8"], "note"), (["int8"], "mismatch")]
)
def test_a_cache_of_two_dtypes_is_held_against_its_parts(dtypes, severity):
    (row,) = (line for line in FLASHINFER.split("\n") if "[kv_cache=fp8]" in line)
    text = FLASHINFER.replace(row, "\n".join(row.replace("fp8", each) for each in dtypes))
    assert judged(setup_with("flashinfer", "matrix.kv_cache=nvfp4_swa_fp8"), text) == {"kv_cache": severity}


def test_such_a_cache_is_sized_by_its_parts(tmp_path):
    sizes = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 1, "vocab_size": 8}
    windows = {"sliding_window": 100, "layer_types": ["full_attention", "sliding_attention"]}
    (tmp_path / "config.json").write_text(json.dumps(sizes | windows))
    used = footprint(Setup(model=str(tmp_path), options={"kv_cache": "nvfp4_swa_fp8"}))
    assert used.cache_bytes(1000) == 128 * (1000 * 0.5625 + 100)


def test_the_server_says_what_it_resolved_but_not_what_only_a_worker_knows(monkeypatch):
    config = {
        "scheduler_config": {"max_num_batched_tokens": 16384, "max_num_seqs": 1024, "async_scheduling": None},
        "cache_config": {"enable_prefix_caching": False, "cache_dtype": "fp8"},
        "model_config": {"dtype": "torch.bfloat16"},
        "attention_config": {"backend": "FLASH_ATTN", "flash_attn_version": 3},
        "load_config": "another shape",
    }
    found = {name: each.value for name, each in server_info(monkeypatch, {"vllm_config": config}).items()}
    assert found == {"prefill_chunk": "16384", "max_num_seqs": "1024", "prefix_cache": "off", "dtype": "bf16"}
    for page in ([], {}, {"vllm_config": "as text"}, None):
        assert server_info(monkeypatch, page) == {}


@pytest.mark.parametrize(
    ("card", "own", "other"),
    [
        (Card("NVIDIA B200", (10, 0), 179 << 30), None, 2048),
        (Card("NVIDIA B200", (10, 0), 179 << 30), 2048, 16384),
        (Card("NVIDIA H100", (9, 0), 80 << 30), 2048, 8192),
        (Card("NVIDIA GB10", (12, 1), 120 << 30), None, 8192),
        (Card("NVIDIA A100", (8, 0), 80 << 30), None, 8192),
    ],
)
def test_the_prefill_chunk_to_try_follows_the_cards_default(card, own, other):
    setup = Setup(model="shape:llama-3.1-8b", args={"--max-num-batched-tokens": own} if own else {})
    assert {each.axis: each.values for each in suggestions(setup, card)}["--max-num-batched-tokens"] == [
        own,
        other,
    ]


@pytest.mark.parametrize(
    ("version", "said"), [("0.99.0", True), ("1.0.0rc1", True), ("0.36.9", False), ("0.1.dev5", False)]
)
def test_a_newer_release_is_said_to_be_so_and_is_still_ok(version, said):
    found = explain(Log.parse(RAN_4.replace("0.36.0", version)), "log")
    assert (found.status, [each.setting for each in found.findings]) == ("ok", ["untested_release"] * said)


@pytest.mark.parametrize("version", ["0.35.0", "0.36.0"])
def test_the_notes_on_a_release_hold_for_every_tested_one(version):
    ran = {"engine_version": version, "speculation": "eagle3", "load_format": "dummy"}
    notes = VLLM.evidence.caveats(ran, {"vllm": version, "torch": "2.11.0"})
    assert [each.code for each in notes] == ["other_torch", "dummy_eagle_head"]
    assert not list(VLLM.evidence.caveats({}, {"vllm": version, "torch": "2.14.0+cu130"}))


def test_another_servers_version_is_not_taken_for_vllms():
    caveats = ENGINES["endpoint"].evidence.caveats
    assert caveats({"engine_version": "3.3.0"}, {"vllm": "0.99.0"}) == []
    assert [each.code for each in caveats({"engine_version": "0.99.0", "page_size": "64"}, {})] == [
        "untested_release"
    ]
    assert ENGINES["command"].evidence.caveats({"engine_version": "b9222-abc"}, {"vllm": "0.99.0"}) == []
