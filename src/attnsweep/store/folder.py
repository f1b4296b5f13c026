"""Reading a run folder, and adding launches and kernel times to one."""

import csv
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.files import unwritable, write_file, write_folder
from attnsweep.base.redact import Redactor
from attnsweep.base.textfile import read_text
from attnsweep.schema.format import FORMAT, MIGRATIONS
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.launch import Launch, Manifest
from attnsweep.schema.suite import log_name, slug
from attnsweep.store.consistency import launch_faults, repeated_launches, request_faults, suite_faults
from attnsweep.store.csvtext import to_csv
from attnsweep.store.packed import packed_files
from attnsweep.store.requests import Requests, read_requests, to_parquet

T = TypeVar("T")

MANIFEST = "run.json"
CONFIRMATION = "confirmation"  # a run folder inside the run folder, of the gate's fresh launches
SCREENING, RACE = "screening", "race"
KERNELS_FILE = "kernels.csv"  # a row for each kernel, case and graph mode
_MOST_CSV_BYTES = 1 << 26


@dataclass(frozen=True)
class Stored:
    folder: Path
    launch: Launch
    within: str = field(default="", kw_only=True)  # its run folder, from the one whose report cites it
    packed_requests: bytes | None = field(default=None, kw_only=True, compare=False, repr=False)

    @property
    def log_name(self) -> str:
        return self.within + log_name(self.folder.name)

    def seen_from_above(self, launch: Launch, within: str) -> "Stored":
        """For the report of the run folder that holds its own, which is called `within`."""
        return Stored(self.folder, launch, within=f"{within}/", packed_requests=self.packed_requests)

    def requests(self) -> Requests:
        path = self.folder / "requests.parquet"
        requests = read_requests(path, self.packed_requests) if self.launch.windows else {}
        _refuse_faults(path, request_faults(self.launch, requests))
        return requests


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest
    launches: list[Stored]


class _Version(msgspec.Struct):
    format: int = 1


def is_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def open_run(path: Path) -> Run:
    if not is_run(path):
        raise UserError(f"{path}: not a run folder: it has no {MANIFEST}.")
    manifest = _read(path / MANIFEST, Manifest)
    _refuse_faults(path / MANIFEST, suite_faults(manifest.suite))
    packed = packed_files(path)
    folders = {folder for folder in (path / "launches").glob("[!.]*") if folder.is_dir()}
    folders |= {file.parent for file in packed if file.name == "launch.json"}
    launches = [_stored(folder, packed) for folder in sorted(folders)]
    launches.sort(key=lambda stored: (stored.launch.started, stored.folder.name))
    for stored in launches:
        _refuse_faults(stored.folder / "launch.json", launch_faults(stored.launch, manifest.suite))
    _refuse_faults(path / "launches", repeated_launches([stored.launch for stored in launches]))
    return Run(path, manifest, launches)


def _stored(folder: Path, packed: Mapping[Path, bytes]) -> Stored:
    launch = _read(record := folder / "launch.json", Launch, packed.get(record))
    return Stored(folder, launch, packed_requests=packed.get(folder / "requests.parquet"))


def redacted(launch: Launch, redactor: Redactor) -> Launch:
    """What the model wrote stays as it is: its words can be any, and other cells must decode the same."""
    probes = launch.probes
    bare = replace(launch, probes=probes and replace(probes, contexts=[], sampled=[], tasks=[]))
    hidden = redacted_record(bare, redactor)
    if not (probes and hidden.probes):
        return hidden
    kept = {"contexts": probes.contexts, "sampled": probes.sampled, "tasks": probes.tasks}
    return replace(hidden, probes=replace(hidden.probes, **kept))


