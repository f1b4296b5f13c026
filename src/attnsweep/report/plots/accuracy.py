"""Speed against drift from the reference."""

from collections.abc import Mapping
from dataclasses import replace

from attnsweep.base.groups import grouped
from attnsweep.compare.winners import deciding_metric, load_order
from attnsweep.report.chart import GREY, Look, Mark, Panel, Rule, Scale, Series, Strip
from attnsweep.report.document import Plot
from attnsweep.report.plots.curves import blank_series
from attnsweep.report.plots.palette import COLOURS
from attnsweep.report.plots.parts import ends, first_few, provenance, spelled
from attnsweep.report.wording import heading, point_name
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import higher_is_better

_MOST_WORKLOADS, _MOST_CELLS = 4, 32
_LINEAR_BELOW = 0.001
_TICKS = tuple((each, f"{each:g}") for each in (0, 0.01, 0.1, 1, 10, 0.001, 0.003, 0.03, 0.3, 3))
_BEYOND_ANY_KL = 1e6


def speed_against_kl(results: Results) -> list[Plot]:
    """A panel for each workload, at its heaviest load."""
    placed = [row for row in results.rows if row.ranked and row.drift and row.mean(deciding_metric(row))]
    every = []
    for rows in grouped((row.workload, row) for row in placed).values():
        point = max(rows, key=load_order).point
        if 1 < len(at_point := [row for row in rows if row.point == point]) <= _MOST_CELLS:
            every.append(at_point)
    if not every:
        return []
    every, left_out = first_few(every, _MOST_WORKLOADS, "workloads")
    blanks = blank_series(results)
    upwards = all(higher_is_better(deciding_metric(rows[0])) for rows in every)
    key = "Up and to the left is better. " * upwards
    key += "Nothing in the shaded part is recommended. KL is a lower bound."
    strip = Strip([_panel(rows, blanks) for rows in every])
    is_repeated = results.launch_counts[-1] > 1
    said = provenance(results, intervals=is_repeated)
    said += " KL's 95% intervals are over prompts." + " Speed has no intervals." * (not is_repeated)
    return [Plot("What does speed cost in accuracy?", "accuracy", [strip], key, said + left_out)]


def _panel(rows: list[Row], blanks: Mapping[str, Series]) -> Panel:
    metric, output = deciding_metric(rows[0]), rows[0].cell.output
    series, lengths = [], set()
    for row in rows:
        if (speed := row.estimate(metric)) and (drift := row.drift):
            kl = drift.kl
            text = f"{spelled(heading(metric), speed)}\n{spelled('KL divergence, nats a token', kl)}"
            mark = Mark(kl.value, speed.value, ends(speed), ends(kl), text)
            series.append(replace(blanks[row.cell.name], marks=[mark]))
            lengths.add(drift.prompt_len)
    floor, limit = (
        Look(GREY, "dashes", "noise floor"),
        Look(COLOURS[5], "dashes", f"max_kl, {output.max_kl:g}"),
    )
    rules = [Rule("x", each.kl.value, floor) for each in output.floor if each.prompt_len in lengths]
    rules.append(Rule("x", output.max_kl, limit, to=_BEYOND_ANY_KL))
    after = " or ".join(f"{each:,}" for each in sorted(lengths))
    title = f"KL divergence after {after} tokens, nats a token"
    x = Scale(title, log=True, shift=_LINEAR_BELOW, include=(0, 2 * output.max_kl), ticks=_TICKS)
    best = max((each.marks[0].y for each in series), default=1)
    y = Scale(heading(metric), include=(0.9 * best, 1.02 * best))  # so that a small difference looks small
    return Panel(point_name(rows[0]), x, y, series, rules, {"workload": rows[0].workload})
