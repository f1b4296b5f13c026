"""kernels.csv: a row for each kernel, case and graph mode."""

import csv
from pathlib import Path
from typing import Literal

import msgspec

from attnsweep.errors import UserError
from attnsweep.redact import Redactor
from attnsweep.store.csvtext import to_csv
from attnsweep.store.files import write_file
from attnsweep.textfile import read_text

KERNELS_FILE = "kernels.csv"
_MOST_BYTES = 1 << 26


class KernelRow(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    kernel: str
    phase: str
    kv_cache: str
    batch: int
    context: int
    query_len: int
    cuda_graphs: str
    status: Literal["ok", "wrong", "unsupported", "failed"] = "ok"
    median_us: float | None = None
    iqr_us: float | None = None
    share_of_limit: float | None = None  # the least time that the card's measured rates allow, over this one
    error: float | None = None  # relative, against float32 attention on the same cache
    error_unquantised: float | None = None  # and on the cache as it was before FP8
    reason: str = ""
    bytes: int
    flops: int
    copy_tb_per_s: float
    matrix_tflops: float
    model: str
    layers: int
    query_heads: int
    kv_heads: int
    head_size: int
    versions: str = ""


def write_kernels(folder: Path, rows: list[KernelRow]) -> None:
    write_file(folder / KERNELS_FILE, Redactor().text(to_csv([msgspec.structs.asdict(row) for row in rows])))


def read_kernels(folder: Path) -> list[KernelRow]:
    if not (path := folder / KERNELS_FILE).is_file():
        return []
    reader = csv.DictReader(read_text(path, _MOST_BYTES).splitlines())
    try:
        return [
            msgspec.convert({k: v for k, v in record.items() if v}, KernelRow, strict=False)
            for record in reader
        ]
    except (msgspec.ValidationError, csv.Error) as error:
        raise UserError(f"{path}, line {reader.line_num}: damaged: {error}.") from error
