"""The logs in data/logs/sglang are a real SGLang 0.5.23's, with other paths and some lines cut.

Those named h100 are from a sweep of a dummy-weight Llama on that card, and the rest from a CPU.
"""

import sys

import pytest
from in_process import swept
from support import DATA, ROOT, SHAPE, WORKLOAD, write_runner
from traces import MATMUL, kernel, write

from attnsweep.engines.counters import count
from attnsweep.engines.explain import explain
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.sglang.sizing import footprint
from attnsweep.engines.verify import verify
from attnsweep.logs.lines import Log
from attnsweep.profiling.phases import phases
from attnsweep.profiling.trace_steps import read_profile
from attnsweep.schema.requests import ClientHealth, Measurement
from attnsweep.schema.suite import Setup, Speculation

LOGS, EVIDENCE = DATA / "logs" / "sglang", ENGINES["sglang"].evidence
REAL = (LOGS / "cpu.log").read_text()
H100 = {path.stem.removeprefix("h100-"): path.read_text() for path in LOGS.glob("h100-*.log")}
STAND_IN = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
import scripted_server
from aiohttp import web

async def flush(request):
    print("Cache flushed successfully!", flush=True)
    return web.Response()

print(open({str(LOGS / "cpu.log")!r}).read().partition("The server is fired up")[0].replace(
    "'speculative_algorithm': None", "'speculative_algorithm': 'NGRAM'" if "NGRAM" in sys.argv else ""
))
scripted_server.main(sys.argv[2:], [web.post("/flush_cache", flush)])
"""


def changed(old, new, name="fa3-fp8"):
    assert old in H100[name]
    return H100[name].replace(old, new)


def ran(text):
    return {name: evidence.value for name, evidence in EVIDENCE.read_log(Log.parse(text)).items()}


def findings(text, speculation="off", **options):
    drafts = None if speculation == "off" else Speculation(method=speculation)
    asked = EVIDENCE.asked(Setup(model="m", options=options, speculation=drafts), Needs(0, 8, False, True))
    found = verify(EVIDENCE, asked, EVIDENCE.read_log(Log.parse(text)))
    return {each.setting: each.severity for each in found}


def test_a_real_log_shows_what_ran_and_its_stop_is_no_failure():
    found = explain(Log.parse(REAL), "server.log")
    expected = {"attention": "torch_native", "kv_cache": "bf16", "speculation": "off", "cuda_graphs": "off"}
    expected |= {
        "prefix_cache": "off",
        "prefill_chunk": "256",
        "max_num_seqs": "8",
        "kv_capacity_tokens": "4096",
    }
    assert (found.engine, found.status) == ("sglang", "ok")
    assert ran(REAL).items() >= expected.items()
    assert findings(REAL, attention="torch_native", kv_cache="bf16", cuda_graphs="off") == {}


@pytest.mark.parametrize(
    ("name", "attention", "speculation", "graphs"),
    [
        ("fa3-fp8", "flash_attn", "off", "on"),
        ("fa3-fp8-ngram", "flash_attn", "ngram", "on"),
        ("flashinfer-fp8", "flashinfer", "off", "on"),
        ("flashinfer-fp8-ngram", "flashinfer", "ngram", "on"),
        ("fa3-fp8-no-graphs", "flash_attn", "off", "off"),
        ("fa3-fp8-draft_model", "flash_attn", "draft_model", "on"),
        ("fa3-fp8-eagle3", "flash_attn", "eagle3", "on"),
    ],
)
def test_an_h100s_log_verifies_its_own_cell_and_no_other(name, attention, speculation, graphs):
    asked = {"attention": attention, "kv_cache": "fp8", "cuda_graphs": graphs, "speculation": speculation}
    assert findings(H100[name], **asked) == {}
    assert explain(Log.parse(H100[name]), "server.log").status == "ok"
    others = {"attention": "triton", "kv_cache": "bf16", "speculation": "mtp"}
    for axis, other in (others | {"cuda_graphs": {"on": "off", "off": "on"}[graphs]}).items():
        assert findings(H100[name], **asked | {axis: other})[axis] in ("mismatch", "degraded")


def test_a_bf16_cache_is_verified_though_flash_attention_4_is_not_given_its_name():
    asked = {"attention": "flash_attn4", "kv_cache": "bf16", "weights": "fp8"}
    assert findings(H100["fa4-fp8-weights"], **asked) == {}
    checkpoints_own = changed("dtype: torch.bfloat16", "dtype: torch.float8_e4m3fn", "fa4-fp8-weights")
    assert findings(checkpoints_own, **asked) == {"kv_cache": "mismatch"}


def test_the_estimate_of_its_cache_is_what_an_h100_logged():
    used = footprint(Setup(model="shape:llama-3.1-8b", options={"kv_cache": "fp8"}))
    logged = int(ran(H100["fa3-fp8-no-graphs"])["kv_capacity_tokens"])
    assert used.room_bytes(int(79.18 * 2**30)) / used.cache_bytes(1) == pytest.approx(logged, rel=0.02)


def test_a_ranks_prefix_changes_nothing():
    ranked = Log.parse("[2027-01-02 03:18:40 DP0 TP1] Prefill batch, #new-seq: 1")
    assert ranked.lines[0].text == "Prefill batch, #new-seq: 1"


def test_a_crash_is_blamed_on_its_exception_and_not_on_an_optional_import():
    found = explain(Log.parse((LOGS / "cpu-ngram-crash.log").read_text()), "server.log")
    assert (found.status, found.effective["speculation"].value) == ("failed", "ngram")
    assert found.failure.quote.startswith("NotImplementedError")


@pytest.mark.parametrize(
    "name",
    ["refused-dtype", "h100-breakable-decode", "h100-fa4-fp8-cache", "h100-fa4-fp8-weights-named-cache"],
)
def test_a_value_that_it_refuses_is_unsupported(name):
    found = explain(Log.parse((LOGS / f"{name}.log").read_text()), "server.log")
    assert (found.engine, found.status) == ("sglang", "unsupported")


def test_a_restarted_server_is_read_from_its_last_start():
    found = explain(Log.parse((LOGS / "cpu-ngram-crash.log").read_text() + REAL), "server.log")
    assert (found.status, found.effective["speculation"].value) == ("ok", "off")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (changed("'fa3'", "'fa4'"), {"flash_attn_version": "mismatch"}),
        (changed("torch.float8_e4m3fn", "torch.bfloat16"), {"kv_cache": "mismatch"}),
        (changed("Capture target prefill CUDA", "Disable prefill CUDA"), {"prefill_graphs": "note"}),
        (changed("decode CUDA graph end", "cut"), {"cuda_graphs": "unverified"}),
        (changed("backend=full", "backend=breakable"), {"cuda_graphs": "degraded"}),
    ],
    ids=["version", "cache", "no prefill graphs", "no capture", "piecewise"],
)
def test_what_ran_is_held_against_what_was_asked(text, expected):
    assert findings(text, attention="flash_attn", kv_cache="fp8", cuda_graphs="on") == expected


def test_a_log_alone_shows_the_fallback_to_triton():
    found = explain(Log.parse(H100["fa3-fp8_e5m2"]), "server.log")
    assert (found.status, found.effective["attention"].value) == ("mismatch", "triton")


def test_another_backend_for_decode_is_not_hidden():
    text = changed("'decode_attention_backend': None", "'decode_attention_backend': 'flashinfer'")
    assert ran(text)["attention"] == "flash_attn/flashinfer"


def test_only_compilations_while_serving_count():
    said = "Triton kernel '{}' took 0.08 s to compile after serving started.\n"
    assert EVIDENCE.compilations(Log.parse(said.format("early") + REAL + said.format("late"))) == ["late"]


def test_behind_a_command_its_version_is_not_taken_for_vllms():
    shown = ran(REAL) | {"engine_version": "1.0.1"}
    assert [each.subject for each in ENGINES["command"].evidence.caveats(shown, {})] == ["SGLang 1.0.1"]


def test_drafts_and_retractions_are_counted():
    amounts = {"attnsweep:sglang_drafts": 10, "attnsweep:sglang_draft_tokens": 30}
    amounts |= {"attnsweep:sglang_accepted_tokens": 12, "sglang:num_retracted_requests": 2}
    page = "".join(f"{name}_total {amount}.0\n" for name, amount in amounts.items())
    counters = count("", page, Measurement(records=[], health=ClientHealth()))
    assert (counters.acceptance_length, counters.acceptance_rate, counters.preemptions) == (2.2, 0.4, 2)


def test_a_counter_that_has_never_risen_is_zero_unless_it_is_the_plugins():
    page, nothing = "sglang:generation_tokens_total 9.0\n", Measurement(records=[], health=ClientHealth())
    counters = count(page, page, nothing)
    assert (counters.preemptions, counters.cache_hit_tokens, counters.drafts) == (0, 0, None)
    assert count("", "other_total 1.0\n", nothing).preemptions is None


def test_an_h100s_trace_is_split_with_no_kernel_unknown():
    found = phases(read_profile(DATA / "traces" / "sglang-flashinfer-fp8.trace.json.gz"))
    sizes = {
        phase: (step.tokens, step.us["attention"], step.us["matmul"], step.us["unknown"])
        for phase, step in found.items()
    }
    assert sizes["decode"] == pytest.approx((63, 3216, 5634, 0), abs=1)
    assert sizes["mixed"] == pytest.approx((1024 + 64, 4302, 24249, 0), abs=1)


@pytest.mark.parametrize(
    ("is_asked", "method", "expected"),
    [(False, None, True), (True, None, False), (True, "ngram", True), (True, "eagle3", False)],
)
def test_it_prefills_alone_unless_mixed_steps_are_asked_for_and_possible(is_asked, method, expected):
    drafts = method and Speculation(method=method)
    setup = Setup(model="m", args={"--enable-mixed-chunk": is_asked}, speculation=drafts)
    assert ENGINES["sglang"].sizing.prefills_alone(setup) is expected


def test_a_prompt_joins_the_decode_step_that_it_holds_up_and_a_draft_follows_its_target(tmp_path):
    verified = [(MATMUL, 100), ("void sglang::VerifyTreeGreedy<int>(int*)", 10)]
    steps = [
        ("EXTEND bs=1 toks=32", [(MATMUL, 300)]),
        ("VERIFY bs=1 g_sq=4 g_sk=33 forward_id=2", verified),
        ("DRAFT bs=1", [(MATMUL, 20)]),
        ("EXTEND bs=1 toks=64 c_sq=64 c_sk=64", [(MATMUL, 500)]),
        ("VERIFY bs=2 g_sq=8 g_sk=99", verified),
    ]
    events, now_us = [], 1000
    for name, kernels in steps:
        events.append(
            kernel(f"step[{name}]", now_us, 1)
            | {"cat": "gpu_user_annotation", "args": {"External id": now_us}}
        )
        for each, length_us in kernels:
            events.append(kernel(each, now_us, length_us))
            now_us += length_us
    [rank] = read_profile(write(tmp_path / "t.json", events))
    assert [(s.prompt_tokens, s.replies, s.reply_tokens, s.us) for s in rank.steps] == [
        (32, 0, 0, {"matmul": 300}),
        (0, 1, 4, {"matmul": 100, "sampling": 10, "drafting": 20}),
        (64, 2, 8, {"matmul": 600, "sampling": 10}),
    ]


def test_a_drafter_that_learns_is_emptied_before_each_window_though_the_prefix_cache_is_off(tmp_path):
    (program := tmp_path / "sglang").write_text(STAND_IN)
    program.chmod(0o755)
    (tmp_path / "config.json").write_text("{}")
    load = WORKLOAD | {"dataset": "text", "concurrency": [1, 2]}
    keys = {
        "engine": "sglang",
        "model": str(tmp_path),
        "command": None,
        "executable": str(program),
        "tokenizer": SHAPE,
        "accuracy": False,
    }
    path = write_runner(tmp_path, **keys, matrix={"speculation": ["ngram"]}, workloads={"w": load})
    swept(path, tmp_path / "out")
    [log] = (tmp_path / "out").rglob("server.log")
    assert log.read_text().count("Cache flushed") == 2
