"""A run's launches as one archive, as in a published run."""

import io
import lzma
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path

from attnsweep.base.errors import UserError, one_line
from attnsweep.base.files import write_file

ARCHIVE = "launches.tar.xz"
_MOST_BYTES = 1 << 30
_OF_A_LAUNCH = re.compile(r"launches(/[^./][^/]*){2,}")


def packed_files(run: Path) -> dict[Path, bytes]:
    """By the path that each has when it is unpacked. A run that is not packed has none."""
    if not (path := run / ARCHIVE).is_file():
        return {}
    files, size = {}, 0
    try:
        with tarfile.open(path, "r:xz") as archive:
            for member in (each for each in archive if each.isfile() and _OF_A_LAUNCH.fullmatch(each.name)):
                if (size := size + member.size) > _MOST_BYTES:
                    raise UserError(f"{path}: it holds over 1 GiB. Unpack it in its folder, and delete it.")
                files[run / member.name] = file.read() if (file := archive.extractfile(member)) else b""
    except (OSError, EOFError, tarfile.TarError, lzma.LZMAError) as error:
        raise UserError(f"{path}: damaged: {one_line(error)}.") from error
    return files


def write_archive(run: Path, files: Mapping[Path, bytes]) -> None:
    """With no owners or times, so that the same launches give the same file."""
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:xz") as archive:
        for path in sorted(files, key=lambda each: (each.name, each)):  # like files compress each other
            member = tarfile.TarInfo(str(path.relative_to(run)))
            member.size = len(files[path])
            archive.addfile(member, io.BytesIO(files[path]))
    write_file(run / ARCHIVE, sink.getvalue())


def unpack(run: Path) -> None:
    """Before a sweep changes its launches. The archive goes last, so nothing is lost if this is stopped."""
    for path, content in packed_files(run).items():
        write_file(path, content)
    (run / ARCHIVE).unlink(missing_ok=True)
