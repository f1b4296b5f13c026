"""The gate's checks of accuracy: whether a cell may still be recommended, and whether its drift has grown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attnsweep.accuracy.drift import Drift, drifts
from attnsweep.accuracy.outputs import OVER_MAX_KL
from attnsweep.gate.verdict import Check
from attnsweep.results.comparability import what_changed
from attnsweep.results.table import CellResult, Row
from attnsweep.schema.metrics import KL
from attnsweep.schema.notes import note
from attnsweep.stats.intervals import ALPHA, Variance

# Growth counts past both of these shares. Two healthy kernels differ by less.
_OF_MAX_KL, _OF_THE_BASELINE = 0.2, 0.25
_PRECISION = ("kv_cache", "weights", "dtype")


class _Sides(NamedTuple):
    base: Row
    other: Row
    before: Drift
    after: Drift


def check_accuracy(pairs: Sequence[tuple[Row, Row]], candidate: Sequence[Row]) -> list[Check]:
    """`pairs` are ranked on both sides, and `candidate` has the rows that the baseline lacks too."""
    barred = {row.cell.name: row for row in reversed(candidate) if row.ranked and row.cell.output.bars}
    every = {
        (base.cell.name, id(other.drift)): _Sides(base, other, base.drift, other.drift)
        for base, other in reversed(pairs)
        if base.drift and other.drift and _is_like(base.drift, other.drift)
    }
    grown = [_growth(each, ALPHA / len(every)) for each in reversed(every.values())]
    return [*map(_bar, reversed(barred.values())), *grown, *_moved_references(pairs)]


def _is_like(before: Drift, after: Drift) -> bool:
    """Greedy completions have their own, smaller KL."""
    return (before.prompt_len, before.method == "greedy") == (after.prompt_len, after.method == "greedy")


def _bar(row: Row) -> Check:
    output = row.cell.output
    worst = output.worst if output.bars == [OVER_MAX_KL] or output.is_barred_in_doubt else None
    return Check(
        cell=row.cell.name,
        point=row.point,
        metric=KL if worst else "accuracy",
        outcome="inconclusive" if output.is_barred_in_doubt else "over limit",
        candidate=worst.kl.value if worst else None,
        limit=output.max_kl,
        detail=note("barred", "", *output.reasons),
    )


def _growth(sides: _Sides, alpha: float) -> Check:
    base, other, before, after = sides
    variances = [each.mean_kl.variance for each in (before, after)]
    allowed = max(_OF_MAX_KL * other.cell.output.max_kl, _OF_THE_BASELINE * before.kl.value)
    margin = Variance.total([each for each in variances if each]).margin(alpha) if all(variances) else None
    is_chosen = _asks_for_other_precision(base.cell, other.cell)
    has_grown = not is_chosen and margin is not None and after.kl.value - before.kl.value - margin > allowed
    detail = note("other_precision") if is_chosen else None
    return Check(
        cell=base.cell.name,
        point=base.point,
        metric=KL,
        outcome="regression" if has_grown else "pass",
        baseline=before.kl.value,
        candidate=after.kl.value,
        detail=note("drift_grew", length=after.prompt_len, allowed=allowed) if has_grown else detail,
        changed=what_changed(base, other) if has_grown else [],
    )


def _asks_for_other_precision(base: CellResult, other: CellResult) -> bool:
    return any(base.asked.get(setting) != other.asked.get(setting) for setting in _PRECISION)


def _moved_references(pairs: Sequence[tuple[Row, Row]]) -> Iterator[Check]:
    """Each run has its own reference, so what harms every cell alike shows only between the two of those.

    They have the same prompts and seed, and can be compared up to the token at which their samples part.
    """
    seen = set()
    for base, other in pairs:
        before, after, most = base.cell.output.script, other.cell.output.script, other.cell.output.max_kl
        if not (before and after) or before.script in (None, after.script) or after.script in seen:
            continue
        seen.add(after.script)
        moved = [each for each in drifts(after, before) if (each.kl.low or 0) > most]
        if worst := max(moved, key=lambda each: each.kl.value, default=None):
            yield Check(
                cell=base.cell.name,
                point=base.point,
                metric=KL,
                outcome="regression",
                candidate=worst.kl.value,
                detail=note("reference_moved", length=worst.prompt_len, found=worst.kl.value, allowed=most),
                changed=what_changed(base, other),
            )
