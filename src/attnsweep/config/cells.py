"""The cells of a runner file: every combination of its axes that is not excluded, checked by its engine."""

import functools
import itertools
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import Mistakes, UserError, suggest
from attnsweep.base.shell import flag_name
from attnsweep.client.target import bearer
from attnsweep.config.builds import build_mistakes, without_secret_flags
from attnsweep.config.engines import Engines, engine_axis, named_engines
from attnsweep.config.keys import Fields
from attnsweep.config.matrix import Value, changed, known_label, read_axes, read_setup
from attnsweep.config.nodes import Node, spelling
from attnsweep.config.yamlfile import read_yaml
from attnsweep.engines import endpoint
from attnsweep.engines.base import Engine
from attnsweep.engines.known import DEFAULT, ENGINES, SERVERS, engine_of
from attnsweep.schema.suite import Cell, Setup, cell_name, plain_name

MOST_CELLS = 4096
_OF_THE_SERVER = {"command", "executable", "version", "image", "url", "gpus", "api_key", "api_key_env"}


def read_cells(
    fields: Fields, beside: Callable[[str], str], mistakes: Mistakes
) -> tuple[dict[str, list[str]], list[Cell]]:
    """The axes' labels, and the cells. After a mistake, they are those that could be read all the same."""
    if "engine" in fields.failed:
        return {}, []
    matrix = fields.get("matrix", Node(None, fields.node.place))
    if not (engines := mistakes.result(_engines, fields, matrix)):
        return {}, []
    own = mistakes.result(read_setup, fields)
    base = replace(Setup(engine=engines.first.name, model=""), **own or {})
    axes, lost = read_axes(matrix, base, engines, beside, mistakes)
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise matrix.error(f"{count:,} cells are more than the limit of {MOST_CELLS:,}.")
    labels = {axis: [value.label for value in values] for axis, values in axes.items()}
    exclude = fields.get("exclude")
    rules = exclude.items() if exclude and exclude.value and not lost else []
    excluded = mistakes.results(lambda rule: _exclusion(rule, labels, engines), rules)
    # A cell that lacks a part for one mistake is not blamed for that too.
    is_whole = own is not None and not fields.failed & _OF_THE_SERVER and not any(lost.values())
    checker = _Checker(fields.node, engines, beside, mistakes, is_whole and not (lost and exclude))
    cells = [checker.checked(cell, matrix.place) for cell in _combinations(axes, base, excluded)]
    if exclude and not cells:
        mistakes.add(exclude.error("it leaves no cell."))
    if not mistakes:
        _refuse_twins(cells, matrix, base, engines.first)
    return labels, cells


def _engines(fields: Fields, matrix: Node) -> Engines:
    """Under `engine: command` or `endpoint`, an axis of that name is the user's own."""
    named = ENGINES[fields.get("engine", DEFAULT)]
    if not (named in SERVERS and (axis := engine_axis(matrix))):
        return Engines([named])
    found = Engines(list(dict.fromkeys(ENGINES[name] for name, _ in named_engines(axis))))
    if "engine" in fields and named not in found.each:
        raise fields.error("engine", "it is not among the values of the matrix's `engine`. Leave it out.")
    given = fields.nodes | {plain_name(key): node for key, node in matrix.entries().items()}
    for key in sorted(given.keys() & {"executable", "version", "image"}) if found.each[1:] else ():
        raise given[key].error(
            "it names one engine's build. Give each engine its own, in the matrix: "
            f"engine: {{vllm: {{{key}: …}}, …}}."
        )
    return found


def _combinations(
    axes: dict[str, list[Value]], base: Setup, excluded: list[dict[str, set[str]]]
) -> Iterator[Cell]:
    for chosen in itertools.product(*axes.values()):
        labels = {axis: value.label for axis, value in zip(axes, chosen, strict=True)}
        if not any(all(labels[axis] in rule[axis] for axis in rule) for rule in excluded):
            setup = functools.reduce(changed, (value.changes for value in chosen), base)
            yield Cell(name=cell_name(labels), labels=labels, setup=setup)


