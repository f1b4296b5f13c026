import json
import shutil

import numpy as np
import pytest
from support import WORKLOAD, attnsweep, write_runner

from attnsweep.models.shapes import model_location
from attnsweep.schema.workload import Load, Workload
from attnsweep.workloads.sample import sample_requests


def test_a_shapes_natural_text_is_varied_tokens(words):
    workload = Workload(dataset="text", input_len=(1024, 1024), output_len=(1, 1))
    requests = sample_requests(workload, Load(requests=8), words, as_text=False, seed=0).requests
    assert min(len(np.unique(request.prompt)) for request in requests) > 200
    assert len({request.prompt.tobytes() for request in requests}) == 8


@pytest.mark.parametrize("text", ["Alice was tired.\n\n", "def f(x):\n\treturn x**2", "注意力 🙂 naïve"])
def test_a_shapes_tokenizer_loses_no_text(words, text):
    assert words.decode(words.encode(text)) == text


def test_every_id_of_the_model_has_a_word_that_vllm_does_not_find_too_long(words):
    """vLLM refuses a text with more characters to a token than the longest token has."""
    last = np.arange(128_000, 128_256, dtype=np.int32)
    assert words.vocab_size == 128_256
    assert words.encode(words.decode(last)).tolist() == last.tolist()
    assert len(words.decode(last)) <= len(last) * max(len(words.decode(each)) for each in last[:, None])


@pytest.mark.parametrize("dataset", ["text", "random"])
def test_a_run_whose_tokenizer_read_no_text_says_so_and_is_not_mixed(tmp_path, dataset):
    new, old, spoilt = tmp_path / "new", tmp_path / "old", dataset == "text"
    runner = write_runner(tmp_path, workloads={"w": WORKLOAD | {"dataset": dataset}})
    attnsweep("run", runner, "--out", new)
    assert "repeated" not in (new / "report.md").read_text()
    manifest = json.loads((shutil.copytree(new, old) / "run.json").read_text())
    del manifest["suite"]["shape_tokenizer"]
    (old / "run.json").write_text(json.dumps(manifest))
    (launch,) = old.glob("launches/*/launch.json")  # the gate refuses a mere copy
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"started": "2020-01-01T00:00:00+00:00"}))

    attnsweep("report", old, plots=False)
    report = (old / "report.md").read_text()
    assert "natural text" not in report
    assert ("each prompt was one token repeated" in report) == spoilt
    for command in (["run", runner, "--out", old], ["gate", old, new]):
        said = attnsweep(*command, code=2 if spoilt else (0, 3))
        assert ("shape tokenizer: 1 -> 2" in said) == spoilt


@pytest.mark.parametrize("folder", ["llama-3.1-8b-3f97166c", "llama-3.2-1b-212154c4"])
def test_a_shape_keeps_the_folder_that_stored_runs_name(folder):
    assert model_location(f"shape:{folder[:-9].upper()}").endswith(f"/shapes/{folder}")
