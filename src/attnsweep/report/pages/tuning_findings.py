"""A tuning's findings: the gain, where it comes from, and what it costs in latency, money and accuracy."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from attnsweep.base.groups import grouped
from attnsweep.base.text import counted, series
from attnsweep.report.document import Finding
from attnsweep.report.findings.accuracy import cost_in_accuracy
from attnsweep.report.pages.phrases import against, signed_change
from attnsweep.report.wording import figure, figure_interval, label_name, plain, settings
from attnsweep.results.table import CellResult
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.notes import sentences
from attnsweep.schema.suite import AUTO
from attnsweep.tune.changes import ChangedSetting, changed_settings, latency_ratios, main_change
from attnsweep.tune.recommendation import Fate, Recommendation, Sizing, fate
from attnsweep.tune.standings import Standings

FATES: dict[Fate, str] = {
    "leader": "leads",
    "contender": "still in the race",
    "outraced": "lost the race",
    "slower": "not among the best when screened",
    "dropped": "dropped",
    "no rate": "met the limits at no rate",
    "too large": "takes more GPUs than the demand needs",
    "untried": "not tried",
}
_YOURS = "your current configuration"
_UNCONFIRMED = "The same launches chose it, so these figures are optimistic and have no interval."


def tuning_findings(standings: Standings, found: Recommendation) -> list[Finding]:
    """The first is the answer."""
    if (chosen := found.chosen) is None:
        so_far = "" if found.finished else " so far"
        claim = f"Nothing can be recommended: no configuration{so_far} ran correctly {_slos(standings)}."
        return [Finding(claim, caveat=_unfinished(standings, found))]
    answer = _change(standings, found, chosen) if found.change else _keep(standings, found, chosen)
    changes = [_source(standings), _latency(found)] if found.change and found.yours else []
    return list(
        filter(None, [answer, *changes, _cost(standings, found, chosen), _accuracy(standings, chosen)])
    )


def in_brief(standings: Standings, found: Recommendation) -> str:
    """For a list of reports. A switch of several settings may owe little to some of them."""
    source = _source(standings) if found.change and found.yours else None
    return " ".join(each.claim for each in (tuning_findings(standings, found)[0], source) if each)


def outcome(standings: Standings, cell: str) -> str:
    return standings.fault(cell) or FATES[fate(standings, cell)]


def named(standings: Standings, cell: str, axes: Collection[str] = ()) -> str:
    """By its settings on `axes`, or on all. One that was never launched is named for what it asks."""
    if ran := _as_run(standings, cell):
        return settings(ran, axes) if axes else plain(ran)
    labels = next(each.labels for each in standings.suite.cells if each.name == cell)
    return ", ".join(label_name(*each) for each in labels.items() if not axes or each[0] in axes) or cell


def _as_run(standings: Standings, cell: str) -> CellResult | None:
    return next((tried.row.cell for tried in standings.stages(cell) if tried.row), None)


def _slos(standings: Standings) -> str:
    limits = [
        f"{metric_title(metric)} {ms:g} ms" for metric, ms in standings.suite.points[0].limits_ms.items()
    ]
    return f"within the SLO{'s' * (len(limits) > 1)} of {series(limits)}"


def _switch(standings: Standings, changes: list[ChangedSetting]) -> str:
    return series([named(standings, standings.leader or "", [each.axis]) for each in changes])


def _before(cell: CellResult, changes: list[ChangedSetting]) -> str:
    """A setting that was left to the engine is named for what ran."""
    ran = {axis: cell.effective.get(axis, AUTO) for axis, label in cell.labels.items() if label == AUTO}
    return series([settings(replace(cell, labels=cell.labels | ran), [each.axis]) for each in changes])


def _change(standings: Standings, found: Recommendation, chosen: Sizing) -> Finding:
    changes = changed_settings(standings)
    switch, caveat = _switch(standings, changes), _doubts(standings, found, chosen)
    start = f"Switch to {switch}" if found.confirmed else f"Not confirmed, but the best so far is {switch}"
    if not (found.ratio and found.yours):
        retry = " If that was an accident, --retry-failed tries it again."
        why = outcome(standings, standings.baseline)
        return Finding(
            f"{start}: it sustains {_rate(chosen)} {_slos(standings)}.",
            f"There is no ratio, since {_YOURS} is ruled out ({why}).{retry * (why == 'failed')}",
            caveat,
        )
    rates = f"{figure(chosen.capacity.value)} requests/s against {figure(found.yours.capacity.value)}"
    proof = f" This was confirmed in {found.blocks} fresh launches of each." if found.confirmed else ""
    yours = _as_run(standings, standings.baseline)
    before = _before(yours, changes) if yours else _YOURS
    return Finding(
        f"{start}: compared with {before}, capacity is {against(found.ratio)}{_on_gpus(found)}.",
        f"One replica sustains {rates}, {_slos(standings)}.{proof}",
        caveat,
    )


def _keep(standings: Standings, found: Recommendation, chosen: Sizing) -> Finding:
    start = "Keep what you have" if found.confirmed else "Not confirmed, but so far, keep what you have"
    other = "No other configuration ranked above it."
    if found.leader and found.ratio:
        other = (
            f"The best alternative is {named(standings, found.leader.cell)}. It has not shown enough of a "
            f"gain to be recommended (capacity {signed_change(found.ratio)}{_on_gpus(found)})."
        )
    claim = f"{start}: {_YOURS} sustains {_rate(chosen)} {_slos(standings)}."
    return Finding(claim, other, _doubts(standings, found, chosen))


def _rate(sizing: Sizing) -> str:
    capacity = sizing.capacity
    interval = figure_interval(capacity.low, capacity.high) if capacity.low else ""
    return f"{figure(capacity.value)} requests/s{interval}"


def _on_gpus(found: Recommendation) -> str:
    if not (found.leader and found.yours) or found.leader.gpus == found.yours.gpus:
        return ""
    return f", on {counted(found.leader.gpus, 'GPU')} instead of {found.yours.gpus}"


def _doubts(standings: Standings, found: Recommendation, chosen: Sizing) -> str:
    row = chosen.tried.row
    said = [
        not found.confirmed and _UNCONFIRMED,
        found.scatter
        and f"Launches of one configuration differed by up to {found.scatter:.0%}, so the screening may have "
        "dropped a better one by chance. Short trials, a busy machine and bursts of arrivals each add noise.",
        row and row.remarks and f"It is marked {series(row.remarks)}: see the notes.",
        _unfinished(standings, found),
    ]
    return " ".join(each for each in said if isinstance(each, str) and each)


def _unfinished(standings: Standings, found: Recommendation) -> str:
    if found.finished:
        return ""
    untried = sum(fate(standings, cell) == "untried" for cell in standings.asked_gpus)
    lacking = f", with {untried} of the {len(standings.asked_gpus)} configurations not tried" * bool(untried)
    return f"The tuning stopped early{lacking}. The same command resumes it."


def _source(standings: Standings) -> Finding | None:
    if len(changes := changed_settings(standings)) < 2:
        return None
    main, rates = main_change(changes), {cell: each.capacity_rps for cell, each in standings.sound.items()}
    claim = "The launches do not trace the gain to any one of these changes."
    if main:
        claim = f"Most of the gain comes from {_switch(standings, [main])}."
    alone = [
        f"{figure(rates[each.alone])} with only {_switch(standings, [each])}"
        for each in changes
        if each.alone in rates
    ]
    ends = [f"{figure(rates[standings.baseline])} requests/s with no change", *alone]
    ends.append(f"{figure(rates[standings.leader or ''])} with all {len(changes)} changes")
    detail = f"In the screening, one short launch each gave {series(ends)}."
    others = [each for each in changes if each is not main]
    return Finding(claim, detail, " ".join(["No change is confirmed on its own.", *_wins(standings, others)]))


def _wins(standings: Standings, changes: list[ChangedSetting]) -> Iterator[str]:
    """Changes with the same evidence share a sentence."""

    def evidence(each: ChangedSetting) -> str:
        if each.raced and each.raced.with_rps > each.raced.without_rps:
            turned = ", after losing in the screening" * each.screened_worse
            return f"won on {counted(each.raced.launches, 'full launch')}{turned}"
        is_screened = (
            each.without and each.without in standings.screening and not standings.fault(each.without)
        )
        return "won on one short launch" if is_screened and not (each.raced or each.screened_worse) else ""

    for said, alike in grouped((evidence(each), each) for each in changes).items():
        if said:
            yield f"The {'choices' if alike[1:] else 'choice'} of {_switch(standings, alike)} {said}."


def _latency(found: Recommendation) -> Finding | None:
    """Only fresh launches give it an interval."""
    yours, leader = (each and each.tried.row for each in (found.yours, found.leader))
    if not (found.confirmed and yours and leader and (ratios := latency_ratios(yours, leader))):
        return None

    def said(metric: str) -> str:
        ratio, (was, now) = ratios[metric], (row.estimate(metric) for row in (yours, leader))
        both = f"{figure(now.value if now else None)} ms against {figure(was.value if was else None)}"
        return f"{metric_title(metric)} is {against(ratio)}, at {both}"

    worse = next(
        (m for m, ratio in ratios.items() if ratio.finding == "significant" and ratio.value > 1), None
    )
    return Finding(
        f"It costs latency: {said(worse)}." if worse else "Neither TTFT nor TPOT is significantly worse.",
        " ".join(f"Its {said(metric)}." for metric in ratios if metric != worse),
        "Each configuration was measured at its own capacity, so these include the difference in load.",
    )


def _cost(standings: Standings, found: Recommendation, chosen: Sizing) -> Finding | None:
    yours, said, caveat = found.yours if found.change else None, [], ""
    if chosen.replicas:
        fleet, was = chosen.replicas * chosen.gpus, yours and (yours.replicas or 0) * yours.gpus
        shape = f" ({counted(chosen.replicas, 'replica')} of {chosen.gpus})" if chosen.gpus > 1 else ""
        instead = "" if not was else ", as it does now" if was == fleet else f" instead of {was}"
        demand = f"{standings.goal.demand_rps:g} requests/s"
        said.append(f"Your demand of {demand} needs {counted(fleet, 'GPU')}{shape}{instead}.")
    if (cost := chosen.cost_per_million_tokens) and (price := standings.suite.gpu_price):
        before = yours and yours.cost_per_million_tokens
        instead = f" instead of {_dollars(before)}" if before and _dollars(before) != _dollars(cost) else ""
        each = f"{_dollars(cost)} per million output tokens"
        said.append(f"At {_dollars(price)} per GPU-hour, it costs {each}{instead}.")
    if chosen.replicas_at_worst and chosen.replicas_at_worst != chosen.replicas:
        fleet = chosen.replicas_at_worst * chosen.gpus
        caveat = f"Its capacity is {_rate(chosen)}, and at the low end it would need {fleet} GPUs."
    return Finding(said[0], " ".join(said[1:]), caveat) if said else None


def _dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 0.1 else f"${figure(cost)}"


def _accuracy(standings: Standings, chosen: Sizing) -> Finding | None:
    if not (row := standings.screening[chosen.cell].row):
        return None
    if row.cell.output.verdict == "not checked":
        return Finding(f"Accuracy was not checked: {'; '.join(sentences(row.cell.output.reasons))}.")
    cost = cost_in_accuracy(row.cell)
    if row.cell.output.verdict == "reference":
        return Finding(cost)
    return Finding("Its output passed the accuracy check.", cost)
