"""The verdict on a candidate against a baseline."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from attnsweep.base.errors import UserError
from attnsweep.compare.contrasts import ratio_of
from attnsweep.gate.accuracy import check_accuracy
from attnsweep.gate.checks import applies, check_finished, check_limits, health, new_row, unspoiled_mean
from attnsweep.gate.drift import (
    HOST_BOUND_DRIFT,
    OTHER_MACHINE_DRIFT,
    SAME_MACHINE_DRIFT,
    is_card_bound,
    judge_across_machines,
    on_other_machines,
)
from attnsweep.gate.pairing import Pair, line_up
from attnsweep.gate.releases import untested_releases
from attnsweep.gate.thresholds import bounds, gated_metrics, named_metrics
from attnsweep.gate.verdict import FAILING, Check, Verdict
from attnsweep.profiling.growth import growth
from attnsweep.results.comparability import row_differences, unlike, were_interleaved, what_changed
from attnsweep.results.differences import listed
from attnsweep.results.table import Results, Row
from attnsweep.results.titles import title, title_across
from attnsweep.schema.metrics import higher_is_better
from attnsweep.schema.notes import Note, note
from attnsweep.schema.suite import GateRules
from attnsweep.stats.intervals import CONFIDENCE, Error, Estimate, Variance
from attnsweep.stats.ratios import centre
from attnsweep.stats.regression import Change, Judgement, Outcome, judge

_LEAST_RATIO = 1e-9


@dataclass(frozen=True)
class _Measured:
    """One metric of one cell at one point, on both sides."""

    base: Row
    other: Row
    metric: str

    @cached_property
    def baseline(self) -> float | None:
        level = self.base.levels.get(self.metric)
        return centre(level.values) if level else unspoiled_mean(self.base, self.metric)

    @cached_property
    def candidate(self) -> float | None:
        return unspoiled_mean(self.other, self.metric)

    @cached_property
    def ratio(self) -> Estimate | None:
        if not self.baseline or self.candidate is None:
            return None
        if self.candidate == 0:  # in every launch, which leaves no doubt
            none = Variance(0.0, 1)
            return Estimate.from_log(
                math.log(_LEAST_RATIO), self.other.launches, Error(none, none, none), CONFIDENCE
            )
        return ratio_of([(self.base, self.other)], self.metric)


def gate(
    baseline: Results,
    candidate: Results,
    rules: GateRules,
    *,
    interleaved: bool = False,
    most_launches: int | None = None,
) -> Verdict:
    """`interleaved` sides are of one sweep. With `most_launches`, it adds some until the gate can decide."""
    pairs = line_up(baseline, candidate)
    checks = [
        check
        for base, other in pairs
        if (check := health(base, other, excluded=interleaved and candidate.excludes(base.cell)))
    ]
    running = [(base, other) for base, other in pairs if other and base.ranked and other.ranked]
    interleaved = interleaved and all(were_interleaved(*pair) for pair in running)
    measured = _measured([pair for pair in running if not unlike(*pair)], rules)
    checks += [_unjudged(each) for each in measured if not each.ratio]
    changes = [(each, _change(each, each.ratio, rules, interleaved)) for each in measured if each.ratio]
    if elsewhere := not interleaved and rules.drift is None and on_other_machines(baseline, candidate):
        bound = [is_card_bound(m.base, m.metric) and is_card_bound(m.other, m.metric) for m, _ in changes]
        judgements = judge_across_machines([change for _, change in changes], bound)
    else:
        judgements = judge([change for _, change in changes], most_launches)
    checks += [_judged(each, found, rules) for (each, _), found in zip(changes, judgements, strict=True)]
    checks += [*check_limits(candidate, rules.limits), *check_finished(candidate, baseline)]
    checks += check_accuracy(running, candidate.rows)
    matched = {id(other) for _, other in pairs}
    checks += [new_row(row) for row in candidate.rows if id(row) not in matched]
    if not measured and not any(check.outcome in (*FAILING, "inconclusive") for check in checks):
        detail = note("nothing_compared")
        checks.append(Check(cell="all", point="all", metric="status", outcome="inconclusive", detail=detail))

    notes = [note("other_machine", shared=OTHER_MACHINE_DRIFT, own=HOST_BOUND_DRIFT)] if elsewhere else []
    if rules.drift is None and not (baseline.machines and candidate.machines):
        notes.append(note("machine_unknown"))
    if rules.drift and (credited := max((j.drift for j in judgements), default=0.0)) > 0.005:
        notes.append(note("drift", allowed=rules.drift, credited=math.expm1(credited)))
    notes += _notes(baseline, candidate, pairs)
    titles = {cell.name: title(cell) for cell in candidate.cells}
    titles |= {base.cell.name: title_across(base.cell, (other or base).cell) for base, other in pairs}
    return Verdict(
        baseline=baseline.source, candidate=candidate.source, checks=checks, notes=notes, titles=titles
    )


def _measured(pairs: list[tuple[Row, Row]], rules: GateRules) -> list[_Measured]:
    """Raises UserError for a metric that was named and can't be compared anywhere."""
    every = [
        _Measured(base, other, metric)
        for base, other in pairs
        for metric in gated_metrics(rules, base, other)
        if applies(metric, base) or applies(metric, other)
    ]
    found = {
        each.metric
        for each in every
        if (each.baseline or each.base.by_block(each.metric)) and each.other.by_block(each.metric)
    }
    if pairs and (lacking := [metric for metric in named_metrics(rules) if metric not in found]):
        raise UserError(f"no point has {' or '.join(lacking)} to compare on both sides.")
    for goodput in (each for each in every if each.metric == "request_goodput"):
        differences = row_differences(goodput.base, goodput.other)
        if scoring := [str(each) for each in differences if each.part == "scoring"]:
            raise UserError(
                f"request_goodput can't be compared at {goodput.base.point}: {'; '.join(scoring)}."
            )
    return every


