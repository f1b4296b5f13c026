"""What really ran and where, whether its output was right, and how to make it again."""

import itertools
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from attnsweep.base.errors import one_line
from attnsweep.base.groups import grouped
from attnsweep.base.shell import needed_variables, runnable
from attnsweep.compare.winners import Answer
from attnsweep.engines.base import Command, Engine, flag_words
from attnsweep.engines.known import ENGINES
from attnsweep.report.document import NOTHING, Block, Bullets, Code, Section, Table, bullets, filled
from attnsweep.report.pages.accuracy import unchecked
from attnsweep.report.wording import cell_names
from attnsweep.results.status import worst
from attnsweep.results.table import CellResult, Results
from attnsweep.results.titles import title
from attnsweep.schema.notes import sentences

_PHASES = {
    "compile": "compiling ahead, several cells at once",  # only in runs stored before format 4
    "import": "importing the engine, to fork from",
    "start": "starting servers",
    "turn": "waking and parking servers",
    "warm-up": "warming up",
    "measure": "measuring",
    "check": "checking output",
    "floor": "measuring the noise floor",
    "profile": "profiling",
    "stop": "stopping servers",
}
_SHOWN_SETTINGS = (
    *("attention", "other_attention", "flash_attn_version", "prefill_kernel", "decode_kernel"),
    *("draft_attention", "moe_backend", "moe_config", "kv_cache", "kv_scales", "page_size", "weights"),
    *("speculation", "cuda_graphs", "torch_compile", "async_scheduling", "model_runner", "numa_binding"),
    *("frontend", "kv_capacity_tokens", "served_models", "slots"),
)


def environment(results: Results) -> Section:
    facts = [
        f"Machine {m.id}: {f'{m.gpu_count} × {m.gpu}, ' if m.gpu else ''}{m.cpu}, {m.cores} cores, {m.system}"
        for m in results.machines
    ]
    facts += [
        f"Inherited by the servers on {m.id}: {' '.join(map('='.join, m.switches.items()))}"
        for m in results.machines
        if m.switches
    ]
    for cell in [cell for cell in results.cells if cell.effective] or results.cells:
        version = cell.effective.get("engine_version")
        software = ({results.engine_of(cell) or "engine": version} if version else {}) | cell.versions
        facts.append("Software: " + ", ".join(f"{name} {version}" for name, version in software.items()))
    total_s = sum(results.phases_s.values()) or 1
    spent = [
        [doing, f"{results.phases_s[phase]:,.0f}", f"{results.phases_s[phase] / total_s:.0%}"]
        for phase, doing in _PHASES.items()
        if results.phases_s.get(phase, 0) >= 0.5
    ]
    time_table = [Table(["where the time went", "seconds", "share"], spent)] if spent else []
    return Section("Environment", [Bullets(list(dict.fromkeys(facts))), *time_table])


def reproduce(results: Results, found: list[Answer]) -> Section:
    folder = shlex.quote(Path(results.source).resolve().name)
    # Its runner may be from before steady load was the default.
    from_idle = dict.fromkeys(row.workload for row in results.rows if not row.settings.load.steady)
    settings = "".join(f" --set {shlex.quote(f'workloads.{name}.steady=off')}" for name in from_idle)
    lines = [
        f"attnsweep run {folder}/runner.yaml --out again{settings}",
        *(["attnsweep kernels --out again"] if results.kernels else []),
    ]
    blocks: list[Block] = [
        f"To measure it again, from the folder that holds {folder}:",
        Code("\n".join(lines)),
    ]
    if results.engine == "endpoint":
        addresses = [f"{cell.name}: {cell.setup.url}" for cell in results.cells if cell.setup]
        return Section("Commands", [*blocks, "These servers must be running:", Bullets(addresses)])
    blocks += _serving(results, found)
    launched = "\n\n".join(
        f"# {one_line(title(cell))}\n{in_its_folder(results, _as_launched(cell))}" for cell in results.cells
    )
    blocks += ["Each configuration as it was launched:", Code(launched)]
    if needed := needed_variables(launched):
        blocks.append(f"Set {', '.join(needed)} first. A run folder holds no secret.")
    return Section("Commands", blocks)


