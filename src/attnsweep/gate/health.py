"""The gate's checks that need no statistics: whether a cell still runs, as asked, and answers."""

from attnsweep.analysis.comparability import row_differences
from attnsweep.analysis.results import Row
from attnsweep.gate.verdict import Check, Outcome
from attnsweep.schema.notes import Note, note
from attnsweep.store.changes import Difference


def health(base: Row, other: Row | None, *, excluded: bool = False) -> Check | None:
    if excluded:
        return _check(base, "skipped", note("excluded_from_candidate"), [])
    if (found := _judged(base, other)) is None:
        return None
    changed = what_changed(base, other) if other and found[0] == "broken" else []
    return _check(base, *found, changed)


def _judged(base: Row, other: Row | None) -> tuple[Outcome, Note] | None:
    if other is None:
        return (
            ("skipped", note("unsupported_before"))
            if base.status == "unsupported"
            else ("broken", note("missing"))
        )
    why = [*other.cell.notes, *other.notes]
    if not base.ranked:
        if other.ranked:
            return "inconclusive", note("stale_baseline", status=base.status)
        if other.status == base.status:
            return "skipped", note("on_both_sides", status=other.status)
        return "broken", note("other_status", "", *why, status=other.status, was=base.status)
    if _lost_share(other) > _lost_share(base):
        return "broken", note(
            "losing_requests", "", *why, count=other.total("failed"), was=base.total("failed")
        )
    if not other.ranked or (other.status, base.status) == ("degraded", "ok"):
        return "broken", note("newly", "", *why, status=other.status)
    if base.cell.output.verdict in ("passed", "reference") and other.cell.output.verdict == "not checked":
        return "inconclusive", note("no_longer_checked", "", *other.cell.output.reasons)
    return None


def _lost_share(row: Row) -> float:
    return row.total("failed") / max(1, row.total("failed") + row.total("completed"))


def new_row(row: Row) -> Check:
    outcome: Outcome = "skipped" if row.ranked or row.status == "unsupported" else "broken"
    return _check(row, outcome, note("new_row", status=row.status), [])


def _check(row: Row, outcome: Outcome, detail: Note, changed: list[Difference]) -> Check:
    return Check(
        cell=row.cell.name, point=row.point, metric="status", outcome=outcome, detail=detail, changed=changed
    )


def what_changed(base: Row, other: Row) -> list[Difference]:
    return [each for each in row_differences(base, other) if not each.unlike]
