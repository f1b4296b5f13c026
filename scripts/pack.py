"""Makes the run folders under FOLDER small enough to publish, and loses nothing. `make figures` runs it.

The servers' logs repeat each other, so each run's go into one archive. The requests are compressed harder
than a sweep has time for.
"""

import io
import sys
import tarfile
from pathlib import Path

import pyarrow.parquet as pq

from attnsweep.base.files import write_file
from attnsweep.store.folder import MANIFEST

ARCHIVE = "logs.tar.xz"


def pack(folder: Path) -> None:
    """A launch whose log is already in the archive is left alone."""
    for run in (manifest.parent for manifest in folder.rglob(MANIFEST)):
        if not (loose := list(run.glob("launches/*/server.log"))):
            continue
        for requests in (each for log in loose for each in log.parent.glob("requests.parquet")):
            write_file(requests, _tighter(requests))
        logs = _archived(run / ARCHIVE) | {str(log.relative_to(run)): log.read_bytes() for log in loose}
        write_file(run / ARCHIVE, _archive(logs))
        for log in loose:
            log.unlink()


def _tighter(requests: Path) -> bytes:
    pq.write_table(
        pq.ParquetFile(requests).read(),
        sink := io.BytesIO(),
        compression="zstd",
        compression_level=19,
        use_dictionary=["point"],
        store_schema=False,
        write_statistics=False,
    )
    return sink.getvalue()


def _archived(path: Path) -> dict[str, bytes]:
    if not path.exists():
        return {}
    with tarfile.open(path) as archive:
        return {each.name: file.read() for each in archive if (file := archive.extractfile(each))}


def _archive(logs: dict[str, bytes]) -> bytes:
    """With no owners or times, so that the same logs give the same file."""
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:xz") as archive:
        for name, log in sorted(logs.items()):
            member = tarfile.TarInfo(name)
            member.size = len(log)
            archive.addfile(member, io.BytesIO(log))
    return sink.getvalue()


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
