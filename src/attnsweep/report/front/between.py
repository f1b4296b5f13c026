"""Runs set side by side: those of other GPUs and releases, and what differs between two."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from attnsweep.base.groups import grouped
from attnsweep.base.text import counted, series
from attnsweep.compare.effects import Effect
from attnsweep.compare.runs import Upgrade, between_runs, engine_version, run_differences, same_rows, upgrades
from attnsweep.compare.winners import deciding_metric
from attnsweep.report.document import Block, Section, Table, filled
from attnsweep.report.front.answer import UNPAIRED
from attnsweep.report.front.survey import Part, on_each_host
from attnsweep.report.plots.ratios import RatioLine, ratio_chart
from attnsweep.report.wording import (
    backend_name,
    caption,
    describe_point,
    heading,
    judged,
    label_name,
    point_name,
    those,
    with_interval,
)
from attnsweep.results.differences import listed
from attnsweep.results.table import Results, Row
from attnsweep.results.titles import title_across, with_version
from attnsweep.schema.evidence import setting_title
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.notes import note, sentence

_NOT_A_RATIO = (
    "These figures are unpaired. Each is from its own run, with its 95% interval, and the intervals do not "
    "cover what differs between the runs' machines, software and flags."
)
_NOTHING_SHARED = (
    "No two of these runs had the same model, configuration and workload, so there is no joint table."
)


def side_by_side(lead: Part | None, parts: Sequence[Part], every: Sequence[Results]) -> list[Section]:
    """`lead` is the run that answers for the backends under FP8, if any does."""
    overlapping = [each for each in every[1:] if same_rows(every[0], each)]
    details = [
        *map(_upgrade, upgrades(every)),
        *(section for each in overlapping for section in against(every[0], each)),
    ]
    folded = [replace(each, level=3, folded=True) for each in details]
    hosts = on_each_host(lead, parts) if lead else []
    chart, table = _joint_chart(hosts), _joint_table(parts)
    of_each_run = grouped((part.folder, part.host) for part in parts).values()
    one_has_all = max((len({*own}) for own in of_each_run), default=0) == len({part.host for part in parts})
    if one_has_all and not (chart or table):
        return [Section("How do the runs compare?"), *folded] if folded else []
    title = "Other GPUs and releases, side by side and unpaired"
    if not chart:
        return [Section(title, table or [_NOTHING_SHARED]), *folded]
    shared = [replace(each, folded=True) for each in filled("Configurations that ran on several", table, 3)]
    if _are_of_one_run(part for part, _ in hosts):
        return [Section(f"Side by side in {hosts[0][0].folder}", chart), *shared, *folded]
    return [Section(title, [UNPAIRED, *chart]), *shared, *folded]


def _are_of_one_run(parts: Iterable[Part]) -> bool:
    return len({part.folder for part in parts}) == 1


def _joint_chart(hosts: Sequence[tuple[Part, Effect]]) -> list[Block]:
    if len(hosts) < 2:
        return []
    lines = [
        RatioLine(
            group=f"{part.host}, {backend_name([each.base.cell])}",
            label=point_name(each.base),
            ratio=each.ratio,
            settings={"GPU": part.gpu, "release": part.release or "unknown"},
        )
        for part, effect in hosts
        for each in effect.gains
    ]
    measures = dict.fromkeys(metric_title(each.metric) for _, effect in hosts for each in effect.gains)
    weights = any(cell.dummy_weights for part, _ in hosts for cell in part.results.cells)
    said = f"{hosts[0][0].model} with an FP8 cache{', dummy weights' * weights}. 95% intervals."
    if not _are_of_one_run(part for part, _ in hosts):
        said += " Each group's ratios are from within one run. Groups from separate runs are unpaired."
    several_gpus = len({part.gpu for part, _ in hosts}) > 1
    several_engines = len({part.results.engine for part, _ in hosts}) > 1
    where = series([*["GPU"] * several_gpus, *["engine"] * several_engines, "release"])
    title = f"Which backend is faster under FP8, on each {where}?"
    names = ("FlashAttention", "FlashInfer")
    return list(ratio_chart("hosts", title, lines, sides=names, measure=" or ".join(measures), said=said))


def _joint_table(parts: Sequence[Part]) -> list[Block]:
    """A line for each configuration and load that separate runs had on more than one GPU or release."""
    rows = ((part, row) for part in parts for row in part.results.rows if row.ranked and row.unspoiled)
    alike = grouped(((*_what_ran(part, row), row.settings.data_digest), (part, row)) for part, row in rows)
    lines = [
        {"model": model, "configuration": cell, "workload": load, "metric": metric}
        | {f"{part.host} ({part.folder})": _figure(row) for part, row in own}
        for (model, cell, load, metric, _), own in alike.items()
        if len({part.host for part, _ in own}) > 1 and not _are_of_one_run(part for part, _ in own)
    ]
    return [_NOT_A_RATIO, Table.of(lines, 4)] if lines else []


def _what_ran(part: Part, row: Row) -> tuple[str, str, str, str]:
    """Under a steady load, the number of requests changes only how sure a figure is."""
    load = row.settings.load
    sent = structs.replace(row.settings, load=structs.replace(load, requests=None) if load.steady else load)
    cell = ", ".join(label_name(*each) for each in sorted(part.settings(row.cell).items()))
    workload = describe_point(replace(row, settings=sent))
    return part.model, cell or "default", workload, heading(deciding_metric(row))


def _figure(row: Row) -> str:
    said = with_interval(row.estimate(deciding_metric(row)))
    return ", ".join([with_version(said, row.cell), *row.remarks])


def against(first: Results, later: Results) -> list[Section]:
    title, differing = f"{_folder(later)} against {_folder(first)}", run_differences(first, later)
    said: list[Block] = [
        sentence(note(code, differences=names))
        for code, unlike in (("runs_unlike", True), ("sides_differ", False))
        if (names := listed(each for each in differing if each.unlike == unlike))
    ]
    if not (found := list(between_runs(first, later))):
        return [Section(title, said[:1], level=3)] if said else []
    before = {cell.name: cell for cell in first.cells}
    lines = [
        {"configuration": title_across(before[each.row.cell.name], each.row.cell), "point": each.row.point}
        | {metric_title(metric): judged(ratio, metric) for metric, ratio in each.ratios.items()}
        for each in found
    ]
    warning = (
        f"This run over {caption(first).partition('. ')[0]}. Separate runs share no blocks, so a ratio "
        "includes whatever differs between their machines, and its interval does not. `attnsweep gate` "
        "allows for that."
    )
    return [Section(title, [warning, *said, Table.of(lines, 2)], level=3)]


def _upgrade(upgrade: Upgrade) -> Section:
    old, new = upgrade.old, upgrade.new
    cells_shared = (
        f"the {counted(len(upgrade.shared), 'configuration')} that {_folder(old)} and {_folder(new)} share"
    )
    blocks: list[Block] = [
        f"These are the settings that the servers showed, in {cells_shared}. A setting that the two runs "
        "asked for differently is left out."
    ]
    body = [
        [setting_title(setting), was, now, those(cells, upgrade.shared)]
        for (setting, was, now), cells in upgrade.changes.items()
    ]
    header = ["setting", str(engine_version(old)), str(engine_version(new)), "configurations"]
    blocks.append(Table(header, body, 4) if body else "No setting that they show has changed.")
    if unlike := listed(each.name for each in run_differences(old, new) if each.unlike):
        blocks.append(f"No ratio is taken between the two runs, since these differ too: {', '.join(unlike)}.")
    return Section(f"What changed from {engine_version(old)} to {engine_version(new)}", blocks)


def _folder(results: Results) -> str:
    return Path(results.source).resolve().name
