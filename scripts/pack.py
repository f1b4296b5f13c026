"""Makes the run folders under FOLDER small enough to publish, and loses nothing. `make figures` runs it."""

import io
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq

from attnsweep.store.folder import MANIFEST
from attnsweep.store.packed import packed_files, write_archive


def pack(folder: Path) -> None:
    for run in [manifest.parent for manifest in folder.rglob(MANIFEST)]:
        loose = {
            path: _for_the_archive(path) if path.suffix == ".parquet" else path.read_bytes()
            for path in run.glob("launches/[!.]*/**/[!.]*")
            if path.is_file()
        }
        if loose:
            write_archive(run, loose | packed_files(run))
            shutil.rmtree(run / "launches")


def _for_the_archive(requests: Path) -> bytes:
    """The archive compresses it, and does best with the gaps' high bytes apart from their low ones."""
    pq.write_table(
        pq.ParquetFile(requests).read(),
        sink := io.BytesIO(),
        compression="none",
        use_dictionary=["point"],
        column_encoding={"itl_us.list.element": "BYTE_STREAM_SPLIT"},
        store_schema=False,
        write_statistics=False,
    )
    return sink.getvalue()


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
