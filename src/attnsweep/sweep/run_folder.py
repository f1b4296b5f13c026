"""Starting a run folder, or resuming one if its settings are the same."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.files import PARTIAL, write_file
from attnsweep.base.redact import Redactor, with_folders
from attnsweep.results.differences import changes, differences
from attnsweep.schema.launch import Manifest
from attnsweep.schema.suite import Suite
from attnsweep.store.consistency import launch_faults
from attnsweep.store.folder import (
    KERNELS_FILE,
    MANIFEST,
    Run,
    RunWriter,
    encoded,
    is_run,
    open_run,
    redacted_record,
)
from attnsweep.store.packed import unpack

_LOCK = ".lock"


@contextlib.contextmanager
def write_run(
    path: Path, manifest: Manifest, document: dict[str, Any], redactor: Redactor
) -> Iterator[RunWriter]:
    """Start a run folder, or resume one that was started with the same settings."""
    refuse_other_files(path)
    with _locked(path):
        if is_run(path) and (earlier := open_run(path)).launches:
            refuse_changes(earlier, manifest, redactor)
            labels = earlier.manifest.labels | manifest.labels
            manifest = replace(manifest, labels=labels, wall_s=earlier.manifest.wall_s)
        unpack(path)
        for leftover in (path / "launches").glob(f"{PARTIAL}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        for leftover in (path / "launches").glob(f"*/{PARTIAL}*"):
            leftover.unlink()
        write_file(path / MANIFEST, encoded(redacted_record(manifest, redactor)))
        write_file(
            path / "runner.yaml", yaml.safe_dump(redactor.data(document), sort_keys=False, allow_unicode=True)
        )
        yield RunWriter(open_run(path), redactor)


def refuse_other_files(path: Path) -> None:
    ours = is_run(path) or (path / KERNELS_FILE).is_file()
    if not ours and (path.is_file() or any(path.glob("[!.]*"))):
        raise UserError(f"{path} is neither empty nor a run folder. Choose another --out.")


def refuse_changes(earlier: Run, manifest: Manifest, redactor: Redactor) -> None:
    manifest = redacted_record(manifest, redactor)
    now, relabelled = manifest.suite, differences(earlier.manifest.labels, manifest.labels, "label ")
    # An earlier attnsweep knew fewer secrets, and another working folder spells the same files otherwise.
    was = redacted_record(earlier.manifest.suite, redactor)
    folder = Path(with_folders(was.folder or "."))
    was = msgspec.convert(_respelled(msgspec.to_builtins(was), msgspec.to_builtins(now), folder), Suite)
    gone = [fault for stored in earlier.launches for fault in launch_faults(stored.launch, now)]
    if found := changes(was, now) or gone[:1] or [str(each) for each in relabelled if each.old and each.new]:
        listed = "".join(f"\n  {change}" for change in found)
        raise UserError(
            f"{earlier.path} holds a run with other settings, and the two are never mixed:{listed}\n"
            f"Choose another --out, or resume with {earlier.path / 'runner.yaml'}."
        )


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / _LOCK).open("a")
    except OSError as error:
        raise UserError(f"{path}: can't write there: {error.strerror}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(
                f"another sweep is writing {path}. Wait for it, or choose another --out."
            ) from error
        yield


def _respelled(old: Any, new: Any, old_folder: Path) -> Any:
    """`old`, with `new`'s spelling of each path that leads to the same file."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _respelled(item, new.get(key), old_folder) for key, item in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_respelled(item, other, old_folder) for item, other in zip(old, new, strict=True)]
    if isinstance(old, str) and isinstance(new, str) and old != new:
        (old_flag, _, was), (flag, _, now) = (with_folders(each).rpartition("=") for each in (old, new))
        with contextlib.suppress(OSError, ValueError):
            return new if old_flag == flag and (old_folder / was).samefile(now) else old
    return old
