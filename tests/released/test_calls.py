"""The public functions, classes and methods of release 0.1.0 take the arguments that they took.

data/released/calls.txt has a line for each, except those that need torch or take *args or **kwargs. A
parameter with a default ends in "=", and those after "*" are given by name.
"""

import inspect
import pkgutil

import pytest
from support import DATA, serving, write_runner

from attnsweep import ClientOptions
from attnsweep.client.measure import Client
from attnsweep.client.target import Target
from attnsweep.engines.known import ENGINES
from attnsweep.kernels.cases import serving_shape
from attnsweep.launch.inputs import prepare
from attnsweep.launch.window import ServerUnderTest
from attnsweep.servers.running import RunningServer
from attnsweep.store.bench_results import BenchResult, read_bench_results
from attnsweep.suite.runner import load_runner

LINES = (DATA / "released" / "calls.txt").read_text().splitlines()


def refusal(function, words):
    """Why `function` can't be called as `words` allowed, or None."""
    names = [word.removesuffix("=") for word in words if word != "*"]
    in_order = names[: words.index("*")] if "*" in words else names
    signature = inspect.signature(function)
    try:
        signature.bind(**{word: word for word in words if word[-1] not in "=*"})
        by_name = signature.bind(**{name: name for name in names})
        by_place = signature.bind(*in_order, **{name: name for name in names[len(in_order) :]})
    except TypeError as error:
        return str(error)
    return None if by_name.arguments == by_place.arguments else "its parameters are in another order"


def test_every_released_call_can_still_be_made():
    calls = {name: words for name, *words in map(str.split, LINES)}
    found = {name: refusal(pkgutil.resolve_name(f"attnsweep.{name}"), calls[name]) for name in calls}
    assert {name: why for name, why in found.items() if why} == {}


@pytest.mark.parametrize(
    "changed",
    [lambda a, b, *, c=0: 0, lambda b=0, a=0, *, c=0: 0, lambda a, b=0: 0, lambda a, *, b=0, c=0: 0],
)
def test_a_changed_call_is_noticed(changed):
    assert refusal(lambda a, b=0, d=0, *, c=0: 0, ["a", "b=", "*", "c="]) is None
    assert refusal(changed, ["a", "b=", "*", "c="])


def test_a_kernels_shape_comes_from_a_dictionary_of_settings():
    settings = {"input_len": 1024, "output_len": 256, "prefix_len": 64, "concurrency": 8}
    assert serving_shape(settings) == (8, 64 + 1024 + 128)
    assert serving_shape(settings | {"rate": 2}) is None
    assert serving_shape(settings | {"input_len": (8, 16)}) is None


def test_an_imported_result_has_its_settings_under_the_tools_names():
    [[result]] = read_bench_results(DATA / "vllm-bench-serve.json").values()
    assert result.settings["num_prompts"] == result.figures["completed"]
    own = BenchResult(result.path, {}, {"max_concurrency": 4.0, "num_prompts": 9.0}, {})
    assert (own.load.concurrency, own.load.requests, own.load.rate) == (4, 9, None)


def test_a_server_is_measured_with_a_plain_list_of_requests(tmp_path):
    runner = load_runner(str(write_runner(tmp_path)))
    prompts = prepare(runner, ENGINES["command"], runner.suite.cells).prompts["m"]
    point = runner.suite.points[0]
    requests = prompts.sample(point, False).requests
    with serving() as url:
        client = Client(Target(base_url=url), "m", prompts.tokenizer, ClientOptions())
        bench = ServerUnderTest(ENGINES["command"], RunningServer(), client, prompts, None, True)
        window, measurement = bench.measure(point, requests=lambda _fresh: requests)
    assert window.point == point.name
    assert [record.output_tokens for record in measurement.records] == [each.output_len for each in requests]
