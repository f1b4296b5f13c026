"""An interleaved gate's verdict as a pull request's comment, for a reader who has never used attnsweep."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attnsweep.base import package
from attnsweep.base.errors import ExitCode
from attnsweep.base.groups import grouped
from attnsweep.base.text import series
from attnsweep.compare.contrasts import ratio_of, verdict_of
from attnsweep.gate.checks import unspoiled_mean
from attnsweep.gate.pairing import labels_without
from attnsweep.gate.thresholds import bounds
from attnsweep.gate.verdict import FAILING, Check, Verdict
from attnsweep.report.document import NOTHING, Block, Finding, Findings, Section, Table, bullets
from attnsweep.report.pages import two_sides
from attnsweep.report.pages.gate import THROUGHPUT, change_of
from attnsweep.report.pages.load import vllm_label
from attnsweep.report.pages.phrases import against, signed_ends
from attnsweep.report.wording import describe_point, figure
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import COMPARABLE, metric_title
from attnsweep.schema.notes import Note, sentence, sentences
from attnsweep.schema.suite import cell_name
from attnsweep.stats.regression import MOST_LAUNCHES

_REGRESSION = "Regression"
_WORDS = {  # the worst first
    ExitCode.FAILED: "Failed",
    ExitCode.INCONCLUSIVE: "Inconclusive",
    ExitCode.FINE: "No regression",
}
_STATUSES = {
    "failed": "failed to start, or failed under load",
    "incorrect": "gave incorrect output",
    "mismatch": "did not run what its command asked for",
    "unsupported": "was refused by the engine",
    "degraded": "fell short of what its command asked for",
}
_SAID_ELSEWHERE = ("sides_differ", "remarks", "speed_only", "run_labels")


@dataclass(frozen=True)
class _Point:
    base: Row
    other: Row
    checks: list[Check]

    @property
    def where(self) -> str:
        load = self.base.settings.load
        pace = f"{load.rate:g} requests/s" if load.rate else f"concurrency {load.concurrency}"
        return f"at {pace}" if load.rate or load.concurrency else f"on {self.base.workload}"


def pull_request(results: Results, verdicts: dict[str, Verdict], also: Sequence[str] = ()) -> list[Section]:
    """`verdicts` are by the candidate's value on the gate's axis. The metrics in `also` are not gated."""
    parts = [
        (f"candidate {number}" if len(verdicts) > 1 else "the candidate", verdict, context, points)
        for number, (label, verdict) in enumerate(verdicts.items(), 1)
        for context, points in _points(results, label, verdict).items()
    ]
    sections, has_contexts = [], len({context for *_, context, _ in parts}) > 1
    with_less_throughput = []
    for name, verdict, context, points in parts:
        own = [check for point in points for check in point.checks]
        own += [check for check in verdict.checks if check.point == "all"]
        outcome = Verdict(baseline="", candidate="", checks=own, notes=[])
        which = [*[name] * (len(verdicts) > 1), *[context] * has_contexts]
        is_slower = any(check.outcome == "regression" for check in own)
        word = _REGRESSION if is_slower else _WORDS[outcome.exit_code]
        title = word + (f": {', '.join(which)}" if which else "")
        sections.append(Section(title, list(_comparison(name, outcome, points, also)), level=3))
        if any((check.outcome, check.metric) == ("regression", THROUGHPUT) for check in own):
            with_less_throughput.append(sections[-1])
    if sections[1:]:  # or a reader would take the first verdict for the whole
        found = Counter(each.title.partition(":")[0] for each in sections)
        worst = next(word for word in (_REGRESSION, *_WORDS.values()) if found[word])
        first = next(
            each for each in (*with_less_throughput, *sections) if each.title.partition(":")[0] == worst
        )
        named = first.title.partition(": ")[2]
        lead = [
            f"{each.items[0].claim} See {named} below." for each in first.blocks if isinstance(each, Findings)
        ]
        title = f"{worst} in {found[worst]} of {len(sections)} comparisons"
        sections.insert(0, Section(title, lead if worst in (_REGRESSION, _WORDS[ExitCode.FAILED]) else []))
    if not sections:
        sections.append(
            Section("Inconclusive", ["The sweep ended before both sides were measured."], level=3)
        )
    notes = [each for v in verdicts.values() for each in v.notes if each.code not in _SAID_ELSEWHERE]
    closing = [*_method(results, verdicts), *bullets(list(dict.fromkeys(sentences(notes))))]
    return [*sections, Section("How it was measured", closing, level=4)]


def _points(results: Results, label: str, verdict: Verdict) -> dict[str, list[_Point]]:
    """By the cell's name on the other axes."""
    axis = results.gate.axis or ""
    rows = {
        (row.cell.labels[axis], cell_name(labels_without(row.cell.labels, axis)), row.point): row
        for row in results.rows
    }
    checks = grouped(((check.cell, check.point), check) for check in verdict.checks)
    return grouped(
        (context, _Point(base, rows[label, context, point], checks.get((context, point), [])))
        for (side, context, point), base in rows.items()
        if side == results.axes[axis][0] and (label, context, point) in rows
    )