class _Checker:
    """A mistake that many cells share is named once."""

    def __init__(
        self, root: Node, engines: Engines, beside: Callable[[str], str], mistakes: Mistakes, is_whole: bool
    ) -> None:
        self._engines, self._mistakes, self._is_whole = engines, mistakes, is_whole
        self._beside = beside
        self._config_of = functools.cache(lambda name: _config(beside(name)))
        self._written = list(_entries(root))
        self._named: set[str] = set()

    def checked(self, cell: Cell, place: str) -> Cell:
        engine, setup, where = (
            engine_of(cell.setup),
            self._engines.marked(cell.setup),
            f"{place}: {cell.name}",
        )
        causes: dict[str, str] = {}
        refused = []
        try:
            causes |= engine.mistakes_in(setup)
            if engine.config_file and (config := setup.args.get(engine.config_file.flag)):
                setup = engine.config_file.applied(setup, self._config_of(str(config)))
                causes = engine.mistakes_in(setup)
            setup = _resolved(setup, engine, cell.labels) if self._is_whole else setup
        except UserError as error:
            refused = [(cause.split()[0], cause) for cause in error.causes]  # many begin with their flag
        causes |= build_mistakes(setup, engine, self._beside)
        for key, cause in (*causes.items(), *refused):
            if cause not in self._named:
                self._named.add(cause)
                self._mistakes.add(UserError(f"{self._place(key, setup) or where}: {cause}"))
        return replace(cell, setup=setup)

    def _place(self, key: str, setup: Setup) -> str | None:
        """Where a flag or a variable is written, if that can be told."""
        nodes = [node for name, node in self._written if key in (name.removeprefix("env."), flag_name(name))]
        fitting = [node for node in nodes if len(nodes) == 1 or node.data() == setup.args.get(key)]
        return fitting[0].where if fitting else None


def _entries(node: Node) -> Iterator[tuple[str, Node]]:
    for name, child in node.value.items() if isinstance(node.value, dict) else ():
        yield name, child
        yield from _entries(child)


def _resolved(setup: Setup, engine: Engine, labels: dict[str, str]) -> Setup:
    if setup.url and not isinstance(engine, endpoint.Endpoint):
        raise UserError("`url` is for `engine: endpoint`.")
    if setup.gpus and not isinstance(engine, endpoint.Endpoint):
        raise UserError("`gpus` is for `engine: endpoint`. Those of a server that is started are counted.")
    setup = without_secret_flags(engine.resolve(setup), engine)
    bearer(engine.api_key(setup))  # refuses a key that can't be sent
    if labels.get("speculation") == "off":
        kept = {flag: value for flag, value in setup.args.items() if flag not in engine.speculation_flags}
        return replace(setup, args=kept)
    return setup


def _refuse_twins(cells: Sequence[Cell], matrix: Node, base: Setup, engine: Engine) -> None:
    """Where one variant's command lacks an axis that another's has, its cells would differ only in name."""
    in_variants = {name for cell in cells for name in engine.placeholders(cell.setup)}
    for axis in sorted(in_variants - set(engine.placeholders(base))):
        lacking = [cell for cell in cells if axis not in engine.placeholders(cell.setup)]
        seen: dict[str, Cell] = {}
        for cell in lacking:
            if (twin := seen.setdefault(str(cell.labels | {axis: ""}), cell)) is not cell:
                raise matrix.error(
                    f"{twin.name} and {cell.name} would be the same server, since their command has no "
                    f"{{{axis}}}. Add it there, or leave one of them out with `exclude`."
                )


def _config(path: str) -> dict[str, Any]:
    """The file's settings become the cell's own, so they are verified, and an edit shows on resuming."""
    return {key: node.data() for key, node in read_yaml(Path(path)).entries().items()}


def _exclusion(rule: Node, axes: dict[str, list[str]], engines: Engines) -> dict[str, set[str]]:
    """The labels that it matches on each axis that it names."""
    if not rule.entries():
        raise rule.error("name at least one axis, as in {attention: triton, kv_cache: fp8}.")
    matched = {}
    for key, node in rule.entries().items():
        if (axis := spelling(key, axes)) not in axes:
            raise node.error(f"not an axis. {suggest(key, axes) if axes else 'There is no matrix.'}")
        matched[axis] = {known_label(item, axis, axes[axis], engines) for item in node.items()}
    return matched


def missing_programs(cells: Iterable[Cell], path: Path) -> Iterator[UserError]:
    """Those that the runner names itself. A plan can be shown where an engine's own is not installed."""
    searched: dict[str, str | None] = {}
    for setup in (cell.setup for cell in cells if not cell.setup.image):
        program = setup.command[0] if setup.command else "{executable}"
        program = program.replace("{executable}", setup.executable or "")
        searched[program] = setup.env.get("PATH") if setup.command else None
    usual = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    for program, folders in searched.items():
        is_the_users = program and "{" not in program and program not in (each.name for each in SERVERS)
        if is_the_users and not shutil.which(program, path=folders or usual):
            yield UserError(f"{path}: can't find or run '{program}'. Check `executable` or `command`.")
