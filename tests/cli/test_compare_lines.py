"""The runner that `compare` makes of its lines."""

import shlex

import pytest
from msgspec.structs import replace
from support import SHAPE

from attnsweep.base.errors import UserError
from attnsweep.cli.load.flags import parse
from attnsweep.cli.load.workload import load_of, workload_of
from attnsweep.cli.run_comparison import Request, read_request
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import Needs

VLLM = f"vllm serve {SHAPE}"
LLAMA = "llama-server -m m.gguf"


def suite_of(*serve, versions=(), images=(), bench=None, settings=()):
    request = Request(list(serve), list(versions), list(images), [bench] if bench else [], list(settings))
    return read_request(request).runner.suite


def test_what_the_lines_share_is_written_once_and_the_rest_is_verified(monkeypatch):
    monkeypatch.setenv("SEQS", "8")
    runner = read_request(
        Request(
            [
                f"A=1 {VLLM} --port 9000 --max_num_seqs=$SEQS --api-key sk-1 --kv-cache-dtype fp8",
                f"A=1 MINE='x y' python -m vllm.entrypoints.openai.api_server --model {SHAPE} \\\n"
                "  --max-num-seq 8 --host 0.0.0.0 --attention-backend FLASHINFER --enforce-eager | tee log",
            ],
            *[[]] * 4,
        )
    ).runner
    assert runner.document["env"] == {"A": "1"}
    assert runner.document["matrix"]["serve"] == {
        "baseline": {"args": {"--kv-cache-dtype": "fp8"}},
        "candidate": {
            "args": {"--attention-backend": "FLASHINFER", "--enforce-eager": True},
            "env": {"MINE": "x y"},
        },
    }
    baseline, candidate = (cell.setup for cell in runner.suite.cells)
    engine, needs = engine_of(baseline), Needs(2048, 1, False, False)
    assert engine.command(baseline, needs, 1).argv[10:] == [
        *("--load-format", "dummy", "--max-num-seqs", "8", "--kv-cache-dtype", "fp8")
    ]
    assert engine.evidence.asked(baseline, needs)["kv_cache"] == "fp8"
    asked = engine.evidence.asked(candidate, needs)
    assert (asked["attention"], asked["cuda_graphs"]) == ("flashinfer", "off")


def test_a_config_file_is_read_under_the_lines_own_flags(tmp_path):
    (config := tmp_path / "c.yaml").write_text(f"model: {SHAPE}\nport: 1\nmax-model-len: 4096\nseed: 1\n")
    cells = suite_of(f"vllm serve --config {config}", f"vllm serve --config {config} --seed 2").cells
    assert [(each.setup.args["--max-model-len"], each.setup.args["--seed"]) for each in cells] == [
        (4096, 1),
        (4096, 2),
    ]


def test_several_builds_are_gated_for_each_line():
    suite = suite_of(VLLM, f"{VLLM} --enforce-eager", versions=["0.35.0", "0.36.0"])
    assert suite.gate.axis == "version"
    assert suite.axes == {"version": ["0.35.0", "0.36.0"], "serve": ["command1", "command2"]}
    suite = suite_of(VLLM, VLLM, VLLM, images=["vllm/vllm-openai:v0.36.0"])
    assert suite.axes == {suite.gate.axis: ["baseline", "candidate1", "candidate2"]}
    assert {cell.setup.image for cell in suite.cells} == {"vllm/vllm-openai:v0.36.0"}


def test_llama_servers_flags_reach_it_as_they_were_given():
    setup = suite_of(f"{LLAMA} -c 4096 -np 2 -ngl -1 --no-mmap --port 8080 -fa off", LLAMA).cells[0].setup
    line = shlex.join(engine_of(setup).command(setup, Needs(100, 8, False, False), 1).argv)
    assert "--port 1 --parallel 2 --ctx-size 4096 " in line
    assert line.endswith("-ngl -1 --no-mmap --flash-attn off")


