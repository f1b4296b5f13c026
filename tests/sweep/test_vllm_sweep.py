"""The vLLM engine from runner file to report, with a stand-in for the `vllm` command."""

import json

import pytest
from in_process import swept
from support import SERVER, WORKLOAD, attnsweep, by, make_importable, summary

from attnsweep.config.runner import load_runner
from attnsweep.measuring.inputs import prepare
from attnsweep.report.analysis import analyse
from attnsweep.report.csvfiles import profile_records
from attnsweep.report.document import to_markdown
from attnsweep.report.pages.profiles import gaps
from attnsweep.report.plots.profiles import gap_plot
from attnsweep.schema.notes import sentences
from attnsweep.store.folder import open_run


def test_each_cell_gets_the_status_that_its_log_proves(vllm_runner, tmp_path):
    make_importable(tmp_path)
    matrix = {
        "attention": "flashinfer",
        "kv_cache": "fp8",
        "speculation": [False, {"method": "ngram", "acceptance_length": 2.26}],
        "cuda_graphs": True,
    }
    output = attnsweep("run", vllm_runner(matrix=matrix), "--out", tmp_path / "out")
    rows = by("speculation", tmp_path / "out")
    assert (rows["off"]["status"], rows["ngram"]["status"]) == ("ok", "degraded")
    assert "Asked for CUDA graphs full, ran piecewise" in rows["ngram"]["notes"]
    assert float(rows["ngram"]["acceptance_length"]) == pytest.approx(2.26, abs=0.05)
    assert rows["ngram"]["set_acceptance_length"] == "2.26"
    assert (rows["off"]["dummy_weights"], rows["off"]["output_check"]) == ("yes", "not checked")
    assert "dummy weights" in output
    assert "async_scheduling on -> off" in (tmp_path / "out" / "comparisons.csv").read_text()
    assert all("preloaded: True" in log.read_text() for log in tmp_path.glob("out/launches/*/server.log"))


def test_the_warm_parent_hashes_a_library_once_for_all_launches(vllm_runner, tmp_path):
    make_importable(tmp_path)
    (runtime := tmp_path / "triton" / "runtime").mkdir(parents=True)
    (runtime.parent / "__init__.py").touch()
    source = f"import os\ndef triton_key(): os.mkdir(os.path.join({str(tmp_path)!r}, f'key-{{os.getpid()}}'))"
    (runtime / "cache.py").write_text(source)
    runner = vllm_runner(matrix={"attention": "flashinfer", "kv_cache": "fp8"}, launches=2)
    attnsweep("run", runner, "--out", tmp_path / "out")
    assert len(list(tmp_path.glob("key-*"))) == 1


def test_a_warm_up_has_short_replies_unless_a_search_reads_its_rate(vllm_runner):
    lengths = {"input_len": 40, "output_len": 200}
    workloads = {
        "fixed": lengths | {"concurrency": 2, "steady": False},
        "searched": lengths | {"limits": {"p99_ttft_ms": 500}},
    }
    runner = load_runner(str(vllm_runner(workloads=workloads)))
    (prompts,) = set(prepare(runner, runner.suite.cells).prompts.values())
    found = [{(each.input_len, each.output_len) for each in prompts.warm_up(p)} for p in runner.suite.points]
    assert found == [{(40, 32)}, {(40, 200)}]


def test_an_unsupported_cell_is_launched_once_and_does_not_fail_the_command(vllm_runner, tmp_path):
    runner = vllm_runner(matrix={"attention": "flash_attn", "kv_cache": ["fp8", "fp8_e5m2"]}, launches=2)
    assert "Starting it plainly" in attnsweep("run", runner, "--out", tmp_path / "out")
    assert [(row["status"], row["launches"]) for row in summary(tmp_path / "out")] == [
        ("ok", "2"),
        ("unsupported", "0"),
    ]
    records = [json.loads(path.read_text()) for path in tmp_path.glob("out/launches/*/launch.json")]
    assert [record["forked"] for record in records] == [False] * 3
    attnsweep("run", runner, "--out", tmp_path / "out", "--only", "kv_cache=fp8_e5m2", code=3)
    assert "To serve" not in (tmp_path / "out" / "report.md").read_text()


