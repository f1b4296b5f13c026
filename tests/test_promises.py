"""The commands, flags, runner keys, columns and Python names of the manual stay, and mean the same.

data/released/interface.json is what the functions in `VIEWS` returned at a release. Additions are free.
"""

import contextlib
import csv
import inspect
import io
import json
import shutil

import msgspec
import pytest
import typer
from frozen import RUNS
from support import DATA
from support import attnsweep as run_attnsweep
from typer.testing import CliRunner

import attnsweep
from attnsweep.cli.app import app
from attnsweep.cli.load.flags import parse
from attnsweep.config.runner import load_runner, shipped_runners
from attnsweep.engines import known
from attnsweep.report.csvfiles import summary_records
from attnsweep.results.differences import changes
from attnsweep.results.sources import open_results
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.suite import Suite
from attnsweep.store.csvtext import to_csv

RELEASED = DATA / "released"
FORMAT_1 = [DATA / "format-1" / name for name in ("proofs", "without-xqa")]
BETTER = [f"{folder}:attention=flashinfer" for folder in (FORMAT_1[1], RUNS / "gate")]
FIGURES = ("launches", "completed", "failed", "output_throughput", "output_throughput_low", "p99_itl_ms")

DRAWN_FOR_EACH_BLOCK = ("open/2rps", "searched/capacity")


@pytest.fixture(autouse=True)
def _but_for_the_changelog(monkeypatch):
    """The released runners speculate on random tokens with trained weights, which is now refused."""
    monkeypatch.setattr("attnsweep.config.speculation.RANDOM_TOKENS", ())


def commands():
    """For each command: whether a flag takes a value, and whether it repeats."""
    top = typer.main.get_command(app)
    return {
        name: {
            flag if flag.startswith("-") else f"argument {at}": [
                not getattr(option, "is_flag", False),
                bool(option.multiple or option.nargs < 0),
            ]
            for at, option in enumerate(command.params)
            for flag in option.opts
        }
        for name, command in {"attnsweep": top, **top.commands}.items()
    }


def load_flags():
    """Each with its default."""
    return {name: repr(default) for name, default in vars(parse([])).items()}


def runners():
    with contextlib.chdir(RELEASED):
        suites = [load_runner(f"{engine}.yaml").suite for engine in ("vllm", "llamacpp", "command")]
    return {suite.engine: msgspec.to_builtins(suite) for suite in suites}


def names():
    return {
        "shipped runners": dict.fromkeys(shipped_runners()),
        "engines": dict.fromkeys(known.ENGINES),
        "__all__": dict.fromkeys(attnsweep.__all__),
        "kernels.csv": dict.fromkeys(KernelRow.__struct_fields__),
    }


def signatures():
    things = [getattr(attnsweep, name) for name in attnsweep.__all__ if name != "UserError"]
    return {thing.__name__: parameters(thing) for thing in things}


def parameters(thing):
    return {
        each.name: {
            "position": None if each.kind is each.KEYWORD_ONLY else at,
            "default": "required" if each.default is each.empty else repr(each.default),
        }
        for at, each in enumerate(inspect.signature(thing).parameters.values())
    }


def format_1_figures():
    return {
        f"{folder.name} {row['cell']} {row['point']}": {name: row[name] for name in FIGURES}
        for folder in FORMAT_1
        for row in csv.DictReader(io.StringIO(to_csv(summary_records(open_results(folder)))))
    }


VIEWS = [commands, load_flags, runners, names, signatures, format_1_figures]


def released(part):
    return json.loads((RELEASED / "interface.json").read_text())[part]


def with_new_defaults(suites):
    """Steady load, whose ramp stands in for the usual warm-up, and a draw of arrivals for each block."""
    for point in (point for suite in suites.values() for point in suite["points"]):
        point["load"]["steady"], point["redraw"] = True, point["name"] in DRAWN_FOR_EACH_BLOCK
        if point["workload_name"] not in ("closed", "searched"):  # one gives its own, and a search needs one
            point["warmups"] = 0
    for checks in (suite["checks"] for suite in suites.values()):  # and larger samples, for KL's intervals
        for key, was, now in (("prompts", 16, 32), ("long_prompts", 4, 6), ("output_len", 32, 64)):
            checks[key] = now if checks[key] == was else checks[key]
    return suites


def lost(old, new, place=""):
    """Where `new` lacks or has changed something of `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, "gone"), f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return lost(dict(enumerate(old)), dict(enumerate(new)), place)
    return [] if old == new else [f"{place}: {old!r} -> {new!r}"]


@pytest.mark.parametrize("view", VIEWS)
def test_nothing_that_was_released_is_gone_or_changed(view):
    before = released(view.__name__)
    assert lost(with_new_defaults(before) if view is runners else before, view()) == []


def test_a_released_call_needs_no_new_argument():
    now = signatures()
    for name, before in released("signatures").items():
        assert [
            new for new in now[name].keys() - before.keys() if now[name][new]["default"] == "required"
        ] == []


def test_the_released_choices_of_load_are_still_taken():
    datasets = "random text prefix_repetition sharegpt custom burstgpt mooncake timed_trace"
    for dataset in datasets.split():
        assert parse(["--dataset-name", dataset]).dataset_name == dataset
    for backend in ("openai", "vllm", "openai-chat"):
        assert parse(["--backend", backend]).backend == backend
    assert parse(["--no-self-timed"]).self_timed is False


@pytest.mark.parametrize(
    ("flags", "code"),
    [([], 0), (["--limit", "median_ttft_ms=0.01"], 1)],
    ids=["pass", "fail"],
)
def test_the_gate_keeps_its_exit_codes(flags, code):
    done = CliRunner().invoke(app, ["gate", *BETTER, *flags], catch_exceptions=False)
    assert done.exit_code == code


def test_too_few_launches_still_exit_with_3(tmp_path):
    result = DATA / "vllm-bench-serve.json"
    assert CliRunner().invoke(app, ["gate", str(result), shutil.copy(str(result), tmp_path)]).exit_code == 3


def test_bad_input_exits_with_2():
    assert "neither a file nor a shipped runner" in run_attnsweep("run", "absent", "--dry-run", code=2)
    assert issubclass(attnsweep.UserError, Exception)


@pytest.mark.parametrize("engine", ["vllm", "llamacpp", "command"])
def test_a_run_that_the_release_stored_would_resume_from_its_runner(engine):
    stored = msgspec.convert(released("runners")[engine], Suite)
    with contextlib.chdir(RELEASED):
        assert changes(stored, load_runner(f"{engine}.yaml").continuing(stored).suite) == []


def test_a_name_too_long_for_a_file_is_bad_input():
    assert "too long" in run_attnsweep("explain", "m" * 300, code=2)
