"""A run folder as pandas frames."""

import os
from functools import cached_property
from pathlib import Path

import msgspec
import pandas as pd

from attnsweep.compare.contrasts import compare
from attnsweep.metrics.figures import itl_ms
from attnsweep.report.csvfiles import COMPARISON_COLUMNS, comparison_records, summary_records
from attnsweep.results.sources import open_results
from attnsweep.results.table import Observation, Row
from attnsweep.schema.requests import RequestRecord
from attnsweep.store.csvtext import Record
from attnsweep.store.folder import is_run, open_run
from attnsweep.store.requests import of_window

_KEYS = (
    "cell",
    "point",
    "workload",
    "concurrency",
    "rate",
    "machine",
    "launch",
    "window",
    "status",
    "counted",
)
_OF_A_REQUEST = [name for name in RequestRecord.__struct_fields__ if name not in ("itl_us", "text", *_KEYS)]
_TEXT = (
    "cell",
    "point",
    "workload",
    "machine",
    "gpu",
    "model",
    "value",
    "base",
    "context",
    "error",
    "kl_method",
    "flash_attn_version",
    "base_flash_attn_version",
)


class RunFrames:
    """Each frame has the run's axes as its first columns, and is made when it is first used."""

    def __init__(self, path: Path) -> None:
        self._results = open_results(path)
        self._launches = open_run(path).launches if is_run(path) else []
        self.axes = {axis.lstrip("-"): labels for axis, labels in self._results.axes.items()}

    def __repr__(self) -> str:
        results = self._results
        return f"<RunFrames {results.source}: {len(results.cells)} cells at {', '.join(results.points)}>"

    @cached_property
    def summary(self) -> pd.DataFrame:
        """summary.csv: a row for each cell and point."""
        return _with_numbers(pd.DataFrame(summary_records(self._results)), (*_TEXT, *self.axes))

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """comparisons.csv. The axes are those of the ratio's numerator, and empty where it is averaged."""
        found = compare(self._results)
        labels = [
            (each.context or {}) | {each.contrast.axis: each.contrast.value}
            for each in (*found.effects, *found.pairs)
            for _ in each.ratios
        ]
        frame = pd.DataFrame(comparison_records(found), columns=COMPARISON_COLUMNS)
        return self._with_axes(_with_numbers(frame, _TEXT), labels)

    @cached_property
    def windows(self) -> pd.DataFrame:
        """A row for each timed window, and a column for each metric."""
        every = self._windows()
        records = [_keys(row, each) | each.figures for row, each in every]
        frame = pd.DataFrame(records, columns=None if records else _KEYS)
        return self._with_axes(_with_numbers(frame, _TEXT), [row.cell.labels for row, _ in every])

    @cached_property
    def observations(self) -> pd.DataFrame:
        """The same as `windows`, with a row for each metric that has a value."""
        keys = list(self.windows.columns[: len(self.axes) + len(_KEYS)])
        named = {name: f"{name}_axis" for name in ("metric", "value") if name in keys}
        long = self.windows.rename(columns=named).melt(
            [named.get(key, key) for key in keys], var_name="metric"
        )
        return long.dropna(subset="value").reset_index(drop=True)

    @cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each timed request of those windows. Another tool's results have none."""
        timed = {}
        for stored in self._launches:
            launch, requests = stored.launch, stored.requests()
            for window in launch.windows:
                timed[launch.cell, launch.block, window.point, window.number] = of_window(requests, window)
        records, labels = [], []
        for row, each in self._windows() if timed else []:
            keys, point = _keys(row, each), row.settings
            is_open = row.paced or (point.limits_ms and not point.workload.conversational)
            no_queue = {} if is_open else {"queue_ms": None}
            for request in timed[row.cell.name, each.block, row.point, each.window]:
                gaps = {"tpot_ms": request.tpot_ms, "itl_ms": itl_ms([request])}
                records.append(keys | msgspec.structs.asdict(request) | gaps | no_queue)
                labels.append(row.cell.labels)
        frame = pd.DataFrame(records, columns=[*_KEYS, *_OF_A_REQUEST, "tpot_ms", "itl_ms"])
        return self._with_axes(_with_numbers(frame, (*_TEXT, "itl_ms")), labels)

    def _windows(self) -> list[tuple[Row, Observation]]:
        return [(row, each) for row in self._results.rows for each in row.observations]

    def _with_axes(self, frame: pd.DataFrame, labels: list[dict[str, str]]) -> pd.DataFrame:
        axes = pd.DataFrame(labels, columns=list(self._results.axes))
        axes.columns = pd.Index([f"{name}_axis" if name in frame else name for name in self.axes])
        return pd.concat([axes, frame], axis="columns")


def read_run(path: str | os.PathLike[str]) -> RunFrames:
    """A run folder, or a folder of another tool's results. Raises UserError if it is neither, or damaged."""
    return RunFrames(Path(path).expanduser())


def _keys(row: Row, window: Observation) -> Record:
    load = row.settings.load
    counted = row.ranked and any(each is window for each in row.counted)
    place = (row.cell.name, row.point, row.workload, load.concurrency, load.rate)
    return dict(
        zip(_KEYS, (*place, window.machine, window.block, window.window, row.status, counted), strict=True)
    )


def _with_numbers(frame: pd.DataFrame, text: tuple[str, ...]) -> pd.DataFrame:
    """Columns of figures become numbers, also where all are missing. A name such as 0.30 stays text."""
    for name in frame.columns.difference(text):
        numbers = pd.to_numeric(frame[name], errors="coerce")
        if numbers.count() == frame[name].count():
            frame[name] = numbers
    return frame
