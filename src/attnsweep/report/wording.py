"""How cells, loads, figures and ratios are put into words."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from attnsweep.base.text import counted, series
from attnsweep.compare.contrasts import Comparison, verdict_of
from attnsweep.report.document import NOTHING
from attnsweep.results.table import CellResult, Results, Row
from attnsweep.results.titles import (
    changes_version,
    flash_attention,
    flash_attn_version,
    flash_attn_versions,
    title,
    with_version,
)
from attnsweep.schema.evidence import FLASH_ATTN, PINNED_FLASH_ATTN
from attnsweep.schema.metrics import LIVE_CAPACITY, metric_title, metric_unit
from attnsweep.schema.profile import Category
from attnsweep.schema.suite import AUTO, cell_name, fixed_length
from attnsweep.schema.workload import Lengths
from attnsweep.stats.intervals import Estimate

_MOST_DIGITS = 4
AS_A_FACTOR = 2.0
_ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp"}
_SOFTWARE = _ENGINES | {"flashinfer-python": "FlashInfer"}
_DATASET_NAMES = {"random": "random tokens", "text": "natural text", "edit": "text to correct"}
_CAUSES: dict[Category, str] = {
    "moe": "experts",
    "other": "small kernels",
    "unknown": "unknown kernels",
    "idle": "idle time",
}
_SAID = {
    "engine": _ENGINES,
    "attention": {FLASH_ATTN: "FlashAttention", "flashinfer": "FlashInfer", "triton": "Triton"}
    | {name: f"FlashAttention {version}" for name, version in PINNED_FLASH_ATTN.items()},
    "speculation": {
        "off": "no speculation",
        "on": "speculation",
        "ngram": "n-gram",
        "eagle3": "EAGLE-3",
        "draft_model": "draft model",
    },
    "cuda_graphs": {"on": "CUDA graphs", "off": "no CUDA graphs", "piecewise": "piecewise CUDA graphs"},
    "flash_attn": {"on": "flash attention", "off": "plain attention"},
}
_AXES = {
    "attention": "attention backend",
    "kv_cache": "KV cache",
    "cuda_graphs": "CUDA graphs",
    "flash_attn": "flash attention",
}
TAILS = ("p99_ttft_ms", "p99_tpot_ms", "p99_itl_ms", "p99_e2el_ms")


def figure(value: float | None, digits: int = 3) -> str:
    """To these significant digits, and more only to the left of the point."""
    if value is None:
        return NOTHING
    size = abs(float(f"{value:.{digits}g}"))  # rounding may carry into another digit
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(size))) if size else 0}f}"


def figure_interval(low: float | None, high: float | None) -> str:
    """To follow a figure. It has more digits where its ends would look the same."""
    if low is None or high is None:
        return ""
    digits = next((n for n in range(3, _MOST_DIGITS + 1) if figure(low, n) != figure(high, n)), 3)
    return f" (95% CI {figure(low, digits)} to {figure(high, digits)})"


def amount(value: float | None, metric: str) -> str:
    shown = f"{round(value, 1):,g}" if value and metric == LIVE_CAPACITY else figure(value)
    return f"{shown} {metric_unit(metric).removesuffix('s' if shown == '1' else '')}"


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.high is None:
        return figure(estimate.value if estimate else None)
    spread = max(estimate.high / estimate.value - 1, 0.001)  # ±0.0% would claim certainty
    if spread >= 0.5:  # too lopsided for a ±
        return f"{figure(estimate.value)} ({figure(estimate.low)} to {figure(estimate.high)})"
    return f"{figure(estimate.value)} ±{spread:.{1 if spread < 0.1 else 0}%}"


def times(ratio: Estimate, digits: int = 3) -> str:
    """With more digits where they show the interval's width, or on which side of 1 it ends."""
    low, high = ratio.low, ratio.high
    if low is None or high is None:
        return f"{ratio.value:.{digits}f}× (no interval)"
    enough = (n for n in range(digits, _MOST_DIGITS + 1) if len({round(low, n), round(high, n), 1}) == 3)
    digits = next(enough, digits)
    return f"{ratio.value:.{digits}f}× ({low:.{digits}f} to {high:.{digits}f})"


def percent(share: float, like: float | None = None) -> str:
    """Without the %. It has one decimal, and none if it or what it is `like` is 20% or more."""
    return f"{share * 100:z.{0 if abs(share if like is None else like) >= 0.1995 else 1}f}"


