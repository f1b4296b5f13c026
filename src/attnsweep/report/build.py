"""Putting a report's sections in order, and writing its files."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from attnsweep.analysis.analyse import Analysis, analyse
from attnsweep.analysis.between_runs import between_runs, run_differences
from attnsweep.analysis.comparability import were_interleaved
from attnsweep.analysis.metrics import metric_title
from attnsweep.analysis.results import Results
from attnsweep.base.errors import UserError
from attnsweep.base.files import write_file
from attnsweep.report.brief import brief
from attnsweep.report.csvfiles import comparison_records, profile_records, summary_records
from attnsweep.report.document import Block, Link, Section, Table, plots_in, to_markdown
from attnsweep.report.notes import sentence
from attnsweep.report.page import to_html
from attnsweep.report.plots import bars, canvas, ratios, trends
from attnsweep.report.plots.conversations import ttft_by_context
from attnsweep.report.sections import effects, environment, evidence
from attnsweep.report.sections.answer import every_answer
from attnsweep.report.sections.charts import charts, tails
from attnsweep.report.sections.conversations import conversations
from attnsweep.report.sections.first_screen import facts, first_screen
from attnsweep.report.sections.gaps import gaps
from attnsweep.report.sections.kernels import kernels
from attnsweep.report.sections.speed import notes, speed
from attnsweep.report.wording import caption, judged
from attnsweep.schema.notes import note
from attnsweep.store.changes import listed
from attnsweep.store.csvtext import to_csv

_PAIRED = "Ratios pair launches within blocks. Each has its own 95% interval, so one in twenty may miss."
_APART = "Some cells were measured apart: see the footnotes. Each 95% interval may miss, one time in twenty."


def write_report(results: Results, out: Path) -> list[Section]:
    """Returns the part of it that suits a terminal."""
    if not results.rows and not results.kernels:
        raise UserError(f"{results.source}: no launch has been saved, so there is nothing to report.")
    analysis = analyse(results)
    if results.rows:  # first, so that the figures are safe whatever becomes of the plots
        write_file(out / "summary.csv", to_csv(summary_records(results)))
        write_file(out / "comparisons.csv", to_csv(comparison_records(analysis.comparisons)))
    if profiled := profile_records(results):
        write_file(out / "profile.csv", to_csv(profiled))
    with canvas.style():
        document = [first_screen(analysis), *_body(analysis)]
    for plot in plots_in(document):
        write_file(out / f"{plot.path}.png", plot.png)
        write_file(out / f"{plot.path}.svg", plot.svg)
    _write_pages(document, out)
    return [brief(analysis)]


def write_reports(every: list[Results], out: Path) -> list[Section]:
    """A folder for each run, and an index that compares each with the first."""
    shown: list[Section] = []
    index = [Section("attnsweep reports", level=1)]
    records, taken = [], set()
    for at, results in enumerate(every, 1):
        name = Path(results.source).resolve().name
        if Path(results.source).resolve().parent != out.resolve():
            name = re.sub(r"[^\w.-]+", "-", name)
        name = f"{name}-{at}" if name in taken else name
        taken.add(name)
        shown += write_report(results, out / name)
        blocks: list[Block] = [*filter(None, [results.description]), facts(results)]
        index.append(Section(name, [*blocks, Link("Open the report", f"./{quote(name)}/index.html")]))
        against = _against(every[0], results) if at > 1 else []
        index += against
        shown += against
        records += [{"run": name} | record for record in summary_records(results)]
    write_file(out / "summary.csv", to_csv(records))
    write_file(out / ".nojekyll", "")  # GitHub Pages then serves the files as they are
    _write_pages(index, out)
    return shown


def _body(analysis: Analysis) -> list[Section]:
    """In the order of a reader's questions."""
    results = analysis.results
    kernel_sections = kernels(results.kernels, analysis.kernel_gaps)
    if not results.rows:
        return kernel_sections
    answers = every_answer(analysis)
    limits = [replace(each, level=2) for each in answers if each.title == "Limits"]
    sections = [
        Section("How much, how sure?", charts(results)),
        *_folded([each for each in answers if each.title != "Limits"]),
        *_folded(_figures(results)),
        *_question("Why?", [*_axes(analysis), *_causes(analysis), *kernel_sections]),
    ]
    checks = [evidence.what_ran(results.rows, results.cells), evidence.output_checks(results.cells)]
    trust = _folded([*notes(results), *([] if results.imported else checks)])
    if limits or trust:
        sections += [Section("Can I trust it?", [block for each in limits for block in each.blocks]), *trust]
    if results.imported:
        return sections
    again = [environment.environment(results), environment.reproduce(results, analysis.answers)]
    return [*sections, *_question("How do I reproduce it?", again)]


def _figures(results: Results) -> list[Section]:
    return [
        Section("Speed", [*bars.metric_plots(results)]),
        *speed(results),
        *tails(results),
        *conversations(results),
        *_filled("TTFT by context length", [*ttft_by_context(results)]),
        *_filled("Latency distributions", [*bars.distribution_plots(results)]),
    ]


def _axes(analysis: Analysis) -> list[Section]:
    results, compared = analysis.results, analysis.comparisons
    if not (tables := effects.comparisons(compared, results.axes)):
        return []
    paired = all(were_interleaved(*pair.rows[0]) for pair in compared.pairs)
    method: list[Block] = [] if results.imported else [_PAIRED if paired else _APART]
    return [
        Section("What each axis does", [*method, *ratios.effects(results, compared)]),
        *tables,
        *_filled("FP8 by context length", [*trends.fp8_gain(results, compared)]),
    ]


def _causes(analysis: Analysis) -> list[Section]:
    if (results := analysis.results).imported:
        return []
    counters = [*bars.resource_plots(results), *evidence.windows(results.rows)]
    return [*gaps(analysis.token_gaps, caption(results)), *_filled("Capacity, energy and counters", counters)]


def _question(title: str, sections: list[Section]) -> list[Section]:
    return [Section(title), *_folded(sections)] if sections else []


def _folded(sections: list[Section]) -> list[Section]:
    return [replace(each, level=each.level + 1, folded=each.level == 2) for each in sections]


def _filled(title: str, blocks: list[Block]) -> list[Section]:
    return [Section(title, blocks)] if blocks else []


def _against(first: Results, later: Results) -> list[Section]:
    title, differing = f"Against {Path(first.source).resolve().name}", run_differences(first, later)
    said: list[Block] = [
        sentence(note(code, differences=names))
        for code, unlike in (("runs_unlike", True), ("sides_differ", False))
        if (names := listed(each for each in differing if each.unlike == unlike))
    ]
    if not (found := list(between_runs(first, later))):
        return [Section(title, said[:1], level=3)] if said else []
    metrics = list(dict.fromkeys(metric for each in found for metric in each.ratios))
    body = [
        [each.row.cell.name, each.row.point, *(judged(each.ratios.get(m), m) for m in metrics)]
        for each in found
    ]
    warning = (
        f"This run over {caption(first).partition('. ')[0]}. Separate runs share no blocks, so a ratio "
        "includes whatever differs between their machines, and its interval does not. `attnsweep gate` "
        "allows for that."
    )
    table = Table(["cell", "point", *map(metric_title, metrics)], body, 2)
    return [Section(title, [warning, *said, table], level=3)]


def _write_pages(document: list[Section], out: Path) -> None:
    write_file(out / "report.md", to_markdown(document))
    write_file(out / "index.html", to_html(document))
