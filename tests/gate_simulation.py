"""How often the gate is right, over seeded suites of 16 cells × 4 metrics. Run it to print the table."""

import math
import random
from collections import Counter
from dataclasses import replace

from simulated import FIRST, results

from attnsweep.gate.judge import gate
from attnsweep.schema.launch import Machine
from attnsweep.schema.suite import GateRules

FREEDOM = 4


def heavy_tailed(rng):
    """Student's t, scaled to a standard deviation of 1. One draw in 75 is beyond 3, against one in 370."""
    return rng.gauss() * math.sqrt((FREEDOM - 2) / rng.gammavariate(FREEDOM / 2, 2))


def has_graphs(cell):
    return cell.labels["cuda_graphs"] == "on"


def on_machine(side, name):
    def shown(cell):
        return replace(cell, effective={"cuda_graphs": "full" if has_graphs(cell) else "off"})

    rows = [replace(row, cell=shown(row.cell)) for row in side.rows]
    return replace(side, rows=rows, machines=[Machine(id=name)])


def host_effect(rng):
    """Either way, by up to 5% with graphs, and 10 to 35% without."""
    apart = rng.uniform(-1, 1)
    return lambda cell: (
        (1.05 if has_graphs(cell) else random.Random(cell.name).uniform(1.1, 1.35)) ** apart - 1
    )


def exit_shares(suites, noise, slowdown=0.0, *, way="same", everywhere=False, metrics=None):
    """The first cell slows down, or every cell, in `metrics` or in all.

    `way` is "same" (a stored baseline's machine, which has drifted by up to 1%), "other" or "interleaved".
    """
    rng, codes = random.Random(0), Counter()

    def sides():
        drift = rng.uniform(-0.01, 0.01) if way == "same" else 0.0
        host = host_effect(rng) if way == "other" else lambda _: drift

        def worse(cell, metric):
            slowed = (everywhere or cell.name == FIRST) and (metrics is None or metric in metrics)
            return host(cell) + slowdown * slowed

        before, after = (
            results(rng, noise, draw=heavy_tailed),
            results(rng, noise, draw=heavy_tailed, worse=worse),
        )
        return (on_machine(before, "a"), on_machine(after, "b")) if way == "other" else (before, after)

    for _ in range(suites):
        first = sides()
        verdict = gate(*first, GateRules(), interleaved=way == "interleaved")
        if way == "interleaved" and any(check.suspect for check in verdict.checks):
            verdict = gate(*first, GateRules(), interleaved=True, fresh=sides())
        codes[verdict.exit_code] += 1
    return {code: codes[code] / suites for code in (0, 1, 3)}


CASES = [
    ("none", 0.01, {}),
    ("none", 0.02, {}),
    ("4% in every cell", 0.02, {"slowdown": 0.04, "everywhere": True}),
    ("10% in every cell", 0.02, {"slowdown": 0.1, "everywhere": True}),
    ("5% in one cell", 0.01, {"slowdown": 0.05}),
    ("5% in one cell", 0.02, {"slowdown": 0.05}),
    ("10% in one cell", 0.02, {"slowdown": 0.1}),
    ("10% in one cell, TPOT alone", 0.02, {"slowdown": 0.1, "metrics": ["median_tpot_ms"]}),
]


def table_row(name, noise, case):
    ways = [
        exit_shares(300 if case else 1000, noise, **case, way=way) for way in ("same", "interleaved", "other")
    ]
    shown = (" / ".join(f"{share:.1%}" for share in way.values()) for way in ways)
    return f"| {name} | {noise:.0%} | {' | '.join(shown)} |"


if __name__ == "__main__":
    for each in CASES:
        print(table_row(*each), flush=True)
