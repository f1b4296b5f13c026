"""Each kind of deployment becomes a runner whose first cell is that deployment."""

import json
import shlex

import pytest
from deployment.drafting import baseline, check, drafted, pod, saved
from support import DATA, SHAPE
from typer.testing import CliRunner

from attnsweep.base.errors import UserError
from attnsweep.cli.app import app
from attnsweep.config.runner import load_runner
from attnsweep.deployment import init
from attnsweep.engines.deploying import Card
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.vllm.command_line import read_arguments

EXAMPLES = DATA / "deployments"
H100, A10, B200 = (
    Card("H100", (9, 0), 80 << 30),
    Card("A10", (8, 6), 24 << 30),
    Card("B200", (10, 0), 180 << 30),
)
DEPLOYED = {
    "serve.sh": (
        "meta-llama/Llama-3.1-8B-Instruct --max-num-seqs 48 -tp 2 --gpu-memory-utilization 0.92 "
        "--max-model-len 16384",
        {"CUDA_VISIBLE_DEVICES": "0,1", "NCCL_P2P_LEVEL": "NVL", "OMP_NUM_THREADS": "4"},
    ),
    "docker-run.sh": (
        "Qwen/Qwen3-8B --kv-cache-dtype fp8 --enforce-eager -sc.method ngram -sc.num_speculative_tokens 3 "
        "-sc.prompt_lookup_max 4",
        {"VLLM_USE_DEEP_GEMM": "0"},
    ),
    "compose.yaml": (
        "mistralai/Mistral-7B-Instruct-v0.3 --attention-backend FLASHINFER --no-enable-prefix-caching "
        "--override-generation-config.temperature 0.6",
        {"VLLM_USE_FLASHINFER_SAMPLER": "0"},
    ),
    "kubernetes.yaml": (
        "Qwen/Qwen3-30B-A3B --max-model-len 32768 --max-num-seqs 384",
        {"VLLM_USE_DEEP_GEMM": "1"},
    ),
    "config.yaml": (
        "Qwen/Qwen3-8B --gpu-memory-utilization 0.9 --max-num-batched-tokens 4096 --enable-prefix-caching "
        "-cc.cudagraph_capture_sizes [1,8,64]",
        {},
    ),
}


