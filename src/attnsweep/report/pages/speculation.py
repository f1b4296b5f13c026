"""Whether speculation pays: the acceptance length that it had, beside the one that it needs."""

import math

from attnsweep.compare.break_even import BreakEven, break_evens
from attnsweep.report.document import Section, Table
from attnsweep.report.wording import cell_names, point_names, times
from attnsweep.results.table import Results
from attnsweep.schema.metrics import metric_title

_METHOD = (
    "A step that checks drafts takes longer than a plain one. The break-even length is the number of tokens "
    "that it must give, on average, to make up for that. Speculation is faster wherever your own traffic "
    "has a higher mean acceptance length, which the server logs."
)
_SOURCES = {"earned": "the model", "forced": "the workload's text", "simulated": "a simulation"}


def speculation(results: Results) -> list[Section]:
    if not (found := break_evens(results)):
        return []
    cells, points = cell_names(results), point_names(results)
    lines = [
        {
            "load": points[each.row.point],
            "configuration": cells[each.row.cell.name],
            "acceptance from": _SOURCES[each.row.cell.acceptance],
            "steps that drafted": f"{each.drafting:.0%}",
            "acceptance length": f"{each.had:.2f}",
            "break-even length": _needed(each),
            "speed against none": f"{times(each.speedup)}, by {metric_title(each.metric)}",
        }
        for each in sorted(found, key=lambda each: results.points.index(each.row.point))
    ]
    return [Section("When speculation pays", [_METHOD, Table.of(lines, 3)])]


def _needed(each: BreakEven) -> str:
    length = each.length
    if math.isinf(length.value):
        return "never"
    if length.low is None or length.high is None:
        interval = ""
    else:
        interval = f" ({length.low:.2f} {'or more' if math.isinf(length.high) else f'to {length.high:.2f}'})"
    return f"{length.value:.2f}{interval}{'' if each.is_reachable else ', more than it drafts'}"
