"""A new engine needs one class, and runs a whole sweep."""

import contextlib
import csv
import dataclasses
import json
from typing import ClassVar

import pytest
from in_process import sweep
from msgspec.structs import replace
from support import DATA, SERVER, by, write_runner
from typer.testing import CliRunner

from attnsweep.base.errors import UserError
from attnsweep.cli.app import app
from attnsweep.client.target import Target
from attnsweep.config.runner import load_runner
from attnsweep.engines.base import Axis, Command, Engine, Say, flag_words, refuse_flags
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import EvidenceReader, Needs, Pace, Sizing
from attnsweep.logs.lines import Log
from attnsweep.models.shapes import model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.results.sources import open_results
from attnsweep.schema.evidence import Effective, Evidence
from attnsweep.schema.notes import sentences
from attnsweep.schema.suite import Setup
from attnsweep.store.folder import open_run
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.dry_run import dry_run
from attnsweep.sweep.job import Job
from attnsweep.sweep.local import Local
from attnsweep.sweep.progress import Display


def read_log(log: Log) -> Effective:
    return {"kernel": found} if (found := log.setting(r"kernel=(\w+)")) else {}


def read_server(target: Target) -> Effective:
    return {"served": Evidence(target.call_json("/v1/models")["data"][0]["id"], "/v1/models")}


class Toy(Engine):
    """Its server runs the tiled kernel whichever is asked for, except the flat one."""

    name = "toy"
    axes: ClassVar = {"kernel": Axis(["tiled", "flat", "fused"], {"plain": "flat"})}
    evidence = EvidenceReader(
        asked=lambda setup, _: {"kernel": setup.options["kernel"]}, read_log=read_log, read_server=read_server
    )
    sizing = Sizing(pace=lambda *_: Pace(basis="a toy", start_s=1.0))

    def resolve(self, setup: Setup) -> Setup:
        refuse_flags(setup, {"--say": "the kernel axis"})
        if setup.command:
            raise UserError("toy takes no command.")
        return setup

    def install(self, setup: Setup, say: Say) -> Setup:
        say("toy is installed")
        return setup

    def command(self, setup: Setup, needs: Needs, port: int) -> Command:
        kernel = "flat" if setup.options["kernel"] == "flat" else "tiled"
        return Command([*SERVER, *flag_words({"--port": port, "--say": f"kernel={kernel}"})], setup.env)

    def tokenizer(self, setup: Setup) -> Tokenizer:
        return Tokenizer(model_location("shape:llama-3.2-1b"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setitem(ENGINES, "toy", Toy())

    def with_toy(*flags, **keys):
        keys = {"command": None, "tokenizer": None, "matrix": {"kernel": ["tiled", "plain", "fused"]}} | keys
        runner = write_runner(tmp_path, engine="toy", **keys)
        return CliRunner().invoke(app, ["run", str(runner), *map(str, flags)], catch_exceptions=False)

    return with_toy


def test_its_sweep_is_measured_verified_and_written_with_the_released_columns(run, tmp_path):
    out = tmp_path / "run"
    assert run("--out", out).exit_code == 1
    assert {cell: (row["status"], row["completed"]) for cell, row in by("cell", out).items()} == {
        "tiled": ("ok", "4"),
        "flat": ("ok", "4"),
        "fused": ("mismatch", "4"),
    }
    launch = json.loads(next(out.glob("launches/block0-flat-*/launch.json")).read_text())
    assert {name: each["value"] for name, each in launch["effective"].items()} == {
        "kernel": "flat",
        "served": "scripted",
    }
    for name, columns in json.loads((DATA / "released" / "interface.json").read_text())["columns"].items():
        header = next(csv.reader((out / name).read_text().splitlines()))
        assert [column for column in header if column in columns] == columns


def test_its_dry_run_uses_its_pace_and_its_errors_reach_the_user(run):
    assert "supposing a toy" in run("--dry-run").output
    with pytest.raises(UserError, match="toy takes no command"):
        run("--dry-run", command="serve")


def test_each_cell_of_a_suite_is_launched_and_verified_by_its_own_engine(tmp_path, monkeypatch):
    monkeypatch.setitem(ENGINES, "toy", Toy())
    runner = load_runner(str(write_runner(tmp_path, matrix={"server": {"own": {}, "toy": {}}}, checks=False)))
    own, toy = runner.suite.cells
    cells = [own, replace(toy, setup=Setup(engine="toy", model="m", options={"kernel": "fused"}))]
    runner = dataclasses.replace(runner, suite=replace(runner.suite, cells=cells))
    assert "\n".join(dry_run(runner, cells, print)).count("kernel=tiled") == 1
    with contextlib.closing(Local(runner.suite, Display())) as local:
        sweep(Job(runner, cells, tmp_path / "run", Budget(None)), local, print)
    launches = [stored.launch for stored in open_run(tmp_path / "run").launches]
    assert {each.cell: (each.status, each.asked, len(each.windows)) for each in launches} == {
        "own": ("ok", {}, 1),
        "toy": ("mismatch", {"kernel": "fused"}, 1),
    }


def test_a_cell_with_a_value_that_its_engine_lacks_is_unsupported_and_never_started(tmp_path):
    matrix = {"server": {"a": {}, "b": {}, "c": {}}}
    runner = load_runner(str(write_runner(tmp_path, matrix=matrix, checks=False, launches=2)))
    a, b, c = runner.suite.cells
    cells = [a, replace(b, setup=replace(b.setup, lacks="kernel: fused")), c]
    runner = dataclasses.replace(runner, suite=replace(runner.suite, cells=cells))
    assert "# Unsupported: `engine: command` has no `kernel: fused`." in dry_run(runner, cells, print)
    with contextlib.closing(Local(runner.suite, Display())) as local:
        assert sweep(Job(runner, cells, tmp_path / "run", Budget(None)), local, print) == 0
    launches = [stored.launch for stored in open_run(tmp_path / "run").launches]
    assert sorted((each.cell, each.status, each.neighbours) for each in launches) == [
        *[("a", "ok", 1)] * 2,
        ("b", "unsupported", 0),
        *[("c", "ok", 1)] * 2,
    ]
    (lacking,) = (each for each in open_results(tmp_path / "run").cells if each.name == "b")
    assert sentences(lacking.notes) == ["`engine: command` has no `kernel: fused`."]
