"""A run whose launches scripts/pack.py has put into one archive reads as before, and can be resumed."""

import io
import runpy
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest
from frozen import RUNS
from in_process import swept
from support import DATA, ROOT, attnsweep, write_runner

from attnsweep.base.errors import UserError
from attnsweep.store import packed
from attnsweep.store.folder import open_run

pack = runpy.run_path(str(ROOT / "scripts" / "pack.py"))["pack"]


@pytest.fixture
def run(tmp_path):
    run = shutil.copytree(DATA / "format-4" / "turns", tmp_path / "site" / "turns")
    for launch in run.glob("launches/*"):
        (launch / "server.log").write_bytes(launch.name.encode() + b"\r\xff\n")
    return run


def contents(run):
    files = (path for path in run.glob("launches/**/*") if path.is_file())
    return {path: pq.read_table(path) if path.suffix == ".parquet" else path.read_bytes() for path in files}


def test_unpacking_gives_back_every_file(run):
    before = contents(run)
    pack(run.parent)
    assert not (run / "launches").exists()
    packed.unpack(run)
    assert contents(run) == before
    assert not (run / packed.ARCHIVE).exists()


@pytest.mark.parametrize("source", [DATA / "format-4" / "turns", RUNS / "tuning"])
def test_a_packed_folder_has_the_same_report(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "site" / "run")

    def report(name):
        attnsweep("report", folder, "--out", tmp_path / name, plots=False)
        return {path.name: path.read_text() for path in (tmp_path / name).glob("*.[mc][ds]*")}

    before = report("before")
    pack(folder)
    assert "report.md" in before
    assert report("after") == before


def test_a_packed_run_is_resumed_with_its_earlier_launches(tmp_path):
    swept(write_runner(tmp_path, launches=1), out := tmp_path / "out")
    earlier = [each.launch for each in open_run(out).launches]
    pack(out)
    swept(write_runner(tmp_path, launches=2), out)
    launches = [each.launch for each in open_run(out).launches]
    assert (launches[: len(earlier)], {each.block for each in launches}) == (earlier, {0, 1})
    assert not (out / packed.ARCHIVE).exists()


def test_an_archive_that_is_cut_short_or_too_large_is_named(run, monkeypatch):
    pack(run)
    archive = run / packed.ARCHIVE
    with monkeypatch.context() as patch:
        patch.setattr(packed, "_MOST_BYTES", 1000)
        with pytest.raises(UserError, match="it holds over 1 GiB"):
            open_run(run)
    archive.write_bytes(archive.read_bytes()[:2000])
    assert f"{archive}: damaged" in attnsweep("report", run, code=2)


def test_only_the_files_of_launches_are_unpacked(tmp_path):
    (run := tmp_path / "run").mkdir()
    with tarfile.open(run / packed.ARCHIVE, "w:xz") as archive:
        for name in ("launches/a/server.log", "run.json", "launches/a/../../../outside", "launches/../b/c"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    packed.unpack(run)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [run / "launches/a/server.log"]
