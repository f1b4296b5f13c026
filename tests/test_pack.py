"""scripts/pack.py makes a published run smaller, and loses nothing."""

import runpy
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest
from support import DATA, ROOT

from attnsweep.results.sources import open_results

pack = runpy.run_path(str(ROOT / "scripts" / "pack.py"))["pack"]


@pytest.fixture
def run(tmp_path):
    run = shutil.copytree(DATA / "format-4" / "turns", tmp_path / "site" / "turns")
    for launch in run.glob("launches/*"):
        (launch / "server.log").write_bytes(launch.name.encode() + b"\r\xff\n")
    return run


def logs(run):
    return {path: path.read_bytes() for path in run.glob("launches/*/server.log")}


def unpacked_logs(run):
    with tarfile.open(run / "logs.tar.xz") as archive:
        return {run / each.name: archive.extractfile(each).read() for each in archive}


def tables(run):
    return {path: pq.read_table(path) for path in run.rglob("*.parquet")}


def figures(run):
    return [each.figures for row in open_results(run).rows for each in row.observations]


def test_a_packed_run_has_the_same_results_requests_and_logs(run):
    before = figures(run), tables(run), logs(run)
    size = sum(path.stat().st_size for path in tables(run))
    pack(run.parent)
    assert not logs(run)
    assert sum(path.stat().st_size for path in tables(run)) < size
    assert (figures(run), tables(run), unpacked_logs(run)) == before


def test_the_logs_of_a_resumed_run_join_those_that_were_packed_before(run, tmp_path):
    before, later = logs(run), next(run.glob("launches/*"))
    later.rename(tmp_path / "later")
    pack(run.parent)
    (tmp_path / "later").rename(later)
    pack(run.parent)
    assert not logs(run)
    assert unpacked_logs(run) == before
