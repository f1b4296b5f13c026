"""What vLLM 0.35's logs prove. Those in data/logs/0.35 were written on an H100, and are trimmed.

Other cards and models are those logs with lines changed as vLLM's source would write them.
"""

import pytest
from support import DATA

from attnsweep.client.target import Target
from attnsweep.engines.explain import explain
from attnsweep.engines.known import ENGINES, WORDINGS
from attnsweep.engines.verify import verify
from attnsweep.engines.vllm.evidence import EVIDENCE
from attnsweep.engines.vllm.log import compilations, effective
from attnsweep.logs.failures import diagnose
from attnsweep.logs.lines import Log
from attnsweep.results.comparability import unasked_differences
from attnsweep.results.table import CellResult
from attnsweep.schema.suite import Setup

INFO = "INFO 12-26 07:00:00 [vllm.py:1] "
GRAPHS_ON = {"cuda_graphs": "full", "torch_compile": "on", "speculation": "off"}
USUAL = {"kv_cache": "fp8", "cuda_graphs": "full", "torch_compile": "on", "model_runner": "v2"}
ROW = "  attention |    32 | FLASH_ATTN [kv_cache=fp8] | model.layers.[0-31].self_attn.attn"


def captured(name, folder="0.35"):
    return (DATA / "logs" / folder / f"{name}.log").read_bytes().decode()


def without(text, *phrases):
    return "\n".join(line for line in text.split("\n") if not any(phrase in line for phrase in phrases))


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


def values(text):
    return {name: evidence.value for name, evidence in effective(Log.parse(text)).items()}


def judged(text, **asked):
    findings = verify(EVIDENCE, asked, effective(Log.parse(text)))
    return {finding.setting: finding for finding in findings if finding.setting != "kv_scales"}


def severities(text, **asked):
    return {setting: finding.severity for setting, finding in judged(text, **asked).items()}


@pytest.mark.parametrize(
    ("name", "ran"),
    [
        ("flash_attn-fp8", {"attention": "flash_attn", "page_size": "64", "kv_capacity_tokens": "998400"}),
        ("flashinfer-fp8-ngram", {"attention": "flashinfer", "speculation": "ngram", "decode_kernel": "xqa"}),
        ("flashinfer-fp8-draft", {"draft_attention": "flashinfer", "kv_capacity_tokens": "749568"}),
        ("flashinfer-fp8-moe", {"moe_backend": "triton", "page_size": "64", "numa_binding": "off"}),
    ],
)
def test_a_healthy_server_is_ok_with_nothing_unverified(name, ran):
    assert explain(Log.parse(captured(name)), "log").status == "ok"
    assert (USUAL | ran).items() <= values(captured(name)).items()


def test_experts_are_tuned_only_if_no_shape_fell_back_to_the_defaults():
    untuned = captured("flashinfer-fp8-moe")
    found = (
        "\nINFO 12-26 07:47:00 [fused_moe.py:1336] Using configuration from my dir/E.json for MoE layer.\n"
    )
    assert values(untuned)["moe_config"] == values(untuned + found)["moe_config"] == "default"
    assert values(without(untuned, "default MoE config") + found)["moe_config"] == "tuned"
    assert "moe_config" not in values(captured("flash_attn-fp8"))


def test_the_table_is_read_behind_line_prefixes():
    text = without(captured("flashinfer-fp8-plain-start"), "FlashInfer resolved")
    evidence = effective(Log.parse(text))["attention"]
    assert (evidence.value, evidence.quote) == ("flashinfer", "attention | 32 | FLASHINFER [kv_cache=fp8]")
    assert "| FLASHINFER" in text.split("\n")[evidence.line - 1]


@pytest.mark.parametrize("method", ["draft_model", "eagle3"])
def test_the_second_table_is_the_drafts(method):
    text = without(captured("flashinfer-fp8-draft"), "DEBUG").replace("draft_model'", f"{method}'")
    assert values(text)["speculation"] == method
    assert severities(text, attention="flashinfer", draft_attention="flashinfer") == {}
    text = changed(text, "16 | FLASHINFER", "16 | FLASH_ATTN")
    assert severities(text, attention="flashinfer", draft_attention="flashinfer") == {
        "draft_attention": "degraded"
    }


