"""The front page of a folder of runs: the answer, a list of every report, and the runs side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from attnsweep.compare.winners import headlines
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import Block, Findings, Link, Section, bullets, filled
from attnsweep.report.findings.accuracy import accuracy_finding, measured_drifts
from attnsweep.report.findings.choice import choice
from attnsweep.report.findings.effects import doubts
from attnsweep.report.findings.opening import findings
from attnsweep.report.findings.picture import main_picture
from attnsweep.report.findings.title import run_title
from attnsweep.report.front.answer import answer
from attnsweep.report.front.between import side_by_side
from attnsweep.report.front.survey import Part, parts_of
from attnsweep.report.own_files import EVERY_REPORT
from attnsweep.report.wording import facts
from attnsweep.schema.notes import sentence, sentences

_LIMITS_OF_THE_ANSWER = (
    *("dummy_routing", "flash_attn_versions", "from_idle", "imported", "imported_from_idle", "endpoints"),
    *("few_pairs", "lead_by_machine", "host_changed_speed", "not_ranked"),
)


class Entry(NamedTuple):
    """A report in the list."""

    folder: str
    title: str
    finding: str = ""
    facts: str = ""
    started: str = ""


def index(analyses: Mapping[str, Analysis], others: Sequence[Entry] = ()) -> list[Section]:
    """`analyses` are by the folder of each run's report, and `others` are the reports of other kinds."""
    parts = parts_of(analyses)
    lead = next((part for part in parts if part.backends), None)
    return [
        *(_about_the_backends(lead, parts) if lead else [_about_the_largest(parts)]),
        *listing([*(_entry(*each) for each in analyses.items()), *others]),
        *side_by_side(lead, parts, [each.results for each in analyses.values()]),
    ]


def _about_the_backends(lead: Part, parts: Sequence[Part]) -> list[Section]:
    opening = Section("Which attention backend is faster with an FP8 cache?", answer(lead, parts), level=1)
    limits = sentences(each for each in lead.analysis.caveats if each.code in _LIMITS_OF_THE_ANSWER)
    if len(lead.results.machines) == 1:
        limits.append("The intervals are from one machine. A lead of a few percent can differ on another.")
    return [
        opening,
        *(replace(each, folded=True) for each in filled("What limits this answer?", bullets(limits), 3)),
    ]


def _about_the_largest(parts: Sequence[Part]) -> Section:
    comparing = [part for part in parts if part.analysis.effects.by_axis]
    if not (part := max(comparing, key=lambda each: len(each.results.cells), default=None)):
        return Section("attnsweep reports", level=1)
    source = f"These findings are from {part.folder}, the run that compares the most configurations."
    blocks = [facts(part.results), source, Findings(findings(part.analysis)), *main_picture(part.analysis)]
    return Section(run_title(part.results), blocks, level=1)


def _entry(folder: str, analysis: Analysis) -> Entry:
    results, chosen = analysis.results, analysis.effects.by_axis
    if results.unfinished:
        said = [sentence(results.unfinished)]
    elif chosen:
        start = analysis.effects.start
        accuracy = accuracy_finding(results, start) if start and measured_drifts(results) else []
        said = [findings(analysis)[0].claim, *doubts(results, chosen[0][:1]), *(e.claim for e in accuracy)]
    else:
        said = [choice(results, each.answer).claim for each in headlines(analysis.answers)[:1]]
    return Entry(folder, run_title(results), " ".join(said), facts(results), results.started)


def listing(entries: Sequence[Entry]) -> list[Section]:
    """The newest comes first."""
    sections = [Section(EVERY_REPORT)]
    for each in sorted(entries, key=lambda each: each.started, reverse=True):
        link = Link(f"Open {each.folder}", f"./{quote(each.folder)}/index.html")
        blocks: list[Block] = [*filter(None, [each.finding, each.facts]), link]
        sections.append(Section(each.title, blocks, level=3))
    return sections
