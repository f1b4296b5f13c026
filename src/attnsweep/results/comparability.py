"""In what two rows differ, by the rule in differences.py, and the rows that did other work than the rest."""

from dataclasses import replace
from itertools import groupby

from attnsweep.results.differences import DRAWS, Conditions, Difference, what_differs
from attnsweep.results.table import CellResult, Row
from attnsweep.results.titles import title
from attnsweep.results.work import LIKE_CACHE_SHARE, LIKE_LOST_SHARE, LIKE_SHARE, Work
from attnsweep.schema.notes import note
from attnsweep.schema.suite import plain_name

_KEY_AXES = ("model", "engine", "version", "image")
# A setting may follow from asking for another, or from one of those axes.
_FOLLOWS_FROM = {
    "engine_version": ("engine", "version", "image"),
    "flash_attn_version": ("attention",),
    "prefill_kernel": ("attention",),
    "decode_kernel": ("attention",),
    "other_attention": ("model",),
    "draft_attention": ("attention", "speculation"),
    "moe_backend": ("weights", "model"),
    "moe_config": ("model",),
    "kv_scales": ("kv_cache", "weights"),
    "kv_capacity_tokens": ("kv_cache", "weights"),
    "page_size": ("attention", "kv_cache", "model"),
}
_MOST_VOTERS = 64  # on what most cells did, or the time would grow with the square of their number
# For a baseline that was measured under the defaults of an earlier attnsweep, or of another tool.
_REMEDIES = {
    "steady": "steady is now the default: to compare, measure the baseline again or set `steady: off`",
    "side_by_side": "servers that share a GPU run a little faster: give both sides the same `side_by_side`",
    DRAWS: "each block now has its own: to compare, measure the baseline again, into a new folder",
}


def row_differences(a: Row, b: Row) -> list[Difference]:
    return what_differs(a.conditions, b.conditions)


def unlike(a: Row, b: Row) -> list[Difference]:
    """Why the two may not be compared: in what they were sent, or in what they did with it."""
    found = what_differs(*(Conditions(traffic=row.settings, work=row.work) for row in (a, b)))
    return [each for each in found if each.unlike]


def were_interleaved(a: Row, b: Row) -> bool:
    """Whether they took turns. One measured after the other has the same block numbers, and no more."""
    launches = sorted((o.machine or "", o.started, o.block) for o in (*a.observations, *b.observations))
    turns = [turn for turn, _ in groupby((machine, block) for machine, _, block in launches)]
    return len(turns) == len(set(turns))


def on_other_gpus(a: Row, b: Row) -> bool:
    """Whether any block that they share was cut between them."""
    machines = {each.block: each.machine for each in a.observations}
    return any(machines.get(each.block, each.machine) != each.machine for each in b.observations)


def are_paired(a: Row, b: Row) -> bool:
    """Whether launches of one block shared their luck: their hour on one machine, or a draw of arrivals.

    Another tool's repeats are numbered in any order.
    """
    if a.settings.imported or b.settings.imported:
        return False
    return (a.settings.redraw and b.settings.redraw) or (a.run is b.run and were_interleaved(a, b))


def setting_differences(a: Row, b: Row) -> list[Difference]:
    """Those in how they were measured that make the two unlike. `a` is the baseline."""
    sides = (Conditions(traffic=row.settings, side_by_side=row.cell.side_by_side) for row in (a, b))
    found = what_differs(*sides)
    # No key brings back the one draw, so then `steady: off` would not be enough.
    name = DRAWS if b.settings.redraw and not a.settings.redraw and not a.settings.imported else "steady"
    return [
        replace(each, remedy=_REMEDIES[each.name]) if each.name in (name, "side_by_side") else each
        for each in found
        if each.unlike
    ]


def effective_differences(a: CellResult, b: CellResult) -> list[Difference]:
    return what_differs(Conditions(effective=a.effective), Conditions(effective=b.effective))


def unasked_differences(a: CellResult, b: CellResult) -> list[Difference]:
    old, new = (
        {**(cell.setup.args if cell.setup else {}), **cell.asked}
        | {axis: cell.labels.get(axis) for axis in _KEY_AXES}
        for cell in (a, b)
    )
    asked = {
        (a.flag_effects | b.flag_effects).get(name) or plain_name(name.lstrip("-"))
        for name in old | new
        if old.get(name) != new.get(name)
    }
    return [
        each
        for each in effective_differences(a, b)
        if asked.isdisjoint([each.name, *_FOLLOWS_FROM.get(each.name, ())])
    ]


def what_changed(base: Row, other: Row) -> list[Difference]:
    return [each for each in row_differences(base, other) if not each.unlike]


def set_apart(rows: list[Row]) -> list[Row]:
    """The rows, with a mark and a note on each that did other work than those at its point."""
    standards = {}
    for point in {row.point for row in rows if row.ranked}:
        peers = [row for row in rows if row.ranked and row.point == point]
        voters = peers[:: 1 + len(peers) // _MOST_VOTERS]
        standards[point] = max((_standing(row, voters), -at, row) for at, row in enumerate(peers))[-1]

    def marked(row: Row) -> Row:
        if not (row.ranked and (found := unlike(standards[row.point], row))):
            return row
        why = note("other_work", title(standards[row.point].cell), differences=list(map(str, found)))
        return replace(row, did_other_work=True, notes=[why, *row.notes])

    return list(map(marked, rows))


def _standing(row: Row, peers: list[Row]) -> tuple[float, ...]:
    """The standard did what was asked, or else what most did, or else the most."""
    work, workload = row.work or Work(), row.settings.workload
    replies, prompts = (each.value if each else 1.0 for each in (work.reply_share, work.input_tokens))
    return (
        work.lost_share <= LIKE_LOST_SHARE,
        workload.shares_prefixes or (work.cache_share or 0) <= LIKE_CACHE_SHARE,
        not workload.ignore_eos or abs(replies - 1) <= LIKE_SHARE,
        sum(not unlike(row, other) for other in peers),
        replies * (workload.output_len or (1, 1))[1],
        prompts,
    )
