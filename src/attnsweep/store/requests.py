"""Per-request records as Parquet."""

from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attnsweep.base.errors import UserError, one_line
from attnsweep.schema.launch import Window
from attnsweep.schema.requests import RequestRecord

Requests = dict[str, list[RequestRecord]]  # by point

_ARROW_TYPES = {int: pa.int32(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_FIELDS = [field for field in msgspec.structs.fields(RequestRecord) if field.name not in ("itl_us", "text")]
_COLUMNS = {field.name: _ARROW_TYPES[(get_args(field.type) or [field.type])[0]] for field in _FIELDS}
_COLUMNS |= {"queue_ms": pa.float32(), "send_lag_ms": pa.float32()}
_NEVER_EMPTY = [*(field.name for field in _FIELDS if field.default is not None), "point", "itl_us"]


def of_window(requests: Requests, window: Window) -> list[RequestRecord]:
    return [record for record in requests.get(window.point, []) if record.window == window.number]


def to_parquet(requests: Requests) -> bytes:
    records = [record for records in requests.values() for record in records]
    points = [point for point, records in requests.items() for _ in records]
    columns = {"point": pa.array(points, pa.string())}
    columns |= {name: pa.array([getattr(r, name) for r in records], kind) for name, kind in _COLUMNS.items()}
    offsets = np.cumsum([0, *(len(record.itl_us) // 4 for record in records)])
    gaps = np.frombuffer(b"".join(record.itl_us for record in records), np.uint32)
    columns["itl_us"] = pa.LargeListArray.from_arrays(offsets, gaps)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, compression="zstd", use_dictionary=["point"], store_schema=False)
    return bytes(sink.getvalue())


def read_requests(path: Path, packed: bytes | None = None) -> Requests:
    try:
        table = pq.ParquetFile(pa.BufferReader(packed) if packed else path, pre_buffer=False).read(
            use_threads=False
        )
        present = table.column_names
        columns = {name: _values(table[name], kind) for name, kind in _COLUMNS.items() if name in present}
        if empty := [name for name in _NEVER_EMPTY if name in present and table[name].null_count]:
            raise UserError(f"{path}: edited or damaged: {empty[0]} has empty values.")
        gaps = table["itl_us"].cast(pa.large_list(pa.uint32())).combine_chunks()
        offsets, values = gaps.offsets.to_numpy().tolist(), gaps.values.to_numpy().astype(np.uint32).tobytes()
        requests: Requests = {}
        points = _values(table["point"], pa.string())
        for row, (point, *fields) in enumerate(zip(points, *columns.values(), strict=True)):
            itl_us = values[4 * offsets[row] : 4 * offsets[row + 1]]
            record = RequestRecord(itl_us=itl_us, **dict(zip(columns, fields, strict=True)))
            requests.setdefault(point, []).append(record)
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(f"{path}: can't read the request records: {one_line(error)}") from error
    return requests


def _values(column: pa.ChunkedArray, kind: pa.DataType) -> list[Any]:
    """Through NumPy where no value is missing, which is several times as fast."""
    if column.null_count == len(column):
        return [None] * len(column)
    column = column if column.type == kind else column.cast(kind)
    return list(column.to_pylist() if column.null_count else column.to_numpy().tolist())
