"""Writing a report's files."""

import re
from pathlib import Path

from attnsweep.analysis.compare import compare
from attnsweep.analysis.results import Results
from attnsweep.errors import UserError
from attnsweep.report import sections
from attnsweep.report.csvfiles import comparison_records, summary_records, to_csv
from attnsweep.report.document import Block, Link, Section, to_html, to_markdown
from attnsweep.report.plots import metric_plots
from attnsweep.store.files import write_file


def write_report(results: Results, out: Path) -> list[Section]:
    """Returns the part of it that suits a terminal."""
    if not results.rows:
        raise UserError(f"{results.source}: no launch has been saved, so there is nothing to report.")
    compared = compare(results)
    plots = metric_plots(results, sections.caption(results))
    opening, speed, notes = sections.opening(results), sections.speed(results), sections.notes(results)
    effects = sections.comparisons(compared, results.axes)
    method = "Ratios pair launches within blocks. Each has its own 95% interval, so one in twenty may miss."
    document = [
        opening,
        Section("Speed", list(plots)),
        *speed,
        *notes,
        *([Section("Comparisons", [] if results.imported else [method]), *effects] if effects else []),
        *sections.evidence(results),
    ]
    write_file(out / "summary.csv", to_csv(summary_records(results)))
    write_file(out / "comparisons.csv", to_csv(comparison_records(compared)))
    for plot in plots:
        write_file(out / plot.path, plot.png)
    _write_pages(document, out)
    return [opening, *speed, *notes]


def write_reports(every: list[Results], out: Path) -> list[Section]:
    """A folder for each run, and an index. Runs share no blocks, so no ratio is taken between them."""
    shown: list[Section] = []
    index: list[Block] = ["Separate runs. To hold one against another, use `attnsweep gate`."]
    records, taken = [], set()
    for at, results in enumerate(every, 1):
        name = re.sub(r"[^\w.-]+", "-", Path(results.source).resolve().name)
        name = f"{name}-{at}" if name in taken else name
        taken.add(name)
        shown += write_report(results, out / name)
        index += [Link(f"{results.name} ({name})", f"./{name}/index.html"), sections.caption(results)]
        records += [{"run": name} | record for record in summary_records(results)]
    write_file(out / "summary.csv", to_csv(records))
    _write_pages([Section("attnsweep reports", index, level=1)], out)
    return shown


def _write_pages(document: list[Section], out: Path) -> None:
    write_file(out / "report.md", to_markdown(document))
    write_file(out / "index.html", to_html(document))