def test_a_cache_that_the_checkpoint_turns_to_fp8_is_fp8():
    def on_auto(text):
        return changed(text, "kv_cache_dtype=fp8,", "kv_cache_dtype=auto,")

    text = on_auto(captured("flash_attn-fp8"))
    assert values(text)["kv_cache"] == "fp8"
    assert "No flag asked for it" in judged(text, speculation="off")["kv_cache"].message
    assert values(changed(text, " [kv_cache=fp8]", ""))["kv_cache"] == "bf16"
    # 0.26 has no table.
    older = on_auto(captured("flash_attn-fp8", folder=""))
    assert values(older)["kv_cache"] == "bf16"
    assert values(f"{older}{INFO}Using uncalibrated q_scale 1.0")["kv_cache"] == "fp8"
    assert values(on_auto(captured("flashinfer-fp8", folder="")))["kv_cache"] == "fp8"


def test_a_hybrid_models_other_layers_are_not_its_attention():
    rows = [
        "  attention | 27 | TORCH_SDPA | visual.blocks.[0-3, 5-27].attn.attn",
        "  attention | 24 | GDN_ATTN   | model.layers.[0-30 (24)].linear_attn",
        ROW,
        f"{INFO}Setting attention block size to 544 tokens to ensure that attention page size is >= mamba",
    ]
    text = changed(captured("flash_attn-fp8"), ROW, "\n".join(rows))
    wanted = {"attention": "flash_attn", "other_attention": "gdn_attn", "kv_cache": "fp8", "page_size": "544"}
    assert wanted.items() <= values(text).items()
    assert severities(text, attention="flash_attn", kv_cache="fp8") == {}


def test_layers_that_differ_are_all_named():
    text = changed(captured("flash_attn-fp8"), ROW, f"{ROW}\n  attention | 2 | TRITON_ATTN | model.x.attn")
    assert (values(text)["attention"], values(text)["kv_cache"]) == ("flash_attn+triton", "bf16+fp8")
    assert severities(text, attention="flashinfer", kv_cache="fp8") == {
        "attention": "mismatch",
        "kv_cache": "note",
    }


def test_a_model_that_vllm_never_compiles_is_not_degraded():
    text = changed(
        captured("flash_attn-fp8"), "FLASH_ATTN [kv_cache=fp8]", "FLASHMLA_SPARSE [kv_cache=fp8_ds_mla]"
    )
    text = changed(without(text, "[backbone]"), "CompilationMode.VLLM_COMPILE", "CompilationMode.NONE")
    asked = GRAPHS_ON | {"attention": "flashmla_sparse", "kv_cache": "fp8"}
    assert severities(text, **asked)["torch_compile"] == "degraded"
    text = changed(text, "'use_breakable_cudagraph': False", "'use_breakable_cudagraph': True")
    assert severities(text, **asked) == {"torch_compile": "note", "kv_cache": "note"}
    assert values(f"{text}{INFO}Using FLASH_ATTN MLA prefill backend.")["prefill_kernel"] == "flash_attn"


def on_card(arch, kernel, folder="0.35"):
    text = changed(captured("flashinfer-fp8-ngram", folder), "decode_backend=xqa", f"decode_backend={kernel}")
    return changed(text, "arch=sm90", f"arch={arch}")


@pytest.mark.parametrize(("arch", "kernel"), [("sm90", "XQA"), ("sm100", "trtllm-gen"), ("sm120", "XQA")])
def test_losing_the_cards_fast_decode_kernel_is_degraded(arch, kernel):
    assert severities(on_card(arch, kernel.lower())) == {}
    (finding,) = judged(on_card(arch, "flashinfer-native")).values()
    assert finding.severity == "degraded"
    assert f"without its {kernel} kernel" in finding.message
    assert "vllm download-kernels" in finding.message
    assert ("VLLM_HAS_FLASHINFER_CUBIN" in finding.message) == (arch == "sm90")