@pytest.mark.parametrize("name", DEPLOYED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_cell_is_the_deployment_without_its_secrets(name, encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    text = (EXAMPLES / name).read_text()
    (tmp_path / name).write_text(text, encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    draft, suite = drafted(name)
    arguments, env = DEPLOYED[name]
    assert baseline(suite) == read_arguments(arguments.split())
    assert suite.cells[0].setup.env == env
    assert 8 <= len({repr(cell.setup) for cell in suite.cells}) == len(suite.cells) <= 32
    assert not [word for word in ("team-key", "NotARealToken", "from-the-environment") if word in draft.text]
    (point,) = suite.points
    assert point.load.steady
    assert point.limits_ms


def test_a_command_line_becomes_a_runner_that_passes_a_dry_run():
    line = f"init --out mine.yaml -- vllm serve {SHAPE} --port 80 --api-key 123 -O2"
    said = CliRunner().invoke(app, line, catch_exceptions=False).output
    assert "Left out --port: " in said
    assert "Left out --api-key: a server on loopback needs no key." in said
    commands = CliRunner().invoke(app, "run mine.yaml --dry-run", catch_exceptions=False).output
    first = next(each for each in commands.splitlines() if "vllm serve" in each)
    assert first.endswith("-verbose --load-format dummy --kv-cache-dtype auto --optimization-level 2")
    with pytest.raises(UserError, match="exists already"):
        CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve --trust-remote-code a/b -tp=2",
        "vllm serve --tensor_parallel_size 2 --trust_remote_code --model=a/b",
        "vllm serve a/b -tp 4 --no-trust-remote-code --trust-remote-code -tp 2",
        "srun python -u -m vllm.entrypoints.openai.api_server --model a/b -tp 2 --trust-remote-code",
        "podman run -it -eA=1 --device gpu docker.io/vllm/vllm-openai a/b -tp 2 --trust-remote-code",
        "docker run --entrypoint vllm ours:1 serve a/b -tp 2 --trust-remote-code",
        "docker run -e N=2 --entrypoint=bash ours:1 -lc 'ls && vllm serve a/b -tp $N --trust-remote-code'",
        "tmux new -d -s llm 'vllm serve a/b -tp 2 --trust-remote-code | tee log'",
        "'N=2; vllm serve a/b -tp $N --trust-remote-code'",
    ],
)
def test_every_way_to_write_one_server_gives_the_same_cell(line):
    _, suite = drafted(*shlex.split(line))
    assert baseline(suite) == ({"--tensor-parallel-size": 2, "--trust-remote-code": True}, ["a/b"])


@pytest.mark.parametrize(
    "value",
    ["007", "1e10", "1.10", "no", "null", "a: b # c", "[x, y]", "{{ x }}\n\t'\"", "é\u2028", "a:", ""],
)
def test_a_value_reaches_the_server_as_it_was_written(value):
    nested = json.dumps({"k": [value, 1e-5, None, True]})
    _, suite = drafted("vllm", "serve", "a/b", "--revision", value, "--hf-overrides", nested)
    argv = ENGINES["vllm"].command(suite.cells[0].setup, Needs(1, 1, False, False), 1).argv
    assert argv[argv.index("--revision") + 1] == value
    assert json.loads(argv[argv.index("--hf-overrides") + 1]) == json.loads(nested)


def test_a_secret_is_not_copied_under_another_name(tmp_path):
    script = (
        "DB_PASSWORD=open-sesame\nexport HF_ENDPOINT=https://me:pw@hub.example VLLM_X=$DB_PASSWORD"
        ' ODD=hush-hush\nvllm serve a/b --hf-token abc --additional-config "{\\"p\\": \\"$DB_PASSWORD\\"}"'
    )
    draft, suite = drafted(saved("serve.sh", script))
    assert (baseline(suite)[0], suite.cells[0].setup.env) == ({}, {})
    assert not [word for word in ("sesame", ":pw", "hush", "abc") if word in draft.text]
    assert "Left out --hf-token, --additional-config, HF_ENDPOINT, VLLM_X: secrets" in " ".join(draft.remarks)


def test_a_containers_paths_become_this_machines(tmp_path, monkeypatch):
    (tmp_path / "site" / "models" / "m").mkdir(parents=True)
    saved("site/models/engine.yaml", {"model": "/models/m", "chat-template": "/app/t.jinja"})
    saved("site/.env", "CARDS=2\nLEN=1\n")
    saved("site/more.env", "export NCCL_DEBUG='WARN' # why\n")
    monkeypatch.setenv("LEN", "4096")
    service = {
        "image": "vllm/vllm-openai",
        "env_file": "more.env",
        "volumes": [{"type": "bind", "source": "./models", "target": "/models"}, "cache:/root/.cache"],
        "command": ["--config", "/models/engine.yaml", "-tp", "$CARDS", "--max-model-len=${LEN}"],
    }
    draft, suite = drafted(saved("site/compose.yml", {"services": {"llm": service}}))
    flags = {"--chat-template": "/app/t.jinja", "--tensor-parallel-size": 2, "--max-model-len": 4096}
    assert baseline(suite) == (flags, [str(tmp_path / "site" / "models" / "m")])
    assert suite.cells[0].setup.env == {"NCCL_DEBUG": "WARN"}
    assert "/app/t.jinja (--chat-template) is not on this machine. Change it before you run." in draft.remarks


def test_a_script_in_a_config_map_is_followed(tmp_path):
    server = pod(
        command=["/scripts/go.sh"],
        envFrom=[{"configMapRef": {"name": "m"}}, {"configMapRef": {"name": "elsewhere"}}],
        volumeMounts=[{"name": "v", "mountPath": "/scripts/go.sh", "subPath": "start"}],
    )
    server["spec"]["volumes"] = [{"name": "v", "configMap": {"name": "m"}}]
    held = {"kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"start": "vllm serve $M", "M": "a/b"}}
    draft, suite = drafted(saved("all.json", json.dumps({"kind": "List", "items": [held, server]})))
    assert suite.model == "a/b"
    assert "The ConfigMap elsewhere is not in this file, so its variables are missing." in draft.remarks


def test_the_environment_that_a_script_activates_serves(tmp_path):
    (vllm := tmp_path / "env" / "bin" / "vllm").parent.mkdir(parents=True)
    vllm.touch(0o755)
    saved("inner.sh", 'numactl -N 0 vllm serve "$1" --generation-config vllm')
    draft, suite = drafted(saved("serve", ". env/bin/activate\nnohup ./inner.sh a/b &"))
    assert suite.cells[0].setup.executable == str(vllm)
    assert baseline(suite) == ({"--generation-config": "vllm"}, ["a/b"])
    assert draft.remarks == [
        "Left out numactl, which may change its speed. Start attnsweep under it instead."
    ]


def test_one_of_several_services_is_chosen_by_name(tmp_path):
    services = {name: {"image": "vllm/vllm-openai", "command": f"org/{name}"} for name in ("big", "small")}
    name = saved("compose.yaml", {"services": services})
    assert drafted(name, choice="small")[1].model == "org/small"
    with pytest.raises(UserError, match=r"(?s)--server.*1: big at compose.yaml, line 2.*2: small"):
        drafted(name)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            pod(image="vllm/vllm-openai", args=["--model", "${MODEL_ID}"]),
            "which nothing in the deployment fills",
        ),
        (pod(image="vllm/vllm-openai", args=["a/b", "--config", "/etc/e.yaml"]), "neither here nor in the"),
        (pod(image="vllm/vllm-openai", args=["a/b", "--runner", "pooling"]), "generates no text"),
        (pod(image="vllm/vllm-openai", args=["a/b", "--nnodes", "2"]), "spans several machines"),
        (pod(image="vllm/vllm-openai", args=["a/b", "--max-model-len 4096"]), "as two items"),
        (pod(image="vllm/vllm-openai", args=["a/b", "--enforce-eager", "true"]), "would refuse 'true'"),
        (pod(image="nginx"), "found nothing"),
        (
            pod(
                image="vllm/vllm-openai",
                args=["$(WHICH)"],
                env=[{"name": "WHICH", "valueFrom": {"secretKeyRef": {}}}],
            ),
            "WHICH=VALUE attnsweep init",
        ),
        ("kind: Pod\nimage: {{ .Values.image }}\n", "line 2: a Helm template"),
        ({"model": "a/b", "replicaCount": 2}, "its keys are not vLLM's flags"),
        ({"max-model-len": 4096}, "no model is named"),
        ({"model": "m", "workloads": {}}, "a runner file already"),
    ],
)
def test_what_cant_be_measured_is_refused_by_name(data, message, tmp_path):
    with pytest.raises(UserError, match=rf"^given.yaml.*{message}"):
        drafted(saved("given.yaml", data))