def gain_size(ratio: float, beside: float = 1.0) -> str:
    """In the same unit as a larger gain that it stands `beside`."""
    return f"{ratio:.2f}×" if max(ratio, beside) >= AS_A_FACTOR else f"{percent(ratio - 1)}%"


def gain_range(least: float, most: float) -> str:
    return " to ".join(dict.fromkeys([gain_size(least, most), gain_size(most)]))


def gain(ratio: Estimate, word: str = "faster", beside: float = 1.0) -> str:
    """A ratio of at least 1, as in "2.8% faster (95% CI 0.7 to 4.9%)" or "4.85× faster (95% CI …)"."""
    return " ".join(filter(None, [gain_size(ratio.value, beside), word, f"({gain_interval(ratio, beside)})"]))


def gain_interval(ratio: Estimate, beside: float = 1.0) -> str:
    low, high = ratio.low, ratio.high
    if low is None or high is None:
        return "no interval"
    if max(ratio.value, beside) >= AS_A_FACTOR:
        return f"95% CI {low:.2f} to {high:.2f}×"

    def end(share: float) -> str:
        """One that would round to nothing gets the digit that shows its side."""
        said = percent(share, like=ratio.value - 1)
        return said if float(said) or not share else f"{share * 100:.1g}"

    return f"95% CI {end(low - 1)} to {end(high - 1)}%"


def signed(gap: float, interval: tuple[float, float] | None, digits: int) -> str:
    ends = f" ({interval[0]:+.{digits}f} to {interval[1]:+.{digits}f})" if interval else ""
    return f"{gap:+z.{digits}f}{ends}"


def judged(ratio: Estimate, metric: str) -> str:
    verdict = verdict_of(ratio, metric).replace("no clear difference", "not significant")
    return times(ratio) + ("" if ratio.low is None else f" {verdict}")


def heading(metric: str) -> str:
    return f"{metric_title(metric)}, {metric_unit(metric)}"