@pytest.mark.parametrize(
    "flags",
    [
        "--random-input-len 100 --random-range-ratio 0.2 --max-concurrency 4 --num-prompts 9 --top-p 0.5",
        "--dataset-name prefix_repetition --request-rate 3 --burstiness 0.5 --top-k 3 --ignore-eos --steady",
        "--dataset-name custom --dataset-path FILE --backend openai-chat --request-rate 2 --burstiness inf",
        "--dataset-name agent --turns 2:3 --think-time 0:1.5 --max-concurrency 2 --duration 5",
    ],
)
def test_a_bench_line_sends_what_load_would(flags, tmp_path):
    (file := tmp_path / "p.jsonl").write_text('{"prompt": "a"}\n')
    flags = flags.replace("FILE", str(file))
    [point], parsed = suite_of(VLLM, VLLM, bench=f"vllm bench serve {flags}").points, parse(flags.split())
    wanted = workload_of(parsed)
    repeat = wanted.repeat and bool(wanted.path)
    assert point.workload == replace(wanted, body={"temperature": 0} | wanted.body, repeat=repeat)
    assert point.load == load_of(parsed)


def test_a_bench_line_with_no_cap_sends_all_at_once():
    suite = suite_of(VLLM, VLLM, bench="--num-prompts 20 --seed 3 --goodput ttft:50 --num-warmups 2")
    [point] = suite.points
    assert (point.load.concurrency, point.warmups, point.goodput_ms, suite.seed) == (20, 2, {"ttft": 50}, 3)


@pytest.mark.parametrize(
    ("bench", "named"),
    [
        ("--header a=b --plot-timeline", "(?s)--header.*--plot-timeline"),
        ("--ramp-up-strategy linear", "--ramp-up-strategy"),
        ("--result-filename x.json", "--result-filename"),
        ("--endpoint /generate", "--endpoint /generate"),
        ("--metric-percentiles 99.9", "--metric-percentiles"),
        (
            """--dataset-name custom --dataset-path x --chat-template-kwargs '{"a": 1}'""",
            "--chat-template-kwargs",
        ),
        ("--dataset-name sharegpt --dataset-path x --num-prompts 0", "--num-prompts"),
        ("--model other", "--model other, which no line serves"),
        ("--max-concurency 2", "--bench: --max-concurency: not supported"),
        ("vllm bench latency", "expected `vllm bench serve`"),
    ],
)
def test_what_a_sweep_cannot_do_is_refused_by_name(bench, named):
    with pytest.raises(UserError, match=named):
        suite_of(VLLM, VLLM, bench=bench)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("vllm serve $NO_SUCH_MODEL", r"line 2: \$NO_SUCH_MODEL has no value"),
        (f"{VLLM} --seed $(date +%s)", "only running it would tell"),
        (f"{VLLM}\n  --enforce-eager", "expected one command, and found 2"),
        (f"cd /tmp && {VLLM}", "only VAR=value may stand before"),
        (f"taskset -c 0 {VLLM}", "'taskset' stands before vLLM"),
        (f"{VLLM} --seed 'a", "can't read this as shell"),
        (f"{VLLM} --kv-cache-dtyp3 fp8", "Did you mean --kv-cache-dtype"),
        (f"VLLM_ATTENTION_BACKEND=FLASHINFER {VLLM}", "vLLM ignores VLLM_ATTENTION_BACKEND"),
        (f"{VLLM} --speculative-config.method ngram", "speculates with dummy weights"),
        ("python serve.py", "put {port} in it"),
        (LLAMA, "not of one kind"),
        (f"{LLAMA} -t 1 --threads 2", "--threads is given twice"),
    ],
)
def test_a_line_that_would_not_be_run_as_meant_is_refused(line, cause):
    with pytest.raises(UserError, match=cause):
        suite_of(VLLM, line)


def test_one_line_needs_two_builds():
    with pytest.raises(UserError, match="nothing to compare"):
        suite_of(VLLM, versions=["0.36.0"])


def test_the_default_load_is_text_that_fits_the_shortest_context():
    workload = suite_of(VLLM, f"{VLLM} --max-model-len 640").points[0].workload
    assert (workload.dataset, workload.input_len, workload.output_len) == ("text", (512, 512), (128, 128))