def test_flashinfers_own_kernel_is_no_loss_where_it_has_no_other():
    assert severities(on_card("sm80", "flashinfer-native")) == {}
    assert severities(on_card("sm120", "flashinfer-native", folder="")) == {}
    wide = f"{INFO}FlashInfer XQA decode does not support head_dim=512; reverting this KV-cache group"
    assert severities(on_card("sm90", "flashinfer-native") + wide) == {}


def test_blackwells_prefill_kernel_is_named():
    text = on_card("sm100", "trtllm-gen") + f"{INFO}Using TRTLLM attention (query is quantized)."
    assert values(text)["prefill_kernel"] == "trtllm-gen"


def test_numa_binding_is_on_only_if_it_took_effect():
    text = without(captured("flash_attn-fp8"), "NUMA")
    assert "numa_binding" not in values(text)
    text += (
        f"{INFO}Launching EngineCore subprocess (local_rank=0, dp_local_rank=0) with numactl --preferred=0\n"
    )
    assert values(text)["numa_binding"] == "on"
    text += f"{INFO}NUMA binding requires spawn method but got 'fork'. NUMA binding will be ineffective.\n"
    assert severities(text, numa_binding="on") == {"numa_binding": "degraded"}


def test_tokens_per_block_never_stand_for_an_unusual_page_size():
    assert "page_size" not in values(changed(captured("flash_attn-fp8"), "998,400", "499,200"))


def test_the_running_server_gives_what_the_log_leaves_out(monkeypatch):
    config = {"scheduler_config": {"async_scheduling": True}, "cache_config": {"block_size": 16}}
    monkeypatch.setattr(Target, "call_json", lambda *_, **__: {"vllm_config": config})
    found = ENGINES["vllm"].evidence.read_server(Target(base_url="http://127.0.0.1:1"))
    assert {name: each.value for name, each in found.items()} == {"async_scheduling": "on", "page_size": "16"}


def test_only_what_is_compiled_while_serving_counts():
    text = captured("flashinfer-fp8-draft")
    assert compilations(Log.parse(text)) == ["_prepare_prefill_inputs_kernel"]
    build = next(line for line in text.split("\n") if "Building JIT module" in line)
    assert compilations(Log.parse(build))[0].startswith("xqa_input_bf16")


def test_a_kernel_counts_each_time_that_the_verbose_monitor_names_it():
    said = "Triton kernel JIT compilation during inference: _moe (constexprs={BLOCK=%d}). This causes a\n"
    assert compilations(Log.parse(said % 16 + said % 32)) == ["_moe", "_moe"]


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: FP8 KV cache is not supported by the Triton attention backend on NVIDIA A100-SXM4-80GB",
        "  Value error, Invalid kv_cache_dtype: 'fp9'. Valid values are: ['auto', 'float16']",
        '  Value error, kv_cache_dtype="bfloat16" is incompatible with dtype="float16".',
        "ValueError: Unknown attention backend: 'NOPE'. Valid options are: FLASH_ATTN",
        "  Value error, Unknown speculative method 'medusa'. Built-in methods: ['dflash']",
        "ValueError: fp8_e5m2 kv-cache is not supported with fp8 checkpoints.",
    ],
)
def test_a_refusal_is_unsupported_with_the_engines_reason(line):
    failure = diagnose(Log.parse(f"ModuleNotFoundError: No module named 'torchcodec'\n{line}"), WORDINGS)
    assert (failure.unsupported, failure.quote) == (True, line.strip())


def test_a_setting_that_follows_from_an_axis_is_not_unasked():
    def cell(page_size, **fields):
        return CellResult(name="", effective={"page_size": page_size}, **({"labels": {}} | fields))

    assert list(map(str, unasked_differences(cell("64"), cell("16")))) == ["page_size 64 -> 16"]
    for axis in (
        {"asked": {"attention": "triton"}},
        {"setup": Setup(model="m", args={"--block-size": 16}), "flag_effects": EVIDENCE.flag_effects},
        {"labels": {"model": "b"}},
    ):
        assert unasked_differences(cell("64"), cell("16", **axis)) == []
