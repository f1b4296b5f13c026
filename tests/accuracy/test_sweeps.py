"""Whole sweeps of servers whose drift is known."""

import json
import math

import pytest
from in_process import swept
from msgspec.structs import replace
from support import SHAPE, WORKLOAD, attnsweep, by, write_runner

from attnsweep.base.errors import UserError
from attnsweep.base.programs import package_versions
from attnsweep.config.runner import load_runner
from attnsweep.machine.gpu import Cards
from attnsweep.report.plots.accuracy import speed_against_kl
from attnsweep.schema.suite import Checks
from attnsweep.store.folder import open_run
from attnsweep.sweep import grouping

SMALL = {"prompts": 8, "output_len": 16, "sampled_prompts": 1, "sampled_len": 8}
SHARE = pytest.approx(1, abs=0.1)  # of the made-up model's KL, that its top 20 show
WORSE_BY_27 = math.log(1.27)


@pytest.fixture
def trained(vllm_runner, tmp_path, bpe):
    """A stand-in for vLLM with a checkpoint, and a variant for each set of the scripted server's flags."""
    (model := tmp_path / "model").mkdir()
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = sizes | {"model_type": "llama", "vocab_size": 2000, "max_position_embeddings": 4096}
    (model / "config.json").write_text(json.dumps(config))
    (model / "tokenizer.json").symlink_to(bpe.name)
    (installed := tmp_path / "vllm-0.dist-info").mkdir()

    def runner(variants, release="0.36.0", **keys):
        (installed / "METADATA").write_text(f"Name: vllm\nVersion: {release}\n")
        usual = {
            "model": str(model),
            "matrix": {
                "attention": "flash_attn",
                "v": {name: {"args": each} for name, each in variants.items()},
            },
            "args": {"output": "right"},
            "env": {"FAKE_LOG": "flash_attn-fp8"},
            "fork": False,
            "checks": SMALL,
        }
        return vllm_runner(**usual | keys)

    return runner


def test_forced_decoding_finds_drift_by_length_and_what_prefill_would_miss(trained, tmp_path):
    variants = {
        "plain": {},
        "long": {"drift": 0.04, "drift-after": 100, "drift-in-decode-only": True},
        "unforced": {"drift": 0.04, "drift-in-decode-only": True, "enable-trace-replay": False},
        "forgetful": {"remembers": 50},
    }
    workloads = {"short": WORKLOAD, "long": WORKLOAD | {"input_len": 400}}
    results = swept(trained(variants, workloads=workloads), tmp_path / "out")

    plain, long, unforced, forgetful = (cell.output for cell in results.cells)
    assert [each.prompt_len for each in long.drift] == [16, 400]
    assert (long.drift[0].kl.value, long.drift[1].kl.value / 0.04) == (0, SHARE)
    assert (long.bars, [row.contends for row in results.rows]) == (["over max_kl"], [1, 1, 0, 0, 1, 1, 0, 0])
    assert [(each.method, each.kl.value) for each in unforced.drift] == [("prefill", 0)] * 2
    assert [each.kl.value for each in plain.floor] == [0, 0]
    assert forgetful.flips[0].reference_score > 0.5 > forgetful.flips[0].score
    assert "worse at retrieval" in forgetful.bars
    assert (
        "prefill only" in attnsweep("report", tmp_path / "out") + (tmp_path / "out" / "report.md").read_text()
    )
    assert (tmp_path / "out" / "plots" / "accuracy.png").exists()
    (picture,) = speed_against_kl(results)
    assert "KL's 95% intervals are over prompts. Speed has no intervals." in picture.caption
    assert "so no intervals" not in picture.caption
    assert (
        "--enable-trace-replay"
        not in (tmp_path / "out" / "report.md").read_text().partition("To serve")[2][:400]
    )


def test_only_launches_that_are_forced_get_the_flag_and_an_older_vllm_never(trained, tmp_path):
    swept(trained({"a": {}, "b": {"drift": 0.01}}, launches=2), tmp_path / "new")
    flagged = {
        (each.launch.cell[-1], each.launch.block): each.launch.command.count("--enable-trace-replay")
        for each in open_run(tmp_path / "new").launches
    }
    assert flagged == {("a", 0): 1, ("b", 0): 1, ("a", 1): 1, ("b", 1): 0}

    package_versions.cache_clear()
    older = swept(trained({"a": {}, "b": {"drift": 0.01}}, release="0.26.0"), tmp_path / "old")
    assert not any("--enable-trace-replay" in cell.command for cell in older.cells)
    assert [(each.method, each.kl.value / 0.01) for each in older.cells[1].output.drift] == [
        ("prefill", SHARE)
    ]


