"""`engine` as an axis."""

import jsonschema
import pytest
import yaml

from attnsweep.base.errors import UserError
from attnsweep.config.json_schema import runner_schema
from attnsweep.config.runner import load_runner, select_cells

COMMON = {"model": "org/model", "workloads": {"w": {"input_len": 8, "output_len": 8, "concurrency": 1}}}


@pytest.fixture
def read(tmp_path):
    def suite(**keys):
        (tmp_path / "r.yaml").write_text(yaml.safe_dump(COMMON | keys, sort_keys=False))
        found = load_runner(str(tmp_path / "r.yaml")).suite
        jsonschema.validate(COMMON | keys, runner_schema())
        return found

    return suite


@pytest.mark.parametrize(
    "keys",
    [
        {"engine": ["vllm", "llama.cpp"], "matrix": {"kv_cache": "f16"}},
        {"matrix": {"engine": ["vllm", "llamacpp"], "kv_cache": "f16"}},
        {"engine": "vllm", "matrix": {"engine": {"vllm": None, "llamacpp": {}}, "kv_cache": "f16"}},
    ],
)
def test_each_cell_has_its_own_engine(read, keys):
    suite = read(**keys)
    assert suite.axes == {"engine": ["vllm", "llamacpp"], "kv_cache": ["f16"]}
    assert [(cell.setup.engine, cell.setup.lacks) for cell in suite.cells] == [
        ("vllm", None),
        ("llamacpp", None),
    ]
    assert select_cells(suite, ["engine=llama.cpp"]) == suite.cells[1:]


def test_each_engine_takes_its_own_flags(read):
    own = {"vllm": {"args": {"max-num-seqs": 4}}, "llamacpp": {"args": {"threads": 2}}}
    suite = read(matrix={"engine": own})
    assert [cell.setup.args for cell in suite.cells] == [{"--max-num-seqs": 4}, {"--threads": 2}]


def test_a_value_that_only_the_other_engine_has_marks_the_cell_and_is_no_reference(read):
    suite = read(engine=["llamacpp", "vllm"], matrix={"kv_cache": ["fp8", "q8_0"]})
    assert {cell.name: cell.setup.lacks for cell in suite.cells if cell.setup.lacks} == {
        "llamacpp/fp8": "kv_cache: fp8",
        "vllm/q8_0": "kv_cache: q8_0",
    }
    assert [each.setup.lacks for each in suite.references] == [None]


def test_sglang_has_no_piecewise_graphs_for_decode(read):
    suite = read(engine=["vllm", "sglang"], matrix={"cuda_graphs": ["piecewise"]})
    assert [cell.setup.lacks for cell in suite.cells] == [None, "cuda_graphs: piecewise"]
    with pytest.raises(UserError, match=r"`engine: sglang` has no value 'piecewise'\. Choose from: on, off"):
        read(engine="sglang", matrix={"cuda_graphs": ["piecewise"]})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"engine": ["vllm", "lamacpp"]}, "llamacpp"),
        ({"engine": ["vllm", "endpoint"]}, "endpoint"),
        ({"engine": ["vllm", "vllm"]}, "listed twice"),
        ({"engine": []}, "the list is empty"),
        ({"engine": ["vllm"], "matrix": {"engine": ["vllm"]}}, "only one of them"),
        ({"engine": "llamacpp", "matrix": {"engine": ["vllm"]}}, "not among the values"),
        ({"engine": ["vllm", "llamacpp"], "version": "0.36.0"}, "one engine's build"),
        ({"engine": ["vllm", "llamacpp"], "matrix": {"image": ["a", "b"]}}, "one engine's build"),
        ({"engine": ["vllm", "llamacpp"], "matrix": {"cuda_graphs": ["of"]}}, "unknown value"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, keys, said):
    with pytest.raises(UserError, match=rf"r\.yaml, line \d+: .*{said}"):
        read(**keys)


def test_variants_that_name_no_engine_are_only_variants(read):
    suite = read(matrix={"engine": {"Old": {"env": {"A": "1"}}, "New": {}}})
    assert [(cell.name, cell.setup.engine) for cell in suite.cells] == [("Old", "vllm"), ("New", "vllm")]
