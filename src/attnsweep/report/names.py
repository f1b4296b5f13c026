"""Cells and loads as a person would say them."""

from collections.abc import Collection

from attnsweep.analysis.compare import Comparison
from attnsweep.analysis.results import CellResult, Row
from attnsweep.schema.suite import AUTO, cell_name

_SAID = {
    "attention": {"flash_attn": "FlashAttention", "flashinfer": "FlashInfer", "triton": "Triton"},
    "speculation": {
        "off": "no speculation",
        "on": "speculation",
        "ngram": "n-gram",
        "eagle3": "EAGLE-3",
        "draft_model": "draft model",
    },
    "cuda_graphs": {"on": "CUDA graphs", "off": "no graphs"},
    "flash_attn": {"on": "flash attention", "off": "plain attention"},
}


def plain(cell: CellResult, unlike: CellResult | None = None) -> str:
    """With `unlike`, only the settings in which the two differ."""
    axes = [axis for axis, label in cell.labels.items() if not unlike or unlike.labels.get(axis) != label]
    return ", ".join(_setting(cell, axis) for axis in axes) or cell.name


def change(pair: Comparison, varied: Collection[str]) -> tuple[str, str]:
    """What the pair changes, and its settings on the other `varied` axes."""
    (base, other), axis = (row.cell for row in pair.rows[0]), pair.contrast.axis
    rest = [_setting(base, each) for each in base.labels if each in varied and each != axis]
    return f"{_setting(other, axis)} over {_setting(base, axis)}", ", ".join(rest)


def load_name(row: Row) -> str:
    point, load = row.settings, row.settings.load
    if point.limits_ms:
        return "at capacity"
    if load.paced:
        return f"{load.rate:g}/s" if load.rate else "replayed"
    return f"{load.concurrency} at once" if load.concurrency else "all at once"


def _setting(cell: CellResult, axis: str) -> str:
    label = cell.labels[axis]
    if label == AUTO:
        ran = f" (ran {cell.effective[axis]})" if axis in cell.effective else ""
        return f"auto {axis.replace('_', ' ')}{ran}"
    if axis == "kv_cache":
        return f"{label.replace('fp8', 'FP8')} cache"
    return _SAID.get(axis, {}).get(label) or cell_name({axis: label})