def _comparison(name: str, outcome: Verdict, points: list[_Point], also: Sequence[str]) -> Iterator[Block]:
    base, other, sides = points[0].base.cell, points[0].other.cell, ("the baseline", name)
    if findings := list(_findings(name, outcome, points)):
        yield Findings(findings)
    for point in points:
        if lines := _metric_lines(point, also):
            yield f"Load: {_load(point.base)}."
            yield Table.of(lines)
    yield from two_sides.accuracy(base, other, sides)
    yield from two_sides.commands(base, other, sides)
    yield from two_sides.differences(points[0].base, points[0].other)
    causes = [said for point in points if (said := _cause(point, name))]
    yield from bullets([*causes, *two_sides.cautions([(each.base, each.other) for each in points], sides)])


def _load(row: Row) -> str:
    return re.sub(r"(\d) (in|out)\b", r"\1 tokens \2", describe_point(row))


def _findings(name: str, outcome: Verdict, points: list[_Point]) -> Iterator[Finding]:
    """What decides the verdict comes first."""
    broken = [check for check in outcome.checks if check.outcome in FAILING and check.change is None]
    yield from dict.fromkeys(Finding(_fault(check.detail, name)) for check in broken if check.detail)
    for point in sorted(points, key=lambda each: all(check.outcome not in FAILING for check in each.checks)):
        timed = [check for check in point.checks if check.low is not None]
        failing = [check for check in timed if check.outcome in FAILING]
        for check in (failing or [each for each in timed if each.metric == THROUGHPUT] or timed)[:1]:
            yield _change(check, name, point.where)
    if outcome.exit_code != ExitCode.INCONCLUSIVE:
        return
    undecided = [check for check in outcome.checks if check.outcome in ("inconclusive", "skipped")]
    yield from dict.fromkeys(
        Finding(_doubt(check.detail))
        for check in undecided
        if check.detail and check.detail.code != "nothing_compared"
    )
    if (needed := outcome.launches_needed) and any(check.low is not None for check in undecided):
        metrics = dict.fromkeys(metric_title(check.metric) for check in undecided if check.launches_needed)
        starts = f"{'over' if needed >= MOST_LAUNCHES else 'about'} {needed} starts of each server"
        yield Finding(
            f"The noise is too large to show or rule out a regression in {series(list(metrics))}.",
            f"That would take {starts}.",
        )


def _fault(detail: Note, name: str) -> str:
    """The causes follow the tables, with the other cautions."""
    if status := _STATUSES.get(str(detail.figures.get("status"))):
        return f"{name.capitalize()} {status}."
    return f"{name.capitalize()} fails: {sentence(detail).rstrip('.')}."