def _change(measured: _Measured, ratio: Estimate, rules: GateRules, interleaved: bool) -> Change:
    metric, allowed = measured.metric, bounds(rules, measured.metric, measured.base)
    sign = -1 if higher_is_better(metric) else 1

    def worse_by(share: float) -> float:
        return sign * math.log(max(1 + sign * share, _LEAST_RATIO))

    # The luck of a whole run may be shared by all its cells, so against a history they lend no certainty.
    of_runs = metric in measured.base.levels
    peers = measured.base.cell.name if of_runs else measured.other.sample(metric).pool
    return Change(
        group=(measured.base.point, metric, peers),
        size=sign * math.log(ratio.value),
        launches=ratio.launches,
        error=ratio.error,
        threshold=worse_by(allowed.threshold),
        tolerance=worse_by(allowed.tolerance),
        drift=0.0 if interleaved else worse_by(rules.drift or 0.0),
        wander=0.0 if interleaved or of_runs or rules.drift is not None else SAME_MACHINE_DRIFT,
    )


def _check(measured: _Measured, outcome: Outcome) -> Check:
    return Check(
        cell=measured.base.cell.name,
        point=measured.base.point,
        metric=measured.metric,
        outcome=outcome,
        baseline=measured.baseline,
        candidate=measured.candidate,
    )


def _unjudged(measured: _Measured) -> Check:
    if measured.baseline == 0:  # as is the capacity of a search in which no rate met the limits
        why = note("baseline_of_zero")
    else:
        why = note(
            "only_spoiled" if "spoiled" in measured.base.flags + measured.other.flags else "no_samples"
        )
    return replace(_check(measured, "inconclusive"), detail=why)


def _judged(measured: _Measured, found: Judgement, rules: GateRules) -> Check:
    base, other, ratio = measured.base, measured.other, measured.ratio
    assert ratio is not None
    flat, raised = (bounds(rules, measured.metric, row).threshold for row in (None, base))
    reasons = {
        "no_interval": not ratio.error,
        "shared_slowdown": found.shared,
        "may_be_the_host": found.may_be_the_host,
        "within_one_step": found.outcome == "pass" and flat < ratio.value - 1 <= raised,
    }
    regressed = found.outcome == "regression"
    return replace(
        _check(measured, found.outcome),
        change=ratio.value - 1,
        low=ratio.low and ratio.low - 1,
        high=ratio.high and ratio.high - 1,
        launches=ratio.launches,
        launches_needed=None if measured.metric in base.levels else found.launches_needed,
        detail=next((note(code) for code, holds in reasons.items() if holds), None),
        changed=what_changed(base, other) if regressed else [],
        grew=growth(base, other) if regressed else None,
    )


def _notes(baseline: Results, candidate: Results, pairs: list[Pair]) -> list[Note]:
    notes = untested_releases(baseline, candidate)
    notes += [each for results in (baseline, candidate) if results.imported for each in results.notes]
    if candidate.engine == "endpoint":
        notes.append(note("endpoints"))
    for name, results in (("baseline", baseline), ("candidate", candidate)):
        if results.labels:
            notes.append(note("run_labels", name, labels=[f"{k}={v}" for k, v in results.labels.items()]))
    if not (baseline.device and candidate.device):
        notes.append(note("gpu_unnamed"))
    if changed := listed(each for base, other in pairs if other for each in what_changed(base, other)):
        notes.append(note("sides_differ", differences=changed))
    rows = [row for pair in pairs for row in pair if row]
    if any(row.cell.dummy_weights for row in rows):
        notes.append(note("speed_only"))
    notes += [
        note("remarks", f"{title(row.cell)} at {row.point}", remarks=row.flags) for row in rows if row.flags
    ]
    return list(dict.fromkeys(notes))
