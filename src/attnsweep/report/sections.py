"""What a sweep's report says."""

import shlex
from collections.abc import Iterable

from attnsweep.analysis.compare import Comparison, Comparisons, Reversal
from attnsweep.analysis.intervals import USEFUL_LAUNCHES, geometric_mean
from attnsweep.analysis.metrics import HEADLINE, metric_title, metric_unit
from attnsweep.analysis.results import CellResult, Results, Row
from attnsweep.report import wording
from attnsweep.report.csvfiles import mean_of
from attnsweep.report.document import Block, Bullets, Code, Section, Table
from attnsweep.report.wording import NOTHING, figure

_SHOWN_SETTINGS = (
    *(
        "attention",
        "flash_attn_version",
        "decode_kernel",
        "draft_attention",
        "kv_cache",
        "kv_scales",
        "weights",
    ),
    *(
        "speculation",
        "cuda_graphs",
        "torch_compile",
        "async_scheduling",
        "model_runner",
        "kv_capacity_tokens",
    ),
)
_WINDOW_COLUMNS = {
    "acceptance_rate": "acceptance rate",
    "acceptance_length": "acceptance length",
    "prefix_cache_hit_tokens": "cache hits, tokens",
    "preemptions": "preemptions",
    "peak_memory_mib": "peak memory, MiB",
    "mean_power_w": "power, W",
    "joules_per_output_token": "J per output token",
}


def caption(results: Results) -> str:
    """What must stand beside the figures wherever they go."""
    counts = sorted({len(row.observations) for row in results.rows if row.ranked}) or [0]
    unit = "repeat" if results.imported else "launch"
    repeats = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    plural = "" if counts[-1] == 1 else "s" if results.imported else "es"
    parts = [f"{results.model} on {results.device or 'an unnamed device'}"]
    parts.append(
        f"{repeats} {unit}{plural} a cell, {'with 95% intervals' if counts[-1] > 1 else 'so no intervals'}"
    )
    if any(cell.dummy_weights for cell in results.cells):
        parts.append("Dummy weights")
    if fixed := sorted({cell.acceptance_length for cell in results.cells if cell.acceptance_length}):
        parts.append(f"Speculation at a set acceptance length of {', '.join(map('{:g}'.format, fixed))}")
    if results.engine == "llamacpp":
        parts.append("llama.cpp: this is not the GPU comparison")
    return ". ".join(parts) + "."


def opening(results: Results) -> Section:
    limits = list(results.notes)
    if results.engine == "llamacpp":
        limits.insert(
            0,
            "These figures are llama.cpp's. They say nothing about FlashAttention against FlashInfer on a "
            "GPU.",
        )
    if any(cell.dummy_weights for cell in results.cells):
        limits.insert(
            0,
            "Dummy weights have the model's shape but not its values: output is not checked, and speed may "
            "differ a little from a trained model's.",
        )
    if any(len(row.observations) == 1 for row in results.rows if row.ranked):
        limits.append(
            "One launch gives no interval, so no difference is established. That needs 2 launches, and "
            f"{USEFUL_LAUNCHES} for a useful interval."
        )
    blocks: list[Block] = [*filter(None, [results.description]), caption(results), Bullets(limits)]
    return Section(results.name, blocks, level=1)


def speed(results: Results) -> list[Section]:
    return [
        Section(
            f"{point}: {wording.describe_point(results.at(point)[0])}",
            [_speed_table(results.at(point))],
            level=3,
        )
        for point in results.points
    ]


def notes(results: Results) -> list[Section]:
    """Cells that have the same thing said of them share a line."""
    subjects: dict[str, list[str]] = {}
    for cell in results.cells:
        for note in cell.notes:
            subjects.setdefault(note, []).append(cell.name)
    for row in results.rows:
        for note in row.notes:
            subjects.setdefault(note, []).append(f"{row.cell.name} at {row.point}")
    return (
        [Section("Notes", [Bullets([f"{', '.join(names)}: {note}" for note, names in subjects.items()])])]
        if subjects
        else []
    )


def comparisons(found: Comparisons, axes: Iterable[str]) -> list[Section]:
    """A table for each of `axes`."""
    sections = []
    for axis in axes:
        shown = [each for each in (*found.effects, *found.pairs) if each.contrast.axis == axis]
        if not shown:
            continue
        points = list(dict.fromkeys(each.contrast.point for each in shown))
        shown.sort(key=lambda each: points.index(each.contrast.point))
        marks = {
            note: at for at, note in enumerate(dict.fromkeys(n for each in shown for n in each.footnotes), 1)
        }
        table = Table(
            ["point", "ratio", "with", "see", *map(metric_title, HEADLINE)],
            [_comparison_row(each, marks) for each in shown],
            4,
        )
        remarks = [f"({at}) {note}" for note, at in marks.items()]
        remarks += [_reversal(each) for each in found.reversals if each.wins.contrast.axis == axis]
        sections.append(Section(f"The effect of {axis}", [table, Bullets(remarks)], level=3))
    return sections


def evidence(results: Results) -> list[Section]:
    if results.imported:
        return []
    return [
        *_what_ran(results.cells),
        _output_checks(results.cells),
        *_windows(results.rows),
        _environment(results),
    ]