def test_another_backend_than_was_asked_for_is_a_mismatch(vllm_runner, tmp_path):
    runner = vllm_runner(
        matrix={"attention": "flashinfer", "kv_cache": "fp8"}, env={"FAKE_LOG": "flash_attn-fp8"}
    )
    attnsweep("run", runner, "--out", tmp_path / "out", code=1)
    (row,) = summary(tmp_path / "out")
    assert row["status"] == "mismatch"
    assert "Using AttentionBackendEnum.FLASH_ATTN backend" in row["notes"]


def test_a_server_that_dies_only_on_a_long_prompt_is_found(vllm_runner, tmp_path):
    runner = vllm_runner(
        matrix={"attention": "flash_attn", "kv_cache": "fp8"},
        args={"scripted-fault": "long-prompt"},
        checks=True,
        env={"FAKE_LOG": "flash_attn-fp8"},
    )
    attnsweep("run", runner, "--out", tmp_path / "out", code=1)
    assert "has no FP8 path" in summary(tmp_path / "out")[0]["notes"]


TWO_POINTS = {"w": WORKLOAD | {"concurrency": [1, 2], "requests": 2, "steady": True}}


def test_each_cell_is_profiled_once_and_its_gap_is_in_the_report(vllm_runner, tmp_path, capfd):
    matrix = {"attention": ["flash_attn", "flashinfer"], "kv_cache": "fp8"}
    slow = {"gap-ms": 30}  # a busy host would get a quicker reply in one read, which shows no steps
    env = {"FAKE_PROFILER": "slow"}  # 100 times, so that no profiled step is shorter than those gaps
    runner = vllm_runner(
        matrix=matrix, workloads=TWO_POINTS, args=slow, env=env, profile="keep", launches=2, fork=False
    )
    results = swept(runner, out := tmp_path / "out")
    us = {tuple(r.values())[:4]: r["us_per_step"] for r in profile_records(results)}
    assert us["flash_attn/fp8", "w/c1", "decode", "attention"] == pytest.approx(134_100, abs=100)
    assert us["flashinfer/fp8", "w/c2", "mixed", "idle"] == pytest.approx(1_932_600, abs=100)
    assert capfd.readouterr().err.count(": profiling w/c2") == 2
    for launch in (stored.launch for stored in open_run(out).launches):
        assert bool(launch.profiles) == ("--profiler-config" in launch.command) == (launch.block == 1)
        assert all(window.step_mix.tokens == 14 for window in launch.windows)
    assert len(list(out.glob("launches/block1-*/traces/w-c*/rank0.pt.trace.json.gz"))) == 4
    explained = analyse(results).token_gaps
    page = to_markdown([gaps(explained, gap_plot(explained, "caption"))])
    assert all(
        part in page
        for part in ("plots/gaps.png", "For FlashInfer against FlashAttention", "| w, ", "| unexplained |")
    )


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": {"FAKE_PROFILER": "die"}}, "profiler failed"),
        ({"env": {"FAKE_PROFILER": "silent"}}, "wrote no trace"),
        ({"env": {"FAKE_PROFILER": "damaged"}}, "cut short"),
        ({"engine": "command", "command": [*SERVER, "--port", "{port}"], "executable": None}, "no profiler"),
    ],
)
def test_a_profile_that_fails_costs_no_measurement(vllm_runner, tmp_path, keys, cause):
    matrix = None if "command" in keys else {"attention": "flashinfer", "kv_cache": "fp8"}
    (row,) = swept(vllm_runner(matrix=matrix, profile=True, fork=False, **keys), tmp_path / "out").rows
    assert (row.status, row.total("completed"), row.profile) == ("ok", 4, None)
    assert cause in " ".join(sentences(row.cell.notes))
    assert not list(tmp_path.glob("out/launches/*/traces"))


def test_a_run_begun_without_profiles_resumes_with_them(vllm_runner, tmp_path):
    keys = {"matrix": {"attention": "flashinfer", "kv_cache": "fp8"}, "fork": False}
    swept(vllm_runner(**keys), tmp_path / "out")
    (row,) = swept(vllm_runner(**keys, launches=2, profile=True), tmp_path / "out").rows
    assert [bool(each.step_mix) for each in row.observations] == [True, True]
    assert row.profile.graph_limit.tokens == 128
