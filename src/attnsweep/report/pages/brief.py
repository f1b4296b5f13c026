"""A run in the few lines that end a command: the answer, one table, and what went wrong."""

import textwrap

from attnsweep.base.groups import grouped
from attnsweep.base.text import counted
from attnsweep.compare.winners import Answer, best_first, deciding_metric, headlines, load_order, shortfall
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import NOTHING, Block, Code, Finding, Section, Table
from attnsweep.report.findings.accuracy import kl_figure
from attnsweep.report.findings.choice import choice, quoted_ttft
from attnsweep.report.findings.opening import findings
from attnsweep.report.findings.title import run_title
from attnsweep.report.pages.opening import MOST_WORKLOADS
from attnsweep.report.wording import amount, facts, figure, heading, with_interval
from attnsweep.results.table import SIMULATED, Results, Row
from attnsweep.results.titles import title, with_version
from attnsweep.schema.notes import sentence, sentences

_COLUMNS = 100
_LINES = 21  # of 25: the title and the page's path each take two
_MOST_ROWS, _FEWEST_ROWS, _TABLE_HEAD = 6, 2, 3
_USUAL_ROWS, _FOR_PROBLEMS = 4, 3  # lines that the findings leave
_CLAIM_LINES, _PROBLEM_LINES = 5, 3
_NO_LAUNCHES = ("imported", "endpoints")  # whose intervals are too narrow
_AS_VERBS = {"failed": "failed", "mismatch": "did not run as asked"}
_URGENT = (
    *("untested_release", "flash_attn_versions", "no_drafts_accepted", "short_of_drafts"),
    *("cells_not_run", "not_results"),
)


def brief(analysis: Analysis) -> Section:
    results, found = analysis.results, headlines(analysis.answers)
    problems = _problems(analysis)
    needed = sum(len(_wrapped(each, _PROBLEM_LINES, "- ")) for each in problems)
    top = _wrapped(facts(results), 2)
    if results.unfinished:
        top += _wrapped(sentence(results.unfinished), 2)
    shown = found[:MOST_WORKLOADS]
    below = [line for each in shown for line in _advice(results, each.answer)]
    if len(found) > len(shown):
        below.append(f"The report has {counted(len(found) - len(shown), 'more workload')}.")
    room = _LINES - len(top) - len(below) - _TABLE_HEAD - _USUAL_ROWS - min(_FOR_PROBLEMS, needed)
    top += [*_findings(findings(analysis), room), *below]
    left = _LINES - len(top)
    blocks: list[Block] = [Code("\n".join(top))]
    ranked = [] if results.unfinished else [row for row in results.rows if row.ranked]
    if at := shown[0].answer.leader if shown else max(ranked, key=load_order, default=None):
        rows = min(_MOST_ROWS, max(_FEWEST_ROWS, left - _TABLE_HEAD - needed))
        table = _table(results, at.point, deciding_metric(at), rows)
        blocks += ["", table]
        left -= _TABLE_HEAD + len(table.rows)
    if problems:
        blocks.append(Code("\n".join(_fitted(problems, left, needed))))
    return Section("".join(_wrapped(run_title(results), 1)), blocks, level=1)


def _advice(results: Results, answer: Answer) -> list[str]:
    claim, metric = choice(results, answer).claim, answer.metric
    if not (alone := answer.leader.alone and answer.leader.deployed.estimate(metric)):
        return _wrapped(claim, 2)
    return _wrapped(f"{claim} Alone on the GPU, it measured {amount(alone.value, metric)}.", 3)


def _findings(found: list[Finding], room: int) -> list[str]:
    """As many claims as fit whole, and the first one's detail if there is room left."""
    kept: list[list[str]] = []
    for each in found:
        lines = _wrapped(each.claim, _CLAIM_LINES, "* ")
        if not kept or sum(map(len, [*kept, lines])) <= room:
            kept.append(lines)
    if found and len(whole := _wrapped(str(found[0]), _LINES, "* ")) + sum(map(len, kept[1:])) <= room:
        kept[0] = whole
    return [line for lines in kept for line in lines]


