"""What logs prove. Those in data/logs were written by vLLM 0.26.0 on an H100."""

import json
import re

import pytest
from support import DATA, attnsweep
from typer.testing import CliRunner

from attnsweep.cli.app import app
from attnsweep.engines.explain import explain
from attnsweep.engines.known import WORDINGS
from attnsweep.engines.verify import verify
from attnsweep.engines.vllm.evidence import EVIDENCE
from attnsweep.engines.vllm.log import compilations, effective
from attnsweep.logs.failures import diagnose
from attnsweep.logs.lines import Log

USUAL = {
    "kv_cache": "fp8",
    "torch_compile": "on",
    "cuda_graphs": "full",
    "async_scheduling": "on",
    "model_runner": "v2",
}
SPECULATING = {
    "speculation": "ngram",
    "cuda_graphs": "piecewise",
    "async_scheduling": "off",
    "model_runner": "v1",
}


def captured(name):
    return (DATA / "logs" / f"{name}.log").read_bytes().decode()


def values(text):
    return {name: evidence.value for name, evidence in explain(Log.parse(text), "log").effective.items()}


@pytest.mark.parametrize(
    ("name", "status", "ran"),
    [
        (
            "flash_attn-fp8",
            "ok",
            USUAL | {"attention": "flash_attn", "flash_attn_version": "3", "kv_scales": "none"},
        ),
        ("flash_attn-fp8-enforce-eager", "ok", USUAL | {"cuda_graphs": "off", "torch_compile": "off"}),
        (
            "flashinfer-fp8",
            "ok",
            USUAL | {"attention": "flashinfer", "decode_kernel": "xqa", "kv_capacity_tokens": "147456"},
        ),
        ("flashinfer-fp8-no-xqa", "ok", USUAL | {"decode_kernel": "flashinfer-native"}),
        ("flashinfer-fp8-ngram", "degraded", USUAL | SPECULATING),
        ("flash_attn-fp8_e5m2-refused", "unsupported", {}),
    ],
)
def test_a_real_log_shows_what_ran(name, status, ran):
    assert explain(Log.parse(captured(name)), "log").status == status
    assert ran.items() <= values(captured(name)).items()


def test_losing_xqa_without_asking_is_degraded():
    findings = verify(
        EVIDENCE, {"attention": "flashinfer"}, effective(Log.parse(captured("flashinfer-fp8-no-xqa")))
    )
    assert [(finding.severity, finding.setting) for finding in findings] == [("degraded", "decode_kernel")]


def test_a_finding_quotes_its_line():
    text = captured("flashinfer-fp8-ngram")
    (finding,) = explain(Log.parse(text), "log").findings
    line = text.split("\n")[int(re.search(r"log line (\d+)", finding.message)[1]) - 1]
    assert "setting cudagraph_mode=PIECEWISE" in line
    assert "is not supported with spec-decode" in finding.message


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"2026-01-02T03:04:05.678901234Z {line}",
        lambda line: f"vllm-1  | \x1b[1;36m{line[:21]}\x1b[0;0m{line[21:]}\r",
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
    ],
    ids=["docker", "compose-with-colour", "json-file"],
)
def test_timestamps_and_colour_change_nothing(dress):
    text = captured("flashinfer-fp8-ngram")
    assert values("\n".join(map(dress, text.split("\n")))) == values(text)


def test_missing_evidence_is_unverified_and_never_a_match():
    # Newer releases name a chosen backend only at DEBUG.
    quiet = re.sub(r".*Using AttentionBackendEnum.*\n", "", captured("flash_attn-fp8"))
    assert values(quiet)["attention"] == "flash_attn"
    silent = re.sub(r".*Using FlashAttention version.*\n", "", quiet)
    assert "attention" not in values(silent)
    assert explain(Log.parse(silent), "log").status == "unverified"


def test_a_draft_model_on_another_backend_is_degraded():
    text = captured("flashinfer-fp8-ngram").replace("method='ngram'", "method='draft_model'")
    text += (
        "INFO 01-01 00:00:00 [cuda.py:1] Using FLASH_ATTN attention backend out of potential backends: []\n"
    )
    (finding,) = verify(EVIDENCE, {"draft_attention": "flashinfer"}, effective(Log.parse(text)))
    assert (finding.severity, "ran flash_attn" in finding.message) == ("degraded", True)