def test_servers_that_share_a_gpu_wait_for_a_reference_from_outside_the_matrix(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(Cards, "free_bytes", lambda _: 40 << 30)
    monkeypatch.setattr(grouping, "usable_cores", lambda: 16)
    monkeypatch.setattr(grouping, "free_host_bytes", lambda: 128 << 30)
    matrix = {"attention": "flash_attn", "kv_cache": "fp8", "--gap-ms": [1, 2]}
    results = swept(trained({}, matrix=matrix), tmp_path / "out")
    assert [(cell.output.verdict, len(cell.output.floor)) for cell in results.cells] == [("passed", 1)] * 2
    assert [each.launch.neighbours for each in open_run(tmp_path / "out").launches] == [3] * 4


def test_a_cell_that_is_run_later_decodes_the_stored_completions(tmp_path):
    runner = write_runner(
        tmp_path, "--output right --drift {kl}", matrix={"kl": [0, 0.01, 0.02]}, accuracy=SMALL
    )
    attnsweep("run", runner, "--out", out := tmp_path / "out", "--only", "kl=0.01")
    attnsweep("run", runner, "--out", out, "--set", "accuracy.max_kl=0.015")

    assert sum(bool(each.launch.probes and each.launch.probes.wrote) for each in open_run(out).launches) == 1
    rows = by("cell", out)
    assert [(row["output_check"], row["kl_method"]) for row in rows.values()] == [
        (verdict, "prefill only") for verdict in ("reference", "passed", "inaccurate")
    ]
    assert [float(rows[f"kl={kl}"]["kl"]) / kl for kl in (0.01, 0.02)] == [SHARE] * 2


def test_a_server_that_scores_nothing_is_compared_on_its_greedy_completions(tmp_path):
    flags = "--output right --no-echo --max-logprobs 5 --drift {kl}"
    results = swept(write_runner(tmp_path, flags, matrix={"kl": [0, 0.01]}, accuracy=SMALL), tmp_path / "out")
    output = results.cells[1].output
    assert [(each.method, each.perplexity_ratio) for each in output.drift] == [("greedy", None)]
    assert 0.005 < output.drift[0].kl.value <= 0.01
    assert output.flips[0].score == output.flips[0].reference_score > 0.5


def test_a_files_own_prompts_are_used_and_not_stored(tmp_path):
    prompts = [{"prompt": f"the private question number {'very ' * at}long"} for at in range(12)]
    (path := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, prompts)))
    workload = {"dataset": "prompts", "path": str(path), "output_len": 4, "concurrency": 1, "requests": 2}
    runner = write_runner(
        tmp_path,
        "--output right --drift {kl}",
        matrix={"kl": [0, 0.01]},
        workloads={"own": workload, "again": workload | {"concurrency": 2}},
        accuracy=SMALL,
    )
    (drift,) = swept(runner, tmp_path / "out").cells[1].output.drift
    assert (drift.own_prompts, drift.workloads, drift.prompts) == (True, ["own", "again"], 8)
    assert not any(b"private" in each.read_bytes() for each in (tmp_path / "out").glob("launches/*/*.json"))


def test_the_fastest_cell_with_27_per_cent_more_perplexity_is_neither_recommended_nor_passed(tmp_path):
    variants = {"sound": {"args": {"gap-ms": 8}}, "worse": {"args": {"gap-ms": 1, "drift": WORSE_BY_27}}}
    lenient = {"max_logprob_distance": 9, "max_loss_increase": 9, "min_top5_agreement": 0}
    runner = write_runner(
        tmp_path,
        "--output right",
        matrix={"side": variants},
        gate={"axis": "side", "confirm": False},
        accuracy=SMALL | lenient | {"prompts": 32},
    )
    said = attnsweep("run", runner, "--out", out := tmp_path / "out")

    rows = by("side", out)
    assert float(rows["worse"]["output_throughput"]) > float(rows["sound"]["output_throughput"])
    assert float(rows["worse"]["perplexity_ratio"]) == pytest.approx(1.27, abs=0.08)
    assert (rows["worse"]["status"], rows["worse"]["flags"]) == ("ok", "over max_kl")
    assert "use sound." in said
    assert "over limit" in attnsweep("gate", out, code=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"accuracy": {"max_kl": 0}}, r"accuracy\.max_kl.*a number above 0"),
        ({"accuracy": {"maxkl": 0.1}}, "line .*Did you mean 'max_kl'"),
        ({"accuracy": {"tasks": "gsm8k,ifeval"}}, r"accuracy\.tasks.*a list such as"),
        ({"accuracy": {"tasks": ["mine.yaml"]}}, r"accuracy\.tasks.*no file 'mine.yaml'"),
        ({"accuracy": {"task_questions": 5}}, "no effect without `tasks`"),
        ({"accuracy": {"prompts": 4}, "checks": {"prompts": 8}}, r"accuracy\.prompts.*Keep one"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        load_runner(str(write_runner(tmp_path, model=SHAPE, **keys)))


def test_the_keys_of_checks_are_those_of_accuracy(tmp_path):
    runner = write_runner(
        tmp_path, checks={"prompts": 4, "max_loss_increase": 0.5}, accuracy={"max_kl": 0.05}
    )
    checks = load_runner(str(runner)).suite.checks
    assert (checks.prompts, checks.max_loss_increase, checks.max_kl) == (4, 0.5, 0.05)
    assert not load_runner(str(runner), ["accuracy=off"]).suite.checks.enabled


def test_a_run_that_began_with_smaller_samples_goes_on_with_them(tmp_path):
    runner = load_runner(str(write_runner(tmp_path, accuracy={"long_prompts": 9})))
    begun = replace(runner.suite, checks=Checks(prompts=16, long_prompts=4, output_len=32))
    assert runner.continuing(begun).suite.checks == Checks(prompts=16, long_prompts=9, output_len=32)
