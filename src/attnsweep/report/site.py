"""Writing the reports of several runs, and the front page over them."""

import html
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from attnsweep.base.files import write_file
from attnsweep.bisect.folder import Folder
from attnsweep.bisect.search import retraced
from attnsweep.report.analysis import Analysis
from attnsweep.report.csvfiles import summary_records
from attnsweep.report.document import Section
from attnsweep.report.front.between import against
from attnsweep.report.front.index import Entry, index, listing
from attnsweep.report.own_files import (
    OF_A_BISECTION,
    OF_A_HISTORY,
    OF_A_RUN,
    OF_A_TUNING,
    OF_AN_INDEX,
    has_front_page,
    mark_as_static,
    refuse_to_replace,
)
from attnsweep.report.page import write_page
from attnsweep.report.pages.bisect import write_bisection_report
from attnsweep.report.pages.brief import brief
from attnsweep.report.pages.run import write_run_page
from attnsweep.report.pages.tuning import as_results, write_recommendation
from attnsweep.report.pages.tuning_findings import in_brief
from attnsweep.report.wording import facts
from attnsweep.results.table import Results
from attnsweep.store.csvtext import to_csv
from attnsweep.store.folder import SCREENING
from attnsweep.tune.recommendation import recommend
from attnsweep.tune.standings import Standings


def write_reports(
    every: list[Results],
    out: Path,
    tunings: Mapping[Path, Standings] = {},
    bisections: Sequence[Folder] = (),
    histories: Sequence[Path] = (),
) -> list[Section]:
    """A folder for each, and the front page. Returns what suits a terminal."""
    sources = [
        *((Path(results.source), OF_A_RUN) for results in every),
        *((source, OF_A_TUNING) for source in tunings),
        *((each.path, OF_A_BISECTION) for each in bisections),
        *((source, OF_A_HISTORY) for source in histories),
    ]
    names: list[str] = []
    for at, (source, files) in enumerate(sources, 1):
        names.append(_folder_name(source, out, names, at))
        refuse_to_replace(out / names[-1], files)
    refuse_to_replace(out, OF_AN_INDEX)
    if not has_front_page(out):  # a page links back only to one that is there
        write_page(listing([Entry(name, name) for name in names]), out)

    shown: list[Section] = []
    analyses: dict[str, Analysis] = {}
    others, left = [], iter(names)
    for results, name in zip(every, left, strict=False):
        analyses[name] = write_run_page(results, out / name)
        shown += [brief(analyses[name]), *(against(every[0], results) if len(analyses) > 1 else [])]
    for (source, standings), name in zip(tunings.items(), left, strict=False):
        shown.append(replace(write_recommendation(standings, source, out / name)[-1], title=name))
        screened, found = standings.results.get(SCREENING), recommend(standings)
        entry = _entry(out / name, screened and as_results(screened, found))
        others.append(entry._replace(finding=in_brief(standings, found)))
    for each, name in zip(bisections, left, strict=False):
        said = write_bisection_report(retraced(each.plan, each), each.started, out / name)
        shown.append(replace(said[-1], title=name))
        others.append(_entry(out / name))
    for source, name in zip(histories, left, strict=True):
        _copy_history(source, out / name)
        others.append(_entry(out / name))

    records = [
        {"run": name} | row for name, each in analyses.items() for row in summary_records(each.results)
    ]
    if records:
        write_file(out / "summary.csv", to_csv(records))
    mark_as_static(out)
    write_page(index(analyses, others), out)
    return shown


def _copy_history(source: Path, out: Path) -> None:
    """It is not made again, since its metrics and threshold were flags of `attnsweep history`."""
    if source.resolve() != out.resolve():
        found = (path for name in OF_A_HISTORY for path in (source / name, *source.glob(f"{name}/*")))
        for path in filter(Path.is_file, found):
            write_file(out / path.relative_to(source), path.read_bytes())


def _entry(folder: Path, results: Results | None = None) -> Entry:
    """In the words that its page opens with: its title, and its first finding or else its first paragraph."""
    page = (folder / "index.html").read_text(encoding="utf-8", errors="replace")
    top = page.partition("</header>")[0].rpartition("<header")[2]

    def text(tag: str) -> str:
        found = re.search(rf"(?s)<{tag}(?: [^>]*)?>([^<]*)</{tag}>", top)
        return html.unescape(found[1]) if found else ""

    entry = Entry(folder.name, text("h1") or folder.name, text("strong") or text("p"))
    return (
        entry._replace(facts=facts(results), started=results.started) if results and results.rows else entry
    )


def _folder_name(source: Path, out: Path, taken: Collection[str], at: int) -> str:
    name = source.resolve().name
    if source.resolve().parent != out.resolve():
        name = re.sub(r"[^\w.-]+", "-", name)
    return f"{name}-{at}" if name in taken else name