class RunWriter:
    def __init__(self, run: Run, redactor: Redactor) -> None:
        self.run, self._redactor = run, redactor

    def save(self, launch: Launch, log: str, requests: Requests) -> Stored:
        """A launch is saved again as it grows. launch.json goes last, since it says what the rest holds."""
        folder = self.run.path / "launches" / launch.folder
        for record in itertools.chain(*requests.values()):
            record.error = record.error and self._redactor.text(record.error)
        files: dict[str, bytes | str] = {"server.log": self._redactor.text(log)}
        if requests:
            files["requests.parquet"] = to_parquet(requests)
        for profile in launch.profiles:
            files |= {f"traces/{slug(profile.point)}/{name}": data for name, data in profile.traces.items()}
        reduced = replace(launch, profiles=[replace(profile, traces={}) for profile in launch.profiles])
        files["launch.json"] = encoded(redacted(reduced, self._redactor))
        stored = Stored(folder, msgspec.json.decode(files["launch.json"], type=Launch))
        launches = self.run.launches
        known = [(each.folder, each.launch.started) for each in launches]
        if (folder, launch.started) in known:
            for name, content in files.items():
                write_file(folder / name, content)
            launches[known.index((folder, launch.started))] = stored
        else:
            write_folder(folder, files)
            launches.append(stored)
        return stored

    def add_wall_time(self, seconds: float) -> None:
        """A run that was begun before this was kept has no total."""
        if (manifest := self.run.manifest).wall_s is not None:
            write_file(
                self.run.path / MANIFEST,
                encoded(replace(manifest, wall_s=round(manifest.wall_s + seconds, 1))),
            )

    def set_aside(self, stored: Stored) -> None:
        """Keep a launch's files, but stop counting it."""
        aside = self.run.path / "set-aside" / f"{stored.folder.name}-{stored.launch.started.replace(':', '')}"
        try:
            aside.parent.mkdir(exist_ok=True)
            stored.folder.rename(aside)
        except OSError as error:
            raise unwritable(aside, error) from error
        self.run.launches.remove(stored)


def _refuse_faults(path: Path, faults: Iterable[str]) -> None:
    for fault in faults:
        raise UserError(f"{path}: edited or damaged: {fault}. Restore it, or measure again.")


def redacted_record(record: T, redactor: Redactor) -> T:
    return msgspec.convert(redactor.data(msgspec.to_builtins(record, builtin_types=(bytes,))), type(record))


def encoded(record: msgspec.Struct) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def _read(path: Path, kind: type[T], packed: bytes | None = None) -> T:
    try:
        record = msgspec.json.decode(packed or path.read_bytes())
        if not 1 <= (version := msgspec.convert(record, _Version).format) <= FORMAT:
            raise UserError(f"{path}: format {version}, and this attnsweep reads up to {FORMAT}. Upgrade it.")
        for older in range(version, FORMAT):
            record = MIGRATIONS.get((path.name, older), dict)(record)
        return msgspec.convert(record, kind)
    except OSError as error:
        raise UserError(f"{path}: can't read it: {error.strerror}.") from error
    # A migration meets the record before its types are checked.
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: damaged: {error}.") from error


def is_tuning(path: Path) -> bool:
    return is_run(path) and is_run(path / SCREENING)


def refuse_tuning(path: Path) -> None:
    if is_tuning(path):
        raise UserError(
            f"{path} holds a tuning, which measures each cell only as far as it needs to choose. "
            "Use a folder of `attnsweep run`."
        )


def write_kernels(folder: Path, rows: list[KernelRow]) -> None:
    write_file(folder / KERNELS_FILE, Redactor().text(to_csv([msgspec.structs.asdict(row) for row in rows])))


def read_kernels(folder: Path) -> list[KernelRow]:
    if not (path := folder / KERNELS_FILE).is_file():
        return []
    reader = csv.DictReader(read_text(path, _MOST_CSV_BYTES).splitlines())
    try:
        return [
            msgspec.convert({k: v for k, v in record.items() if v}, KernelRow, strict=False)
            for record in reader
        ]
    except (msgspec.ValidationError, csv.Error) as error:
        raise UserError(f"{path}, line {reader.line_num}: damaged: {error}.") from error
