"""The subjects and places of a finding's sentences."""

from collections.abc import Iterable, Sequence

from attnsweep.base.text import series
from attnsweep.compare.effects import Gain
from attnsweep.report.wording import backend_name, label_name, load_name, point_names
from attnsweep.results.table import CellResult, Results, Row
from attnsweep.results.titles import changes_version, title, with_version
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.suite import AUTO, fixed_length

FEATURES = {"cuda_graphs": "CUDA graphs", "speculation": "speculation", "flash_attn": "flash attention"}
_BETTER = {
    "output_throughput": "faster",
    "median_e2el_ms": "faster end to end",
    "median_tpot_ms": "faster per output token",
}
_LOADS = {
    "at capacity": "within the SLOs",
    "replayed": "at the recorded pace",
    "all at once": "with every request sent at once",
}
_OUR_OPENINGS = (
    *(
        "the ",
        "running ",
        "with ",
        "for ",
        "at ",
        "within ",
        "n-gram",
        "a draft model",
        "draft model",
        "speculation ",
        "version ",
    ),
    *("there is no ", "one launch ", "one repeat "),
)


def having(axis: str, cell: CellResult, among: Sequence[CellResult] = ()) -> str:
    """The cell's value on that axis, as it follows "with"."""
    label, name = cell.labels[axis], label_name(axis, cell.labels[axis])
    if axis == "attention":
        return backend_name([cell], among)
    if label == AUTO:
        return name + (f" (ran {cell.effective[axis]})" if axis in cell.effective else "")
    if axis == "kv_cache":
        return f"{'an' if name[0] in 'Ffimn' else 'a'} {name}"
    if axis == "speculation" and label not in ("on", "off"):
        return "a draft model" if label == "draft_model" else f"{name} speculation"
    return name


def subject(axis: str, cell: CellResult, among: Sequence[CellResult] = ()) -> str:
    """The same as a singular noun."""
    label = cell.labels[axis]
    if axis in FEATURES and label in ("on", "off", "piecewise"):
        return f"running without {FEATURES[axis]}" if label == "off" else f"running with {having(axis, cell)}"
    if axis == "kv_cache" and label != AUTO:
        return f"the {label_name(axis, label)}"
    return having(axis, cell, among)


def sides(found: Gain) -> tuple[str, str]:
    """The other's name, and then the base's."""
    cells, axis = [found.other.cell, found.base.cell], found.pair.contrast.axis
    other, base = (subject(axis, cell, cells) for cell in cells)
    if _changes_version(found):
        return with_version(other, cells[0]), with_version(base, cells[1])
    return other, base


def _changes_version(found: Gain) -> bool:
    """As a side effect of another setting."""
    return found.pair.contrast.axis != "attention" and changes_version(found.base.cell, found.other.cell)


def held(cell: CellResult, axes: Sequence[str], among: Sequence[CellResult] = ()) -> str:
    """Such as "with an FP8 cache and no speculation". Empty with no axes."""
    return _with(having(axis, cell, among) for axis in axes)


def held_by_both(found: Gain, axes: Sequence[str]) -> str:
    """The same for two sides, which may not have run one version of FlashAttention."""
    cell = found.base.cell
    return _with(
        label_name(axis, cell.labels[axis])
        if axis == "attention" and _changes_version(found)
        else having(axis, cell)
        for axis in axes
    )


def _with(settings: Iterable[str]) -> str:
    # A "no" comes last, or it would seem to cover what follows it.
    said = sorted(settings, key=lambda each: each.startswith("no "))
    return f"with {series(said)}" if said else ""


def listing(names: Sequence[str], joined: str = "and") -> str:
    """Names that hold an "and" of their own get a comma between them."""
    return f", {joined} ".join(names) if any(" and " in each for each in names) else series(names, joined)


def named_axis(axes: Sequence[str]) -> str | None:
    """The one whose value can stand as a configuration's name."""
    return next((axis for axis in ("attention", "engine") if axis in axes), None)


def described(cell: CellResult, axes: Sequence[str], among: Sequence[CellResult] = ()) -> str:
    """Such as "FlashInfer with an FP8 cache and CUDA graphs"."""
    lead = named_axis(axes)
    rest = held(cell, [axis for axis in axes if axis != lead])
    if lead:
        said = f"{having(lead, cell, among)} {rest}".strip()
        return said if lead == "attention" else with_version(said, cell)
    return with_version(rest.removeprefix("with "), cell) if rest else title(cell)


def place(results: Results, row: Row) -> str:
    """Tells it from the run's other points, as in "with 512-token prompts at concurrency 8"."""
    lengths = {each.workload: fixed_length(each.settings.workload.input_len) for each in results.rows}
    if (
        point_names(results)[row.point] != row.point
        and all(lengths.values())
        and len(set(lengths.values())) == len(lengths) > 1
    ):
        return f"with {lengths[row.workload]:,}-token prompts {_at_load(row)}"
    return named_place(results, row)


def named_place(results: Results, row: Row) -> str:
    if point_names(results)[row.point] == row.point:
        return f"at {row.point}"
    is_alone = all(each.workload == row.workload for each in results.rows)
    return _at_load(row) if is_alone else f"for the {row.workload} workload {_at_load(row)}"


def _at_load(row: Row) -> str:
    name = load_name(row)
    return _LOADS.get(name, f"at {name}")


def better(metric: str) -> str:
    return _BETTER.get(metric, f"higher in {metric_title(metric)}")


def opening(words: str) -> str:
    """With a capital, unless the first word may be a user's name for something."""
    return words[0].upper() + words[1:] if words.startswith(_OUR_OPENINGS) else words