def _table(results: Results, point: str, metric: str, most: int) -> Table:
    every = best_first(results.at(point), metric)
    deciding = heading(metric).removeprefix("output throughput, ").removeprefix("request ")
    part = f", best {most} of {len(every)}" if len(every) > most else ""
    has_kl = any(row.drift for row in every if row.cell.output.verdict != "reference")
    ttft = quoted_ttft(every[0])
    lines = [[point + part, "status", deciding, heading(ttft), *["KL"] * has_kl]]
    for row in every[:most]:
        waited = row.estimate(ttft)
        figures = [with_interval(row.estimate(metric)), figure(waited.value if waited else None)]
        status = next(iter(row.remarks), row.status) if row.ranked else row.status
        kl = [kl_figure(row.drift.kl.value) if row.drift else NOTHING] * has_kl
        lines.append([title(row.cell), status, *(figures if row.ranked else [NOTHING] * 2), *kl])
    is_crowded = max(len(name) for name, *_ in lines) > _room_for_names(lines)
    if drops_status := is_crowded and all(status == "ok" for _, status, *_ in lines[1:]):
        lines = [[name, *rest] for name, _, *rest in lines]
    header, *rows = ([_clipped(name, _room_for_names(lines)), *rest] for name, *rest in lines)
    return Table(header, rows, 2 - drops_status)


def _room_for_names(lines: list[list[str]]) -> int:
    return _COLUMNS - sum(max(len(line[at]) for line in lines) + 3 for at in range(1, len(lines[0])))


def _problems(analysis: Analysis) -> list[str]:
    """Cells that broke come first. Those with the same trouble share a line."""
    rows = sorted(analysis.results.rows, key=lambda row: (row.ranked, row.status == "unsupported"))
    troubled: dict[tuple[bool, str, frozenset[str]], dict[str, Row]] = {}
    for row in rows:
        state = ", ".join(row.remarks) if row.ranked else str(row.status)
        if state := state or ("losing requests" if row.total("failed") else ""):
            causes = frozenset(each.code for said in row.notes for each in (said, *said.causes)) - {
                "repeated"
            }
            troubled.setdefault((row.ranked, state, causes), {}).setdefault(row.cell.name, row)
    said = grouped(
        (ranked, _trouble(state, [*cells.values()])) for (ranked, state, _), cells in troubled.items()
    )
    broken, doubtful = said.get(False, []), said.get(True, [])
    urgent, narrow = (
        sentences(each for each in analysis.caveats if each.code in codes)
        for codes in (_URGENT, _NO_LAUNCHES)
    )
    return [*broken, *urgent, *doubtful, *narrow]


def _trouble(state: str, rows: list[Row]) -> str:
    first = rows[0]
    notes = [*first.cell.notes, *first.notes]
    if first.status == "degraded" and not notes:
        notes = [shortfall(first)]
    more = f" and {len(rows) - 1} more" * bool(rows[1:])
    name = with_version(_clipped(first.cell.name, _COLUMNS // 2), first.cell)
    state = "unranked, since draft acceptance was simulated" if state == SIMULATED else state
    said = _AS_VERBS.get(state, f"{'are' if more else 'is'} {state}")
    return " ".join([f"{name}{more} {said}.", *sentences(notes)])


def _fitted(problems: list[str], room: int, needed: int) -> list[str]:
    if needed <= room:
        return [line for each in problems for line in _wrapped(each, _PROBLEM_LINES, "- ")]
    kept = problems[: room - 1]
    most = min(_PROBLEM_LINES, (room - 1) // len(kept))
    lines = [line for each in kept for line in _wrapped(each, most, "- ")]
    return [*lines, "The report's notes have the rest."]


def _wrapped(text: str, most: int, mark: str = "") -> list[str]:
    return textwrap.wrap(
        " ".join(text.split()),
        _COLUMNS,
        initial_indent=mark,
        subsequent_indent="  ",
        max_lines=most,
        placeholder=" …",
        break_on_hyphens=False,
    )


def _clipped(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