def _doubt(detail: Note) -> str:
    if status := _STATUSES.get(str(detail.figures.get("status"))):
        who = "Each side" if detail.code == "on_both_sides" else "The baseline"
        return f"{who} {status}, so nothing could be compared."
    if detail.code == "no_interval":
        return "One start of each server gives no interval, so there is no verdict."
    return f"There is no verdict: {sentence(detail).rstrip('.')}."


def _change(check: Check, name: str, where: str) -> Finding:
    ratio = change_of(check)
    assert ratio is not None
    claim = f"Against the baseline, {name}'s {metric_title(check.metric)} {where} is {against(ratio)}."
    is_tolerated = check.outcome == "pass" and verdict_of(ratio, check.metric) == "worse"
    return Finding(
        claim, "That is within the tolerance, so it does not count as a regression." * is_tolerated
    )


def _metric_lines(point: _Point, also: Sequence[str]) -> list[dict[str, str]]:
    base, other = point.base, point.other
    checks = {each.metric: each for each in point.checks if each.metric in COMPARABLE and each.limit is None}
    metrics = dict.fromkeys([*checks, *also]) if checks else ()
    return [_metric_line(base, other, metric, checks.get(metric)) for metric in metrics]


def _metric_line(base: Row, other: Row, metric: str, check: Check | None) -> dict[str, str]:
    line = {"Metric": vllm_label(metric)}
    line |= {
        "Baseline": figure(unspoiled_mean(base, metric)),
        "Candidate": figure(unspoiled_mean(other, metric)),
    }
    line |= dict.fromkeys(("Change", "95% CI"), NOTHING)
    change = NOTHING
    if (check is None or check.change is not None) and (ratio := ratio_of([(base, other)], metric)):
        line["Change"], change = f"{ratio.value - 1:+z.1%}", verdict_of(ratio, metric)
        if ratio.low is not None:
            line["95% CI"] = signed_ends(ratio)
    change = change.replace("no clear difference", "no significant change")
    return line | {"Verdict": _verdict(check, change)}


def _verdict(check: Check | None, change: str) -> str:
    if check is None:
        return f"{change} (not gated)"
    if check.outcome == "inconclusive":
        return "worse, may be a regression" if change == "worse" else "too noisy to tell"
    if check.outcome == "pass" and change == "worse":
        return "worse, within tolerance"
    return change if check.outcome == "pass" else check.outcome.upper()


def _cause(point: _Point, name: str) -> str:
    """The kernels behind a change, if both sides were profiled."""
    moved = [each for each in point.checks if each.low is not None and each.high is not None]
    grew = next((each.grew for each in point.checks if each.grew), None)
    is_clear = any(each.metric == THROUGHPUT and (each.low or 0) * (each.high or 0) > 0 for each in moved)
    said = two_sides.kernels(point.base, point.other, name, grew) if grew or is_clear else ""
    return said and f"From the profiles {point.where}: {said}"


def _method(results: Results, verdicts: dict[str, Verdict]) -> Iterator[str]:
    counts = results.launch_counts
    said = [f"Measured with attnsweep {package.VERSION} on {results.device or 'an unnamed device'}."]
    if any(check.low is not None for verdict in verdicts.values() for check in verdict.checks):
        starts = f"{counts[0]} to {counts[-1]}" if counts[1:] else counts[0]
        said.append(
            f"Each server was started {starts} times. The servers took turns on the same requests, and the "
            "intervals cover the noise between starts, but not that between machines."
        )
        allowed = bounds(results.gate, THROUGHPUT)
        said.append(
            "A regression is a significant change for the worse that is past a threshold, which is "
            f"{allowed.threshold * 100:.3g}% for throughput. No regression means that a loss of "
            f"{allowed.tolerance * 100:.3g}% in throughput was ruled out. Noisier metrics have wider bounds."
        )
    said += [f"Labels: {', '.join(map('='.join, results.labels.items()))}."] if results.labels else []
    yield " ".join(said)
