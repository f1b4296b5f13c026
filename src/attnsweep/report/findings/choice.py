"""Which configuration to use at a point, and how sure that is."""

from collections.abc import Iterator, Sequence

from attnsweep.base.groups import grouped
from attnsweep.base.text import counted, series
from attnsweep.compare.winners import Answer
from attnsweep.report.document import Finding
from attnsweep.report.findings.accuracy import cost_in_accuracy, not_recommended
from attnsweep.report.findings.phrases import (
    better,
    described,
    held,
    listing,
    named_axis,
    named_place,
    opening,
    place,
    subject,
)
from attnsweep.report.wording import amount, figure, figure_interval, gain, varied
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import higher_is_better, metric_title
from attnsweep.schema.notes import sentences
from attnsweep.stats.intervals import EQUAL_WITHIN, inverse

_TAIL, _REQUESTS_FOR_A_P99 = "p99_ttft_ms", 100
_MOST_NAMED = 2


def choice(results: Results, answer: Answer, led_by_others: Sequence[Answer] = ()) -> Finding:
    """`led_by_others` are the answers at those of its workload's loads where it is not among the best."""
    leader = answer.leader
    name = described(leader.cell, axes := varied(results), results.cells)
    name = "the configuration with " * (len(axes) > 1 and not named_axis(axes)) + name
    where = opening(named_place(results, leader))
    if len(results.cells) == 1:
        return Finding(f"{where}, the server {_figures(results, answer)}", caveat=" ".join(_doubts(answer)))
    if is_settled := all(each.beaten or each.tied for each in answer.rivals):
        claim = f"{where}, use {name}."
    elif any(each.beaten for each in answer.rivals):
        claim = f"{where}, {name} measured best, though not significantly ahead of every rival."
    else:
        claim = f"{where}, {name} measured best, but its lead is not significant."
    standing = list(_standing(results, answer))
    if is_settled and not all(each.beaten for each in answer.rivals):
        claim, standing = " ".join([claim, *standing]), []  # or it would read as a win
    detail = [
        f"It {_figures(results, answer)}",
        *standing,
        *_elsewhere(results, leader, led_by_others),
        *_accuracy(results, answer),
    ]
    return Finding(claim, " ".join(filter(None, detail)), " ".join(_doubts(answer)))


def quoted_ttft(row: Row) -> str:
    """The p99, unless too few requests were timed to have one and no SLO is set on it."""
    is_enough = (row.mean("completed") or _REQUESTS_FOR_A_P99) >= _REQUESTS_FOR_A_P99
    return _TAIL if is_enough or _TAIL in row.settings.limits_ms else "median_ttft_ms"


def _figures(results: Results, answer: Answer) -> str:
    row, metric = answer.leader.deployed, answer.metric
    found = row.estimate(metric)
    said = amount(found.value if found else None, metric)
    if found:
        said += figure_interval(found.low, found.high)
    parts = [f"gives {said}" if metric == "output_throughput" else f"has a {metric_title(metric)} of {said}"]
    if found := row.estimate(ttft := quoted_ttft(row)):
        parts.append(f"with a {metric_title(ttft)} of {figure(found.value)} ms")
    if cost := results.cost_per_million_tokens(row):
        parts.append(f"at a cost of {figure(cost)} per million tokens")
    if answer.leader.alone:
        parts.append("measured again with the GPU to itself")
    return ", ".join(parts) + "."


def _standing(results: Results, answer: Answer) -> Iterator[str]:
    if not answer.rivals:
        yield "No other configuration can be recommended."
    elif answer.untested:
        yield f"One {results.replicate} of each gives no interval."
    elif all(each.beaten for each in answer.rivals):
        second = answer.rivals[0]
        ratio = second.ratio if higher_is_better(answer.metric) else inverse(second.ratio)
        name = _rival(results, second.row, answer.leader)
        yield f"It is {gain(ratio, better(answer.metric))} than the runner-up, {name}."
    else:
        unbeaten = grouped((each.tied, each.row) for each in answer.rivals if not each.beaten)
        if rows := unbeaten.get(True):
            yield f"It is equal within {EQUAL_WITHIN:.0%} to {_rivals(results, rows, answer.leader)}."
        if rows := unbeaten.get(False):
            yield f"It can't be told apart from {_rivals(results, rows, answer.leader)}."


def _rival(results: Results, row: Row, leader: Row) -> str:
    """By the settings in which it differs from the leader."""
    cell, axes = row.cell, varied(results)
    differing = [axis for axis in axes if cell.labels[axis] != leader.cell.labels[axis]]
    if len(axes) == 1:
        return subject(axes[0], cell, results.cells)
    return f"the same {held(cell, differing, results.cells)}"


def _rivals(results: Results, rows: Sequence[Row], leader: Row) -> str:
    more = [counted(len(rows) - _MOST_NAMED, "other")] if rows[_MOST_NAMED:] else []
    return listing([*(_rival(results, row, leader) for row in rows[:_MOST_NAMED]), *more])


def _elsewhere(results: Results, leader: Row, others: Sequence[Answer]) -> Iterator[str]:
    by_name = grouped((_rival(results, each.leader, leader), each.leader) for each in others)
    for name, rows in list(by_name.items())[:_MOST_NAMED]:
        loads = (
            [f"at {len(rows)} other loads"] if rows[_MOST_NAMED:] else [place(results, row) for row in rows]
        )
        yield opening(f"{series(loads)}, {name} is ahead.")
    if len(by_name) > _MOST_NAMED:
        yield "Others are ahead at further loads."


def _accuracy(results: Results, answer: Answer) -> Iterator[str]:
    if answer.leader.cell.output.verdict != "reference":
        yield cost_in_accuracy(answer.leader.cell)
    if barred := answer.barred:
        rivals, are = _rivals(results, barred, answer.leader), "are" if barred[1:] else "is"
        yield opening(f"{rivals} measured faster, but {are} {not_recommended(row.cell for row in barred)}.")


def _doubts(answer: Answer) -> Iterator[str]:
    leader = answer.leader
    if leader.remarks:
        yield f"It is {series(leader.remarks)}."
    if failed := leader.total("failed"):
        yield f"{failed} of its requests failed."
    requests = round(leader.deployed.mean("completed") or 0)
    if 0 < requests < _REQUESTS_FOR_A_P99 and _TAIL in leader.settings.limits_ms and leader.by_block(_TAIL):
        yield f"The p99 rests on only {counted(requests, 'request')}."
    yield from sentences(answer.caveats)