def to_serve(results: Results, cell: CellResult) -> list[Block]:
    """The choice that was made, and beside it what the benchmark held fixed."""
    engine = _engine(cell)
    apart = [flag for flag in cell.fixed_flags if engine and not re.fullmatch(engine.serving_flags, flag)]
    return [Code(in_its_folder(results, serving_command(cell, apart))), *left_out(cell, apart)]


def serving_command(cell: CellResult, without: Collection[str] = ()) -> str:
    """As a user would serve it. Without its engine, what only the sweep needs can't be told from the rest."""
    launched, engine = _launched(cell), _engine(cell)
    return runnable(
        engine.plain_command(cell.setup, launched, without)
        if engine and cell.setup
        else launched.shell_line()
    )


def left_out(cell: CellResult, without: Collection[str] = ()) -> list[str]:
    """What was measured with and the serving command lacks, and what must be set before it runs."""
    engine, args = _engine(cell), cell.setup.args if cell.setup else {}
    flags = {flag: args[flag] for flag in without if flag in cell.command or args[flag] is False}
    if engine and engine.context_flag not in args:
        flags[engine.context_flag] = dict(itertools.pairwise(cell.command)).get(engine.context_flag)
    held = Command(flag_words(flags), _inherited(cell)).shell_line().strip()
    needed = needed_variables(serving_command(cell, without))
    said = [
        held and f"Also held fixed while measuring: {held}.",
        needed and f"Set {', '.join(needed)} first.",
    ]
    return [" ".join(parts)] if (parts := [each for each in said if each]) else []


def _engine(cell: CellResult) -> Engine | None:
    return ENGINES.get(cell.setup.engine or "") if cell.setup else None


def in_its_folder(results: Results, command: str) -> str:
    return f"{runnable(shlex.join(['cd', results.folder]))} && {command}" if results.folder else command


def _serving(results: Results, found: list[Answer]) -> Iterator[Block]:
    leaders = (answer.leader for answer in found)
    for rows in grouped((row.cell.name, row) for row in leaders).values():
        cell, points = rows[0].cell, ", ".join(row.point for row in rows)
        yield f"To serve with {title(cell)}, which measured best at {points}:"
        yield from to_serve(results, cell)


def _launched(cell: CellResult) -> Command:
    """A launch stores no PATH, but the runner may have set one."""
    return Command(cell.command, (cell.setup.env if cell.setup else {}) | cell.env)


def _inherited(cell: CellResult) -> dict[str, str]:
    """A switch that differed between launches is a list of its values, and no value to set."""
    return {name: value for name, value in (cell.switches or {}).items() if " " not in value}


def _as_launched(cell: CellResult) -> str:
    return runnable(f"{Command([], _inherited(cell)).shell_line()} {_launched(cell).shell_line()}")


def notes(results: Results) -> list[Section]:
    """Cells that have the same thing said of them share a line."""
    noted = [(title(cell), cell.notes) for cell in results.cells]
    noted += [(f"{title(row.cell)} at {row.point}", row.notes) for row in results.rows]
    subjects = grouped((said, subject) for subject, own in noted for said in sentences(own))
    return filled("Notes", bullets([f"{', '.join(names)}: {note}" for note, names in subjects.items()]))


def checks(results: Results) -> list[Section]:
    return [_what_ran(results), *unchecked(results.cells)]


def _what_ran(results: Results) -> Section:
    cells, names = results.cells, cell_names(results)
    known = [dict.fromkeys(cell.unverified, "unverified") | cell.effective for cell in cells]
    settings = [name for name in _SHOWN_SETTINGS if any(name in ran for ran in known)]
    lines = [
        {
            "configuration": names[cell.name],
            "status": worst(row.status for row in results.rows if row.cell is cell),
        }
        | {name.replace("_", " "): ran.get(name, NOTHING) for name in settings}
        for cell, ran in zip(cells, known, strict=True)
    ]
    source = (
        "From each server's own evidence. Its launch.json quotes the lines."
        if settings
        else "The servers' logs hold no evidence that attnsweep can read, so nothing is verified."
    )
    return Section("What really ran", [source, Table.of(lines, 2 + len(settings))])
