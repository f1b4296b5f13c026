"""Where draft acceptance comes from, and what a sweep makes of it."""

import json
from statistics import fmean

import numpy as np
import pytest
from in_process import swept
from support import SHAPE, write_runner

from attnsweep.base.errors import UserError
from attnsweep.client.forcing import completion_ids, prompt_ids
from attnsweep.compare.break_even import break_evens
from attnsweep.compare.winners import answers
from attnsweep.config import runner as runners
from attnsweep.engines.known import ENGINES
from attnsweep.measuring.inputs import prepare
from attnsweep.report.csvfiles import summary_records
from attnsweep.workloads.datasets.typical import ngram_steps

ONE = {"concurrency": 1, "requests": 2, "input_len": 200, "output_len": 64}
AGENT = {"dataset": "agent", "turns": 2} | ONE
SIMULATED = {"method": "ngram", "acceptance_length": 2.26}


@pytest.fixture
def runner(vllm_runner):
    def write(speculation="ngram", workloads=None, **keys):
        matrix = {"attention": "flashinfer", "kv_cache": "fp8", "speculation": ["off", speculation]}
        return vllm_runner(matrix=matrix, workloads=workloads or {"w": {"dataset": "text"} | ONE}, **keys)

    return write


def load_runner(path):
    return runners.load_runner(str(path))


def speculation_of(path):
    return load_runner(path).suite.cells[-1].setup.speculation


def test_with_dummy_weights_ngram_wins_an_edit_and_loses_prose_and_random_tokens(runner, tmp_path):
    workloads = {name: {"dataset": name} | ONE for name in ("text", "edit", "random")}
    path = runner(workloads=workloads, args={"gap-ms": 4}, env={"FAKE_VERIFY_MS": "6"}, side_by_side=False)
    results = swept(path, tmp_path / "out")
    assert {row.status for row in results.rows} == {"ok"}
    assert [each.leader.cell.labels["speculation"] for each in answers(results)] == ["off", "ngram", "off"]
    text, edit, random = break_evens(results)
    assert 1.0 == random.had < text.had < 1.3 < 2.2 < edit.had
    assert [each.length.value for each in (text, edit, random)] == pytest.approx([1.5] * 3, rel=0.25)
    lines = [each for each in summary_records(results) if each["break_even_acceptance"]]
    assert [each["acceptance_from"] for each in lines] == ["forced"] * 3
    assert [(each.subject, each.causes[0].code) for each in results.notes] == [("random", "no_text_to_force")]


def test_a_simulated_acceptance_is_measured_and_never_wins(runner, tmp_path):
    path = runner(
        SIMULATED | {"name": "fast"}, {"w": ONE | {"output_len": 8}}, env={"FAKE_SIMULATED": "--ttft-ms 1"}
    )
    results = swept(path, tmp_path / "out")
    plain, simulated = results.rows
    assert simulated.mean("output_throughput") > plain.mean("output_throughput")
    assert [(each.leader, each.rivals) for each in answers(results)] == [(plain, [])]


def test_the_forced_cell_is_deployed_as_a_plain_one(runner):
    setup, vllm = load_runner(runner()).suite.cells[-1].setup, ENGINES["vllm"]
    launched = vllm.command(
        setup, prepare(run := load_runner(runner()), run.suite.cells).needs["flashinfer/fp8/ngram"], 1
    )
    assert "--enable-trace-replay" in launched.argv
    assert "synthetic" not in launched.shell_line()
    assert "trace-replay" not in vllm.plain_command(setup, launched)


@pytest.mark.parametrize(
    ("given", "workload", "length"),
    [
        (SIMULATED | {"acceptance_length": 1.5}, ONE, 1.5),
        ("ngram", AGENT, 2.26),
        ({"method": "draft_model", "model": SHAPE}, ONE, 2.26),
    ],
)
def test_acceptance_is_simulated_where_it_is_set_or_no_text_can_give_it(runner, given, workload, length):
    speculation = speculation_of(runner(given, {"w": workload}))
    assert (speculation.forced, speculation.acceptance_length) == (False, length)


@pytest.mark.parametrize("workload", [ONE, AGENT])
@pytest.mark.parametrize(
    "keys", [{"matrix": {"speculation": ["off", "ngram"]}}, {"matrix": {}, "args": {"spec-method": "ngram"}}]
)
def test_speculation_on_random_tokens_is_refused_with_trained_weights(tmp_path, workload, keys):
    trained = {"engine": "vllm", "command": None, "model": "some/model"} | keys
    with pytest.raises(UserError, match=r"workloads\.w.*random tokens.*dataset: text"):
        load_runner(write_runner(tmp_path, workloads={"w": workload}, **trained))
    text = load_runner(write_runner(tmp_path, workloads={"w": ONE | {"dataset": "text"}}, **trained))
    assert not any(cell.setup.speculation and cell.setup.speculation.forced for cell in text.suite.cells)


def test_a_simulation_in_the_users_own_flag_is_known_for_one(tmp_path):
    config = {
        "method": "ngram",
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_rates": [0.5, 0.25],
    }
    keys = {"engine": "vllm", "command": None, "model": "some/model", "matrix": {}}
    (cell,) = load_runner(write_runner(tmp_path, args={"speculative-config": config}, **keys)).suite.cells
    assert ENGINES["vllm"].simulated_acceptance(cell.setup) == 1.75


@pytest.mark.parametrize("endpoint", ["completions", "chat"])
def test_a_recorded_reply_is_the_completion_and_random_tokens_make_up_its_length(runner, tmp_path, endpoint):
    turns = [{"role": "user", "content": "Say it."}, {"role": "assistant", "content": "Light is refracted."}]
    (file := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": turns}))
    workload = {"dataset": "prompts", "path": str(file), "output_len": 16, "endpoint": endpoint}
    loaded = load_runner(runner(workloads={"w": workload | {"concurrency": 1, "requests": 1}}))
    inputs, (point,) = prepare(loaded, loaded.suite.cells), loaded.suite.points
    prompts = inputs.prompts["flashinfer/fp8/ngram"]
    (request,), tokenizer = prompts.timed(point), prompts.tokenizer
    completion, prompt = completion_ids(request, tokenizer), prompt_ids(point.workload, request, tokenizer)
    assert len(completion) == 16
    assert tokenizer.decode(completion).startswith("Light is refracted.")
    assert (tokenizer.decode(prompt), prompt[-1] == 2) == ("Say it.", endpoint == "chat")
    assert [each.causes[0].figures for each in inputs.notes if each.subject == "w"] == [{"share": 11 / 16}]


@pytest.mark.parametrize("seed", range(4))
def test_one_timed_passage_accepts_as_much_as_the_text_does_on_average(runner, seed):
    def steps(requests):
        chat = {"dataset": "text", "input_len": 1024, "output_len": 256, "concurrency": 1}
        loaded = runners.load_runner(str(runner(workloads={"w": chat | {"requests": requests}}, seed=seed)))
        (prompts,) = set(prepare(loaded, loaded.suite.cells).prompts.values())
        return fmean(ngram_steps(each.prompt, each.reply) for each in prompts.samples["w/c1"].requests)

    assert steps(1) == pytest.approx(steps(200), rel=0.015)  # by chance they differ by 4% or so


@pytest.mark.parametrize(
    ("completion", "steps"),
    [([7, 8, 9, 10, 11], 4), ([1, 2, 3, 4, 5, 6], 2), ([1, 2, 3, 9, 5, 6], 4)],
)
def test_a_step_gives_the_drafts_that_match_and_one_token_more(completion, steps):
    assert ngram_steps(np.arange(1, 7), np.array(completion)) == steps
