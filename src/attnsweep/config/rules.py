"""The `checks`, `precision` and `gate` sections of a runner file."""

from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import suggest
from attnsweep.config.engines import Engines
from attnsweep.config.keys import (
    POSITIVE,
    SHARE,
    SWITCH,
    TEXT,
    Fields,
    Key,
    by_metric,
    choice,
    either,
    integer,
    one_or_more,
    section,
)
from attnsweep.config.matrix import known_label
from attnsweep.config.nodes import Node
from attnsweep.engines.known import engine_of
from attnsweep.schema.metrics import COMPARABLE
from attnsweep.schema.suite import AUTO, Cell, GateRules, Precision

_FEWEST_AUTO_LAUNCHES, _MOST_LAUNCHES = 3, 1000
_LAUNCH_COUNT = integer(most=_MOST_LAUNCHES)
_METRIC_LIST = one_or_more(choice(COMPARABLE))
_METRICS = Key(lambda node: list(dict.fromkeys(_METRIC_LIST.read(node))), _METRIC_LIST.schema)


LAUNCHES = Key(
    lambda node: AUTO if node.text().lower() == AUTO else _LAUNCH_COUNT.read(node),
    either(_LAUNCH_COUNT.schema, choice([AUTO]).schema),
)
PRECISION = section(
    {
        "width": SHARE.doc("The most that an interval may reach to either side of its estimate."),
        "metrics": _METRICS.doc("Whose intervals count. By default throughput, median TPOT and capacity."),
        "most": integer(_FEWEST_AUTO_LAUNCHES, _MOST_LAUNCHES).doc("The most launches of each cell."),
    },
    Precision,
    short_for="width",
)
GATE = section(
    {
        "metrics": _METRICS.doc("What to compare. By default throughput, and TTFT, TPOT and ITL with tails."),
        "threshold": SHARE.doc("The least change that is a regression. By default each metric has its own."),
        "thresholds": by_metric(COMPARABLE, SHARE, "The threshold for {}.").doc("Thresholds by metric."),
        "tolerance": SHARE.doc("A pass rules out this much. By default 5% in throughput and median TPOT."),
        "drift": SHARE.doc("How much of a slowdown that cells share is put down to the machine."),
        "limits": by_metric(COMPARABLE, POSITIVE, "The limit on {}.").doc("Limits on the candidate's means."),
        "axis": TEXT.doc("An axis whose first value is the baseline, and whose others are candidates."),
        "confirm": SWITCH.doc("Whether an interleaved gate that can't decide adds launches.", default=True),
        "most_launches": _LAUNCH_COUNT.doc(
            "The launches a side at which it stops adding. By default three times `launches`, and at least 9."
        ),
    }
)


def with_references(
    cells: list[Cell], chosen: dict[str, Node], axes: dict[str, list[str]]
) -> tuple[list[Cell], list[Cell]]:
    """The cells, each naming its reference, and the references that the matrix lacks."""
    candidates, model = sorted(cells, key=lambda cell: bool(cell.setup.lacks)), None
    for axis, node in chosen.items():
        if axis == "model" and axis not in axes:
            model = node.text()
            continue
        if axis not in axes:
            raise node.error(f"not an axis. {suggest(axis, [*axes, 'model'])}")
        label = known_label(node, axis, axes[axis], Engines.of(cells))
        candidates = [cell for cell in candidates if cell.labels[axis] == label]
        if not candidates:
            raise node.error("the runner excludes every such cell.")
    extras: list[Cell] = []

    def reference_for(own_model: str) -> str:
        first = next((cell for cell in candidates if cell.setup.model == own_model), candidates[0])
        plain = replace(
            engine_of(first.setup).probing.plainest(first.setup), model=model or first.setup.model
        )
        if not (same := [cell for cell in (*cells, *extras) if cell.setup == plain]):
            same = [
                Cell(name=f"(reference{f' {len(extras) + 1}' if extras else ''})", labels={}, setup=plain)
            ]
            extras.extend(same)
        return same[0].name

    # Dummy weights have no right output, so they need no reference.
    models = dict.fromkeys(
        cell.setup.model for cell in cells if not engine_of(cell.setup).dummy_weights(cell.setup)
    )
    names = {own: reference_for(own) for own in models}
    return [replace(cell, reference=names.get(cell.setup.model)) for cell in cells], extras


def read_launches(fields: Fields) -> dict[str, Any]:
    """The number of launches, or with `auto` the fewest and when to stop."""
    if fields.get("launches") == AUTO:
        return {"launches": _FEWEST_AUTO_LAUNCHES, "precision": Precision(**fields.get("precision", {}))}
    if "precision" in fields and "launches" not in fields.failed:
        raise fields.error("precision", "it has no effect without `launches: auto`.")
    return fields.only(["launches"])


def read_gate(node: Node | None, base: GateRules) -> GateRules:
    """`base` with what the runner file, or the command line, says."""
    if node is None:
        return base
    changes = GATE.read(node)
    kept = {} if "threshold" in changes else base.thresholds
    changes["thresholds"] = kept | changes.get("thresholds", {})
    changes["limits"] = base.limits | changes.get("limits", {})
    changes["given"] = [key for key in ("metrics", "threshold") if key in changes or key in base.given]
    rules = replace(base, **changes)
    for metric in (*rules.metrics, *rules.thresholds):
        threshold = rules.thresholds.get(metric, rules.threshold)
        if rules.tolerance is not None and rules.tolerance <= threshold:
            raise node.error(
                f"the tolerance must be larger than every threshold, and {rules.tolerance * 100:g}% is too "
                f"little for {metric}."
            )
    return rules


def rules_from_flags(
    metrics: list[str], thresholds: list[str], limits: list[str], **shares: str | None
) -> Node:
    """The command line's flags, in the shape of a runner's `gate` section."""

    def by_metric(pairs: list[str], flag: str) -> Node:
        return Node(
            {pair.partition("=")[0]: Node(pair.partition("=")[2], f"{flag} {pair}") for pair in pairs}, flag
        )

    fields = {name: Node(value, f"--{name}") for name, value in shares.items() if value is not None}
    if overall := [value for value in thresholds if "=" not in value]:
        fields["threshold"] = Node(overall[-1], "--threshold")
    fields["thresholds"] = by_metric([value for value in thresholds if "=" in value], "--threshold")
    fields["limits"] = by_metric(limits, "--limit")
    if metrics:
        fields["metrics"] = Node(
            [Node(name, "--metric") for names in metrics for name in names.split(",")], "--metric"
        )
    return Node(fields, "gate")