@pytest.mark.parametrize(
    ("card", "arguments", "expected"),
    [
        (H100, "shape:llama-3.1-8b -tp 2", {"attention": "auto flashinfer", "--tensor-parallel-size": "2 1"}),
        (
            A10,
            "shape:llama-3.1-8b -tp 2",
            {"--max-num-batched-tokens": "default 8192", "--tensor-parallel-size": ""},
        ),
        (B200, "shape:llama-3.1-8b", {"attention": "auto flash_attn"}),
        (
            H100,
            "a/b --no-enable-chunked-prefill --kv-cache-dtype bfloat16",
            {"--max-num-batched-tokens": "", "kv_cache": ""},
        ),
        (H100, "a/b --spec-method ngram --spec-tokens 2", {"speculation": "auto off"}),
    ],
)
def test_the_changes_suit_the_card_and_the_model(card, arguments, expected, monkeypatch):
    monkeypatch.setattr(init, "_card", lambda _: card)
    _, suite = drafted("vllm", "serve", *arguments.split())
    assert {axis: " ".join(suite.axes.get(axis, [])) for axis in expected} == expected


def test_a_pair_that_the_card_cant_run_is_excluded(monkeypatch):
    monkeypatch.setattr(init, "_card", lambda _: A10)
    _, suite = drafted("VLLM_ATTENTION_BACKEND=FLASH_ATTN", "vllm", "serve", SHAPE)
    pairs = dict.fromkeys((cell.labels["attention"], cell.labels["kv_cache"]) for cell in suite.cells)
    assert list(pairs) == [("flash_attn", "auto"), ("flashinfer", "auto"), ("flashinfer", "fp8")]


def test_the_commented_axes_load_and_keep_the_baseline(tmp_path):
    draft, suite = drafted("vllm", "serve", SHAPE, "-tp", "2", "--max-model-len", "0.64k")
    head, matrix, tail = draft.text.partition("matrix:")
    tail = tail.partition("workloads:")
    saved("all.yaml", head + matrix + tail[0].replace("\n  # ", "\n  ") + tail[1] + tail[2])
    wider = load_runner("all.yaml").suite
    assert {"speculation", "weights", "--tensor-parallel-size"} == wider.axes.keys() - suite.axes.keys()
    assert wider.cells[0].setup == suite.cells[0].setup
    assert suite.points[0].workload.input_len[0] + suite.points[0].workload.output_len[0] <= 640


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve a/b --api open-sesame other-sesame",
        "vllm serve a/b --hf-t=open-sesame --api_k other-sesame",
        "docker run me:open-sesame@registry.example/vllm:1 a/b",
        "apptainer run docker://me:open/sesame@registry.example:5000/vllm@sha256:0a a/b",
    ],
)
def test_a_secret_in_an_unusual_place_is_not_copied(text):
    assert "sesame" not in check({"serve.sh": text}, "a/b").text


@pytest.mark.parametrize("name", ["BATCH_TOKEN", "CHUNK_TOKEN"])
def test_a_count_of_tokens_is_no_secret(name):
    text = f"export {name}=131072; vllm serve a/b --max-num-batched-tokens ${name}"
    check({"serve.sh": text}, "a/b --max-num-batched-tokens 131072")


def test_a_key_may_be_a_word_of_the_models_name():
    check({"serve.sh": "vllm serve a/llama3-8b --api-key llama3"}, "a/llama3-8b")


def test_a_sweep_does_not_join_the_deployments_peers():
    text = "vllm serve a/b --load-format ipc_cache --model-loader-extra-config.k 1"
    text += " --model-share-config.export true"
    said = " ".join(check({"serve.sh": text}, "a/b").remarks)
    assert "Left out --model-share-config, --load-format, --model-loader-extra-config: " in said


def test_dotted_fields_replace_json_as_they_do_in_vllm():
    flags, _ = read_arguments(["-cc.mode", "3", "--compilation-config", '{"backend": "eager"}'])
    assert flags == {"--compilation-config": {"mode": 3}}


def test_speculation_is_measured_on_natural_text():
    _, suite = drafted("vllm", "serve", "a/b", "-sc.method", "ngram", "-sc.num_speculative_tokens", "3")
    assert {point.workload.dataset for point in suite.points} == {"text"}