def test_compilation_while_serving_is_seen():
    assert "rejection_greedy_sample_kernel" in compilations(Log.parse(captured("flashinfer-fp8-ngram")))


def test_a_checkpoint_without_scales_is_a_warning_and_no_failure():
    text = (
        captured("flash_attn-fp8").replace("quantization=None", "quantization=fp8").replace("=dummy", "=auto")
    )
    text += "WARNING 01-01 00:00:00 [kv_cache.py:1] Using KV cache scaling factor 1.0 for fp8_e4m3.\n"
    found = explain(Log.parse(text), "log")
    assert (found.failure, found.effective["kv_scales"].value) == (None, "none")
    assert any("accuracy may drop" in finding.message for finding in found.findings)


@pytest.mark.parametrize(
    ("line", "kind", "advice"),
    [
        (
            "RuntimeError: BatchDecodeWithPagedKVCache failed to dispatch data type Byte",
            "fp8_cache_as_bytes",
            "16-bit",
        ),
        (
            "AssertionError: First input (bf16) and second input (uint8) must have the same dtype!",
            "no_fp8_prefill",
            "16-bit",
        ),
        ("The capital is" + "!" * 80, "collapse", "dynamic scales"),
        (
            "ERROR 01-01 00:00:00 engine.py:1] Engine iteration timed out.",
            "engine_timeout",
            "VLLM_RPC_TIMEOUT",
        ),
        ("aiohttp.http_exceptions.TransferEncodingError: 400", "died_mid_stream", "Upgrade"),
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
            "out_of_memory",
            "--gpu-memory",
        ),
        (
            "ValueError: To serve the model's max seq len (131072), 16 GiB KV cache is needed",
            "context",
            "Shorten",
        ),
        ("ValueError: Selected backend is not valid for this configuration.", "refused", "another backend"),
        ("OSError: You are trying to access a gated repo.", "gated_model", "HF_TOKEN"),
        (
            "OSError: a/b is not a local folder and is not a valid model identifier",
            "missing_model",
            "name or path",
        ),
        (
            "RuntimeError: Could not find nvcc and default cuda_home doesn't exist",
            "missing_nvcc",
            "CUDA_HOME",
        ),
        ("OSError: [Errno 98] Address already in use", "port_taken", "another port"),
        ("vllm: error: unrecognized arguments: --nope", "bad_flag", "--help"),
        ("RuntimeError: Failed to infer device type", "no_gpu", "doctor"),
    ],
    ids=lambda value: value[:18],
)
def test_the_root_cause_is_named_and_not_the_last_line(line, kind, advice):
    failure = diagnose(
        Log.parse(f"starting\n{line}\nvllm.engine.AsyncEngineDeadError: Task finished unexpectedly"), WORDINGS
    )
    assert (failure.kind, failure.line) == (kind, 2)
    assert advice in failure.advice


def test_an_unknown_failure_shows_the_first_real_error_and_the_log():
    log = Log.parse(
        "Traceback:\n  File x\nKeyError: 'rope'\nRuntimeError: Engine core initialization failed."
    )
    assert (
        diagnose(log, WORDINGS).describe("out/server.log")
        == """The server failed (out/server.log line 3: "KeyError: 'rope'")."""
    )


def test_the_command_prints_json_and_refuses_what_is_no_log(tmp_path):
    printed = json.loads(attnsweep("explain", DATA / "logs" / "flashinfer-fp8.log", "--json"))
    assert printed["effective"]["decode_kernel"] == "xqa"
    (tmp_path / "notes.txt").write_text("hello")
    assert "not the log of" in attnsweep("explain", tmp_path / "notes.txt", code=2)
    (tmp_path / "other.log").write_text("server_args=ServerArgs(model_path='m')\nvLLM is not installed\n")
    assert json.loads(attnsweep("explain", tmp_path / "other.log", "--json"))["engine"] == "sglang"


def test_doctor_says_what_can_run():
    assert "run vLLM sweeps" in attnsweep("doctor")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_piped_log_reads_as_its_file_does(encoding):
    log = DATA / "logs" / "flashinfer-fp8.log"
    from_file = CliRunner().invoke(app, ["explain", str(log), "--json"])
    piped = CliRunner().invoke(app, ["explain", "-", "--json"], input=log.read_text().encode(encoding))
    assert json.loads(piped.stdout)["effective"] == json.loads(from_file.stdout)["effective"] != {}
