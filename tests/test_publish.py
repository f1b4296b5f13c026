"""`make publish`, rehearsed with the scripted server."""

import importlib.util
import re
from unittest import mock

import pytest
from forked_command import _save_blank
from support import ROOT, SHAPE, WORKLOAD, write_runner

from attnsweep.base.errors import ExitCode, UserError
from attnsweep.config.runner import load_runner

LIMITED = {"input_len": 16, "output_len": 2, "duration": 0.1, "arrivals": "even", "steady": False}


@pytest.fixture
def publish():
    spec = importlib.util.spec_from_file_location("publish", ROOT / "scripts" / "publish.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def rehearse(publish, tmp_path, monkeypatch):
    """Every run is of one scripted server, on a host that says it has an H200 and vLLM 0.37."""
    common = {"checks": "off", "tokenizer": SHAPE}
    tuned = {"w": LIMITED | {"limits": {"median_ttft_ms": 60_000}}}
    for name in publish.RUNNERS:
        (tmp_path / name).mkdir()
        keys = common | {"workloads": tuned if name == "tune" else {"w": WORKLOAD}}
        publish.RUNNERS[name] = str(write_runner(tmp_path / name, "--ttft-ms 5 --gap-ms 1", **keys))
    monkeypatch.setattr("attnsweep.metrics.capacity._MOST_RATES", 1)
    # That one rate is the server's fastest, which a busy machine may not hold.
    monkeypatch.setattr("attnsweep.metrics.capacity._BEHIND_BY_CHANCE", 1e6)
    monkeypatch.setattr(publish, "_host", lambda _: ("NVIDIA H200", "0.37.0"))
    sides = "releases:matrix={version: {old: {}}}"
    with mock.patch("matplotlib.figure.Figure.savefig", _save_blank):
        yield lambda *words: publish.main([*words, "--out", str(tmp_path / "site"), "--set", sides])


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


def test_it_stops_at_a_failure_or_the_budget_and_goes_on_to_the_site(
    rehearse, publish, tmp_path, monkeypatch
):
    site = tmp_path / "site"

    def made():
        return {path.name.removeprefix("h200-0.37.0-") for path in site.iterdir()}

    with monkeypatch.context() as patch:
        patch.setattr(publish, "time_left_s", lambda *_: 3600)
        assert rehearse("matrix", "frontier", "--budget", "30m") == ExitCode.INCONCLUSIVE
    assert made() == {"matrix"}
    first = files(site)

    with monkeypatch.context() as patch:
        (tmp_path / "sitecustomize.py").write_text(
            "import os, sys\n'scripted' in sys.orig_argv[1] and os._exit(1)"
        )
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        assert rehearse() == ExitCode.FAILED
    assert made() == {"matrix", "frontier"}

    assert rehearse() == ExitCode.FINE
    assert made() > set(publish.RUNNERS)
    assert files(site / "h200-0.37.0-matrix") == first
    page = (site / "index.html").read_text()
    assert all(f"h200-0.37.0-{name}/index.html" in page for name in publish.RUNNERS)

    whole = files(site)
    assert (rehearse(), files(site)) == (ExitCode.FINE, whole)
    for name in ("matrix", "tune"):
        with pytest.raises(UserError, match=f"{name}: .* other settings"):
            rehearse("--set", f"{name}:seed=5")


def test_a_dry_run_of_the_shipped_comparison_adds_up_its_runs_and_writes_nothing(
    publish, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(publish, "find_vllm", lambda _: None)
    # A model of the hub can't be asked for here, and this one is larger.
    words = [*publish.COMPARISON, "--set", f"accuracy:model={SHAPE}", "--dry-run", "--out", str(tmp_path)]
    assert (publish.main(words), list(tmp_path.iterdir())) == (ExitCode.FINE, [])
    said = capsys.readouterr().out
    each_s = [60 * int(m) + int(s) for m, s in re.findall(r"(?m)-\w+ +(\d+) min (\d+) s$", said)]
    minutes, seconds = map(int, re.search(r"of which (\d+) min (\d+) s", said).groups())
    assert (len(each_s), 60 * minutes + seconds) == (4, pytest.approx(sum(each_s), abs=2))
    assert {load_runner(runner).suite.launches for runner in publish.COMPARISON.values()} == {3}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["matirx", "--dry-run"], "Did you mean 'matrix'"),
        (["--set", "tuning:seed=1", "--dry-run"], "Did you mean 'tune'"),
        ([], "needs an NVIDIA GPU and vLLM"),
    ],
)
def test_mistakes_are_refused(publish, monkeypatch, words, said):
    monkeypatch.setattr(publish, "find_vllm", lambda _: None)
    with pytest.raises(UserError, match=said):
        publish.main(words)


def test_the_published_releases_are_reused_on_a_machine_that_lacks_their_builds(publish, monkeypatch, capsys):
    monkeypatch.setattr(publish, "_host", lambda _: ("NVIDIA H100 80GB HBM3", "0.36.0"))
    assert publish.main(["releases", "--dry-run"]) == ExitCode.FINE
    assert re.search(r"h100-0.36.0-releases +finished", capsys.readouterr().out)