def labelled(labels: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def context(labels: dict[str, str] | None) -> str:
    return "on average" if labels is None else cell_name(labels) if labels else NOTHING


def lengths(value: Lengths | int | None) -> str:
    if isinstance(value, int):
        return str(value)
    return str(fixed_length(value) or f"{value[0]}-{value[1]}") if value else ""


def within_limits(limits_ms: dict[str, float]) -> str:
    return "within " + " and ".join(f"{metric_title(metric)} {ms:g} ms" for metric, ms in limits_ms.items())


def _sent(row: Row) -> str:
    return "conversation" if row.settings.workload.conversational else "request"


def describe_point(row: Row) -> str:
    point, workload, load = row.settings, row.settings.workload, row.settings.load
    dataset = _DATASET_NAMES.get(workload.dataset, workload.dataset)
    sent = _sent(row)
    timed = "timed for as many turns as in " if workload.conversational and load.steady else ""
    parts = [
        "one repeated token" if row.repeats_one_token else not point.imported and dataset,
        workload.prefix_len and f"a shared prefix of {workload.prefix_len}",
        workload.system_len and f"a system prompt of {lengths(workload.system_len)}",
        workload.turns and f"{lengths(workload.turns)} turns",
        workload.input_len and f"{lengths(workload.input_len)} in",
        workload.output_len and f"{lengths(workload.output_len)} out",
        not point.imported and workload.body.get("temperature") != 0 and "sampled",
        workload.think_time_s
        and f"pauses of {'-'.join(dict.fromkeys(map('{:g}'.format, workload.think_time_s)))} s",
        workload.replies == "recorded" and "recorded replies",
        load.rate and f"{load.rate:g} {sent}s/s",
        load.concurrency and f"concurrency {'at most ' if row.paced else ''}{load.concurrency}",
        load.steady and "steady state",
        (point.limits_ms and within_limits(point.limits_ms))
        or (load.duration_s and f"for {load.duration_s:g} s")
        or (load.requests and f"{timed}{counted(load.requests, sent)}"),
    ]
    return ", ".join(str(part) for part in parts if part)


def caption(results: Results, *, intervals: bool = True) -> str:
    """What must stand beside the figures wherever they go. `intervals` is whether these could have any."""
    running = results.engine == "endpoint"  # its device is only the client's
    model = results.model.removeprefix("shape:")
    parts = [f"{model} on {'running servers' if running else results.device or 'an unnamed device'}"]
    if counts := results.launch_counts:
        fewest = f"{counts[0]} to " if len(counts) > 1 else ""
        repeats = fewest + counted(counts[-1], results.replicate)
        spread = f" over {len(results.machines)} machines" if len(results.machines) > 1 else ""
        sureness = ", with 95% intervals" if counts[-1] > 1 else ", so no intervals"
        parts.append(f"{repeats} of each configuration{spread}{sureness * intervals}")
    if intervals and (pairs := results.fewest_pairs):
        parts.append(f"Some ratios rest on {counted(pairs, 'pair')} of launches")
    if fixed_axes := _in_every_cell(results):
        parts.append(f"In every configuration: {', '.join(fixed_axes)}")
    if any(cell.dummy_weights for cell in results.cells):
        parts.append("Dummy weights")
    if any(row.repeats_one_token for row in results.rows):
        parts.append("Prompts of one repeated token")
    if fixed := sorted({cell.acceptance_length for cell in results.cells if cell.acceptance_length}):
        parts.append(f"Draft acceptance simulated at {', '.join(map('{:g}'.format, fixed))} tokens a step")
        real = [
            cell.labels.get("speculation")
            for cell in results.cells
            if cell.speculates and not cell.acceptance_length
        ]
        if names := series([label_name("speculation", each) for each in dict.fromkeys(real) if each]):
            parts[-1] += f", except for {names}"
    if results.engine == "llamacpp":
        parts.append("llama.cpp: this is not the GPU comparison")
    return ". ".join(parts) + "."


def _in_every_cell(results: Results) -> list[str]:
    fixed = {axis: label_name(axis, each[0]) for axis, each in results.axes.items() if len(each) == 1}
    started = [cell for cell in results.cells if cell.effective]
    if started and "attention" not in varied(results) and all(map(flash_attn_version, started)):
        fixed["attention"] = flash_attention(started, "or")
    return list(fixed.values())


def software(cell: CellResult, engine: str | None) -> list[str]:
    """With their versions, and the engine first."""
    # Another engine may be installed beside the one that served.
    others = _ENGINES.keys() - {engine} if engine in _ENGINES else set()
    known = {name: version for name, version in cell.versions.items() if name in _SOFTWARE.keys() - others}
    versions = {engine or "engine": cell.effective.get("engine_version")} | known
    return [f"{_SOFTWARE.get(name, name)} {version}" for name, version in versions.items() if version]


def stacks(results: Results) -> list[str]:
    """Every engine and then its libraries, or each engine with its own where those differ."""
    own = sorted(
        {tuple(software(cell, results.engine_of(cell))) for cell in results.cells} - {()}, reverse=True
    )
    if len({each[1:] for each in own} - {()}) > 1:
        return [engine + f" ({', '.join(rest)})" * bool(rest) for engine, *rest in own]
    return sorted({name for each in own for name in each}, reverse=True)


def facts(results: Results) -> str:
    running = results.engine == "endpoint"  # its device is only the client's
    day = re.match(r"(\d{4})-?(\d\d)-?(\d\d)", results.started)
    counts = results.launch_counts
    parts = [
        results.engine == "llamacpp" and "This is not the GPU comparison",
        "running servers" if running else results.device,
        results.model.removeprefix("shape:")
        + (", dummy weights" if any(cell.dummy_weights for cell in results.cells) else ""),
        *stacks(results),
        counts and (f"{counts[0]}–" if counts[1:] else "") + counted(counts[-1], results.replicate),
        day and "-".join(day.groups()),
        any(row.repeats_one_token for row in results.rows) and "prompts of one repeated token",
    ]
    return " · ".join(str(part) for part in parts if part)


def cause_name(category: Category) -> str:
    return _CAUSES.get(category, category)


def plain(cell: CellResult, unlike: CellResult | None = None, among: Sequence[CellResult] = ()) -> str:
    """With `unlike`, only the settings in which the two differ. It must be told from those `among`."""
    axes = [axis for axis, label in cell.labels.items() if not unlike or unlike.labels.get(axis) != label]
    if not axes:
        return title(cell)
    said = settings(cell, axes, [unlike] if unlike else among)
    is_implied = "attention" in axes or (unlike and not changes_version(unlike, cell))
    return said if is_implied else with_version(said, cell)


def cell_names(results: Results) -> dict[str, str]:
    """For tables, by stored name. Each gives the settings in which the run's cells differ."""
    axes, cells = varied(results), results.cells
    backends = list({cell.labels.get("attention"): cell for cell in cells}.values())
    is_version_said = "attention" in axes or len(flash_attn_versions(cells)) < 2

    def name(cell: CellResult) -> str:
        said = settings(cell, axes, backends)
        return title(cell) if not said else said if is_version_said else with_version(said, cell)

    return {cell.name: name(cell) for cell in cells}


def point_names(results: Results) -> dict[str, str]:
    """By stored name, which stands where the words would not tell two points apart."""
    said = {row.point: point_name(row) for row in results.rows}
    counts = Counter(said.values())
    return {point: name if counts[name] == 1 else point for point, name in said.items()}


def settings(cell: CellResult, axes: Collection[str], among: Sequence[CellResult] = ()) -> str:
    return ", ".join(_setting(cell, axis, among) for axis in cell.labels if axis in axes)


def those(cells: Sequence[CellResult], among: Sequence[CellResult]) -> str:
    """By the settings that pick them out, if any do."""
    if len(cells) == len(among):
        return "all"
    common = set.intersection(*(set(cell.labels.items()) for cell in cells))
    if len(cells) > 1 and sum(common <= cell.labels.items() for cell in among) == len(cells):
        shared = {axis: label for axis, label in cells[0].labels.items() if (axis, label) in common}
        said = (backend_name(cells) if axis == "attention" else _setting(cells[0], axis) for axis in shared)
        return f"all with {', '.join(said)}"
    return "; ".join(map(plain, cells))


def varied(results: Results) -> list[str]:
    return [axis for axis, labels in results.axes.items() if len(labels) > 1]


def axis_name(axis: str) -> str:
    return _AXES.get(axis, axis)


def label_name(axis: str, label: str) -> str:
    if label == AUTO:
        return f"auto {axis.replace('_', ' ')}"
    if axis == "kv_cache":
        return f"{'FP8' if label == 'fp8' else label} cache"
    if axis == "version":
        return f"version {label}"
    is_a_setting = re.match(r"\w+=", label)  # as another tool's folders are named
    return _SAID.get(axis, {}).get(label) or (label if is_a_setting else cell_name({axis: label}))


def kernel_name(kernel: str) -> str:
    return re.sub(rf"^{FLASH_ATTN}(?=\d$)", "FlashAttention ", kernel)


def change(pair: Comparison, axes: Collection[str]) -> tuple[str, str]:
    """What the pair changes, and its settings on the rest of `axes`."""
    bases, others = ([row.cell for row in side] for side in zip(*pair.rows, strict=True))
    base, other, axis = bases[0], others[0], pair.contrast.axis
    rest = {*axes} - {axis}
    if axis == "attention":
        sides = [backend_name(cells, [base, other]) for cells in (others, bases)]
        return " over ".join(sides), settings(base, rest)
    sides = [_setting(cell, axis) for cell in (other, base)]
    # An average may be over backends too.
    if pair.rows[1:] or not changes_version(base, other):
        return " over ".join(sides), settings(base, rest)
    return " over ".join(map(with_version, sides, (other, base))), settings(base, rest - {"attention"})


def point_name(row: Row) -> str:
    return f"{row.workload}, {load_name(row)}"


def load_name(row: Row) -> str:
    point, load = row.settings, row.settings.load
    if point.limits_ms:
        return "at capacity"
    if load.paced:
        return f"{load.rate:g} {_sent(row)}s/s" if load.rate else "replayed"
    return f"concurrency {load.concurrency}" if load.concurrency else "all at once"


def backend_name(cells: Sequence[CellResult], among: Sequence[CellResult] = ()) -> str:
    """Of cells with one value on the attention axis. Others `among` them may have asked for a version."""
    label, ran = cells[0].labels["attention"], flash_attention(cells)
    asked = label_name("attention", label)
    if label == FLASH_ATTN:
        has_twin = any(each.labels.get("attention") in PINNED_FLASH_ATTN for each in among)
        return (ran or asked) + " by default" * has_twin
    if label == AUTO and not all(map(flash_attn_version, cells)):
        others = (cell.effective.get("attention") for cell in cells if not flash_attn_version(cell))
        ran = " and ".join(dict.fromkeys(filter(None, [ran, *others])))
    return f"{asked} (ran {ran})" if ran and ran != asked else asked


def _setting(cell: CellResult, axis: str, among: Sequence[CellResult] = ()) -> str:
    if axis == "attention":
        return backend_name([cell], among)
    label = cell.labels[axis]
    ran = f" (ran {cell.effective[axis]})" if label == AUTO and axis in cell.effective else ""
    return label_name(axis, label) + ran


def requests_per_launch(row: Row) -> str:
    return f"{row.mean('completed') or 0:,.0f}"
