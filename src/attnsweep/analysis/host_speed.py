"""Whether the host's CPU changed speed within a block, which a ratio's pairing does not cancel.

A virtual machine can slow down with no steal time and no other process to show for it. The load client is
the witness: two windows that give it as many tokens, in as many events and as long, should cost it the same.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations

from attnsweep.analysis.results import Observation, Results

_SAME_WORK = ("duration", "total_output_tokens", "tokens_per_event")
_TOLERANCE = 0.1
_LEAST_CPU_S = 0.25  # below this, a few wake-ups decide the ratio
_LEAST_SLOWDOWN = 1.5


@dataclass(frozen=True)
class HostChange:
    faster: str  # the cell that had the faster host
    slower: str
    times: float  # the client's CPU time for the slower, over that for the faster


def widest_host_change(results: Results) -> HostChange | None:
    if results.engine == "endpoint":  # the client's host may not be the server's
        return None
    windows: defaultdict[tuple[int, str], dict[str, Observation]] = defaultdict(dict)
    for row in results.rows:
        if row.ranked and not row.settings.limits_ms:
            for each in row.unspoiled:
                windows[each.block, row.point][row.cell.name] = each
    costs: defaultdict[tuple[int, str, str], list[tuple[float, float]]] = defaultdict(list)
    for (block, _), cells in windows.items():
        for (first, one), (second, other) in permutations(cells.items(), 2):
            if one.client_cpu_s and other.client_cpu_s and _same_work(one, other):
                costs[block, first, second].append((one.client_cpu_s, other.client_cpu_s))
    changes = []
    for (_, faster, slower), pairs in costs.items():
        less_s, more_s = map(sum, zip(*pairs, strict=True))
        if less_s >= _LEAST_CPU_S and more_s >= less_s * _LEAST_SLOWDOWN:
            changes.append(HostChange(faster, slower, more_s / less_s))
    return max(changes, key=lambda each: each.times, default=None)


def _same_work(one: Observation, other: Observation) -> bool:
    pairs = ((one.figures.get(name), other.figures.get(name)) for name in _SAME_WORK)
    return all(a and b and math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in pairs)