def _speed_table(rows: list[Row]) -> Table:
    metrics = [
        *HEADLINE,
        *(["request_goodput"] if any(row.by_block("request_goodput") for row in rows) else []),
    ]

    def throughput(row: Row) -> float:
        return (mean_of(row, "output_throughput") or 0.0) if row.ranked else -1.0

    body = []
    for row in sorted(rows, key=throughput, reverse=True):
        figures = [wording.with_interval(geometric_mean(list(row.by_block(m).values()))) for m in metrics]
        figures.append(figure(mean_of(row, "tokens_per_event")))
        status = ", ".join([row.status, *row.flags, *(["unverified"] if row.cell.unverified else [])])
        failed = str(row.total("failed")) if row.observations else NOTHING
        body.append([row.cell.name, status, *(figures if row.ranked else [NOTHING] * len(figures)), failed])
    header = [f"{metric_title(metric)}, {metric_unit(metric)}" for metric in metrics]
    return Table(["cell", "status", *header, "tokens per event", "failed"], body, 2)


def _comparison_row(each: Comparison, marks: dict[str, int]) -> list[str]:
    contrast = each.contrast
    opening = [contrast.point, f"{contrast.value} / {contrast.base}", wording.context(each.context)]
    return [
        *opening,
        ", ".join(str(marks[note]) for note in each.footnotes),
        *(wording.ratio(each, m) for m in HEADLINE),
    ]


def _reversal(found: Reversal) -> str:
    contrast = found.wins.contrast
    wins, loses = (
        f"{wording.context(each.context)} ({each.ratios[found.metric].value:.2f}×)"
        for each in (found.wins, found.loses)
    )
    return (
        f"The winner changes with {found.by}: at {contrast.point}, {contrast.value} has the better "
        f"{metric_title(found.metric)} with {wins}, and {contrast.base} with {loses}."
    )


def _what_ran(cells: list[CellResult]) -> list[Section]:
    settings = [
        name
        for name in _SHOWN_SETTINGS
        if any(name in cell.effective or name in cell.unverified for cell in cells)
    ]
    if not settings:
        return [
            Section(
                "What really ran",
                ["The servers' logs hold no evidence that attnsweep can read, so nothing is verified."],
            )
        ]
    rows = [
        [
            cell.name,
            *(
                cell.effective.get(name, "unverified" if name in cell.unverified else NOTHING)
                for name in settings
            ),
        ]
        for cell in cells
    ]
    table = Table(["cell", *(name.replace("_", " ") for name in settings)], rows, len(settings) + 1)
    return [
        Section(
            "What really ran", ["From each server's own evidence. Its launch.json quotes the lines.", table]
        )
    ]


def _output_checks(cells: list[CellResult]) -> Section:
    def number(value: float | None, form: str) -> str:
        return NOTHING if value is None else format(value, form)

    rows: list[list[str]] = []
    samples: list[Block] = []
    for cell in cells:
        output = cell.output
        verdict = (
            f"not checked: {'; '.join(output.reasons)}" if output.verdict == "not checked" else output.verdict
        )
        rows += [
            [
                *(
                    cell.name,
                    verdict,
                    f"{each.prompt_len:,}",
                    f"{each.identical} of {each.prompts}",
                    f"{each.top5_agreement:.2f}",
                ),
                *(number(each.logprob_distance, ".4f"), number(each.loss_increase, "+.4f")),
            ]
            for each in output.closeness
        ] or [[cell.name, verdict, *[NOTHING] * 5]]
        if output.sample is not None:
            samples += [f"{cell.name} wrote:", Code(output.sample)]
        if output.reference_sample is not None:
            samples += ["To the same prompt, the reference wrote:", Code(output.reference_sample)]
    if len({row[1] for row in rows}) == 1 and rows[0][1].startswith("not checked"):
        return Section("Output checks", [f"Every cell is {rows[0][1]}."])
    header = [
        "cell",
        "verdict",
        "prompt tokens",
        "identical replies",
        "top-5 agreement",
        "logprob distance",
        "prompt loss",
    ]
    return Section("Output checks", [Table(header, rows, 2), *samples])


def _windows(rows: list[Row]) -> list[Section]:
    ranked = [row for row in rows if row.ranked]
    names = [name for name in _WINDOW_COLUMNS if any(row.by_block(name) for row in ranked)]
    body = [[row.cell.name, row.point, *(figure(mean_of(row, name)) for name in names)] for row in ranked]
    return (
        [
            Section(
                "During the timed windows",
                [Table(["cell", "point", *map(_WINDOW_COLUMNS.__getitem__, names)], body, 2)],
            )
        ]
        if names
        else []
    )


def _environment(results: Results) -> Section:
    facts = [
        f"Machine {m.id}: {f'{m.gpu_count} × {m.gpu}, ' if m.gpu else ''}{m.cpu}, {m.cores} cores, {m.system}"
        for m in results.machines
    ]
    for cell in results.cells:
        engine = (
            {results.engine or "engine": cell.effective["engine_version"]}
            if "engine_version" in cell.effective
            else {}
        )
        if cell.effective or not any(other.effective for other in results.cells):
            facts.append(
                "Software: "
                + ", ".join(f"{name} {version}" for name, version in (engine | cell.versions).items())
            )
    facts.append(
        "Time spent: " + ", ".join(f"{phase} {seconds:,.0f} s" for phase, seconds in results.phases_s.items())
    )
    commands = "\n\n".join(f"# {cell.name}\n{shlex.join(cell.command)}" for cell in results.cells)
    return Section("Environment and commands", [Bullets(list(dict.fromkeys(facts))), Code(commands)])
