import pytest
from deployment.drafting import drafted, pod, saved

from attnsweep.base.errors import UserError
from attnsweep.deployment.serve_line import read_serve_line
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.sglang.command_line import read_arguments

LINE = "--tp 2 --mem-frac 0.8 --attention-backend fa3 --cuda-graph-bs-decode 1 2 --trust-remote-code"
ITS_OWN = (
    "--host",
    "--port",
    "--served-model-name",
    "--model-type",
    "--enable-metrics",
    "--enable-cache-report",
)


def first_cell(suite):
    words = ENGINES["sglang"].command(suite.cells[0].setup, Needs(2048, 8, False, False), 1).argv[2:]
    return {flag: value for flag, value in read_arguments(words)[0].items() if flag not in ITS_OWN}


@pytest.mark.parametrize(
    "start",
    ["sglang serve a/b", "sglang serve --model a/b", "python3 -m sglang.launch_server --model-path=a/b"],
)
def test_the_first_cell_is_the_deployed_server(start):
    script = f"export SGLANG_JIT=1 OTHER=2\n{start} {LINE} --port 30000 --api-key sk-12345678901234567890\n"
    draft, suite = drafted(saved("serve.sh", script))
    assert first_cell(suite) == read_arguments(f"--model-path a/b {LINE}".split())[0]
    assert (suite.cells[0].setup.engine, suite.cells[0].setup.env) == ("sglang", {"SGLANG_JIT": "1"})
    assert {cell.labels["attention"] for cell in suite.cells} == {"flash_attn", "flashinfer"}
    assert "sk-1234" not in draft.text


def test_a_pod_gives_its_image():
    command = ["python3", "-m", "sglang.launch_server", "--model-path", "a/b"]
    _, suite = drafted(saved("pod.yaml", pod(image="lmsysorg/sglang:v0.5.23", command=command)))
    assert (suite.cells[0].setup.engine, suite.cells[0].setup.image) == ("sglang", "lmsysorg/sglang:v0.5.23")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sglang serve a/b --nnodes 2", "spans several machines"),
        ("sglang serve a/b --is-embedding", "generates no text"),
        ("sglang serve a/b --disaggregation-mode decode", "only prefills or only decodes"),
        ("sglang serve a/b --tp-size", "SGLang would refuse"),
        ("[2027-01-02 03:18:40] server_args={'model_path': 'a/b'}", "SGLang logs its defaults"),
    ],
)
def test_what_a_sweep_cannot_match_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        drafted(saved("given", text))


def test_compare_reads_its_line():
    line = read_serve_line("sglang serve a/b --context-len 4096 --port 1")
    assert (line.engine, line.keys["model"], line.context, list(line.left_out)) == (
        "sglang",
        "a/b",
        4096,
        ["--port"],
    )
