"""Finding a runner file and reading it into a suite."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from attnsweep.base import package
from attnsweep.base.errors import Mistakes, UserError, suggest
from attnsweep.base.redact import HIDDEN, with_folders
from attnsweep.config.accuracy import ACCURACY, NAMES, read_accuracy
from attnsweep.config.builds import located
from attnsweep.config.cells import missing_programs, read_cells
from attnsweep.config.engines import ENGINE, Engines, with_engine_axis
from attnsweep.config.keys import (
    POSITIVE,
    SECONDS,
    SWITCH,
    TEXT,
    Fields,
    Key,
    choice,
    either,
    integer,
    read_later,
    section,
)
from attnsweep.config.matrix import SETUP_KEYS, known_label
from attnsweep.config.nodes import Node, spelling, switch_of
from attnsweep.config.paths import FOLDERS_KEY, Finder, with_pins
from attnsweep.config.points import WORKLOADS, read_points, usual_warmups
from attnsweep.config.rules import (
    GATE,
    LAUNCHES,
    PRECISION,
    read_gate,
    read_launches,
    with_references,
)
from attnsweep.config.speculation import with_acceptance
from attnsweep.config.yamlfile import read_yaml, with_setting
from attnsweep.engines.known import DEFAULT
from attnsweep.models import shape_tokenizer
from attnsweep.models.shapes import own_source, shape_config
from attnsweep.schema.suite import (
    Cell,
    Checks,
    GateRules,
    Point,
    Profiling,
    Suite,
    Timeouts,
    plain_name,
)

REQUIRED = ("model", "workloads")


def _profiling(node: Node) -> str:
    if (switch := switch_of(node.text())) is not None:
        return "on" if switch else "off"
    return str(choice(get_args(Profiling)).read(node))


_PROFILING = Key(_profiling, either(SWITCH.schema, choice(["keep"]).schema))
_EXCLUSIONS = either({"type": "object", "minProperties": 1}, {"type": "array", "items": {"type": "object"}})
_TIMEOUTS = {
    "start": SECONDS.doc("How long a server may take to start.", field="start_s"),
    "stall": SECONDS.doc("How long a request may go without a token.", field="stall_s"),
}
# These go into the suite as they are read.
_PLAIN_KEYS = {
    "name": TEXT.doc("For the report. By default, the file's name."),
    "description": TEXT.doc("For the report."),
    "context": integer().doc("The server's context length. By default, what the workloads and checks need."),
    "gpu_price": POSITIVE.doc("The price of one GPU-hour, for cost per million tokens."),
    "goal": choice(("cost", "capacity")).doc("What tuning seeks."),
    "seed": integer(least=0).doc("For prompts, arrivals and launch order."),
    "fork": SWITCH.doc("Whether servers are forked from a warm parent."),
    "profile": _PROFILING.doc("Whether each cell and point is profiled. `keep` keeps the raw traces too."),
    "side_by_side": SWITCH.doc("Whether servers start together and take turns.", default=True),
}
RUNNER_KEYS = {
    "engine": ENGINE.doc("What serves the model. Several are an axis.", default=DEFAULT),
    **SETUP_KEYS,
    "tokenizer": TEXT.doc("A hub id, folder or tokenizer.json. By default, the model's."),
    "matrix": read_later({"type": "object"}).doc("Axes, whose combinations are the cells to compare."),
    "workloads": WORKLOADS.doc("By name, each a dataset and one or more loads."),
    "exclude": read_later(_EXCLUSIONS).doc("Cells to leave out, as {attention: triton, kv_cache: fp8}."),
    "launches": LAUNCHES.doc("How often each cell is launched, or `auto` to reach a `precision`."),
    "precision": PRECISION.doc("When `launches: auto` stops."),
    "timeouts": section(_TIMEOUTS, Timeouts).doc("Times such as 90s, 9m or 4h."),
    "accuracy": ACCURACY.doc("What each cell does to the output, and how much is allowed; or `off`."),
    "checks": ACCURACY.doc("Another name for `accuracy`."),
    "gate": read_later(GATE.schema).doc("The rules by which `attnsweep gate` judges the run."),
    **_PLAIN_KEYS,
}


@dataclass(frozen=True)
class Runner:
    path: Path
    suite: Suite
    document: dict[str, Any]  # the file as it stands after --set, with its own shapes pinned
    lacking_secrets: tuple[str, ...] = ()  # the keys of a stored runner that were redacted

    def continuing(self, begun: Suite) -> "Runner":
        """With the defaults that `begun` was started under."""
        workloads = next(value for key, value in self.document.items() if plain_name(key) == "workloads")
        earlier = {point.name: point for point in begun.points}
        points = [as_begun(p, earlier.get(p.name, p), workloads[p.workload_name]) for p in self.suite.points]
        suite = replace(self.suite, points=points, budgeted=begun.budgeted)
        if "side_by_side" not in map(plain_name, self.document):
            suite = replace(suite, side_by_side=begun.side_by_side)
        sections = (value for key, value in self.document.items() if plain_name(key) in NAMES)
        given = {plain_name(key) for each in sections if isinstance(each, dict) for key in each}
        sizes = {key: getattr(begun.checks, key) for key in {"prompts", "long_prompts", "output_len"} - given}
        suite = replace(suite, checks=replace(suite.checks, **sizes))
        if begun.references and not any(cell.reference for cell in suite.cells):  # dummy weights once had one
            named = {cell.name: cell.reference for cell in begun.cells}
            cells = [replace(cell, reference=named.get(cell.name)) for cell in suite.cells]
            suite = replace(suite, cells=cells, references=begun.references)
        return dataclasses.replace(self, suite=suite)

    def asking_for(self, cells: Sequence[Cell], within_budget: bool = False) -> "Runner":
        """One launch gives no interval to narrow, and an interleaved gate adds launches by its own rule."""
        suite = self.suite
        budgeted = suite.budgeted or (within_budget and suite.launches > 1 and suite.gate.axis is None)
        suite = replace(suite, asked_cells=[cell.name for cell in cells], budgeted=budgeted)
        return dataclasses.replace(self, suite=suite)


def shipped_runners() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout at its top.
    inside = package.FOLDER / "runners"
    folder = inside if inside.is_dir() else package.FOLDER.parents[1] / "runners"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_runner(name: str, settings: Sequence[str] = ()) -> Runner:
    shipped = shipped_runners()
    stem = name.removeprefix("runners/").removesuffix(".yaml")
    path = Path(name) if Path(name).is_file() else shipped.get(stem)
    if path is None:
        raise UserError(f"'{name}' is neither a file nor a shipped runner. {suggest(name, shipped)}")
    with Mistakes() as mistakes:
        return _runner(read_yaml(path, mistakes), path, settings, mistakes)


def runner_from(root: Node, path: Path, settings: Sequence[str]) -> Runner:
    """Of one that no file holds yet."""
    with Mistakes() as mistakes:
        return _runner(root, path, settings, mistakes)


def _runner(root: Node, path: Path, settings: Sequence[str], mistakes: Mistakes) -> Runner:
    for setting in settings:
        root = mistakes.result(with_setting, root, setting) or root
    folders = root.entries()[FOLDERS_KEY].items() if FOLDERS_KEY in root.entries() else []
    find = Finder([path.parent, *(Path(with_folders(folder.text())) for folder in folders)])
    # As in Compose files, keys that start with x- are a place for anchors.
    root = Node({key: node for key, node in root.entries().items() if not key.startswith("x-")}, str(path))
    root = with_secret_variables(mistakes.result(with_pins, root, find) or root)
    suite = replace(_suite(with_engine_axis(root), path, find, mistakes), folder=find.working_folder)
    document = root.data() | ({FOLDERS_KEY: find.used} if find.used else {})
    return Runner(path, suite, document, tuple(dict.fromkeys(lacking_secrets(root))))


def select_cells(suite: Suite, choices: Sequence[str]) -> list[Cell]:
    """The cells that match every axis named. Two values for one axis mean either."""
    wanted: dict[str, set[str]] = {}
    engines = Engines.of(suite.cells)
    for only in choices:
        given, equals, values = only.partition("=")
        if not equals or (axis := spelling(given, suite.axes)) not in suite.axes:
            raise UserError(f"--only {only}: expected AXIS=VALUE. {suggest(given, suite.axes)}")
        for value in values.split(","):
            label = known_label(Node(value, f"--only {only}"), axis, suite.axes[axis], engines)
            wanted.setdefault(axis, set()).add(label)
    cells = [cell for cell in suite.cells if all(cell.labels[axis] in wanted[axis] for axis in wanted)]
    if not cells:
        raise UserError(f"--only {' '.join(choices)}: the runner excludes every such cell.")
    return cells


def _suite(root: Node, path: Path, beside: Finder, mistakes: Mistakes) -> Suite:
    empty = [
        key for key, node in root.entries().items() if node.value is None and plain_name(key) in RUNNER_KEYS
    ]
    given = {key: node for key, node in root.entries().items() if key not in empty}
    fields = Fields(Node(given, root.place), RUNNER_KEYS, mistakes)
    mistakes.add(*fields.missing(REQUIRED))
    axes, cells = read_cells(fields, beside, mistakes)
    points = (
        (mistakes.result(read_points, fields["workloads"], beside) or []) if "workloads" in fields else []
    )
    gate = mistakes.result(read_gate, fields.get("gate"), GateRules()) or GateRules()
    launches = mistakes.result(read_launches, fields) or {}
    checks, chosen = mistakes.result(read_accuracy, fields, beside) or (Checks(), {})
    if mistakes:  # what follows needs every part
        mistakes.add(*missing_programs([_located(cell, beside) for cell in cells], path))
        mistakes.refuse()
    engines = Engines.of(cells)
    cells = [with_acceptance(cell, engines, points, fields["workloads"]) for cell in cells]
    cells, references = with_references(cells, chosen, axes) if checks.enabled else (cells, [])
    if gate.axis is not None and len(axes.get(gate.axis, [])) < 2:
        raise fields.error(
            "gate", "its axis must be an axis of the matrix with two values or more, the baseline first."
        )
    fields.setdefault("name", path.stem)
    fields.setdefault("side_by_side", True)
    return Suite(
        **fields.only(_PLAIN_KEYS),
        **launches,
        engine=cells[0].setup.engine or DEFAULT,
        model=fields["model"],
        tokenizer=beside(fields["tokenizer"]) if "tokenizer" in fields else None,
        shape_tokenizer=shape_tokenizer.VERSION,
        axes=axes,
        cells=[_located(cell, beside) for cell in cells],
        references=[_located(cell, beside) for cell in references],
        points=points,
        timeouts=Timeouts(**fields.get("timeouts", {})),
        checks=checks,
        gate=gate,
    )


def _located(cell: Cell, beside: Finder) -> Cell:
    passed_on = ("command", "options", "args", "env")
    setup = replace(cell.setup, **{key: beside.inside(getattr(cell.setup, key)) for key in passed_on})
    if setup.version:
        setup = replace(setup, version=located(setup.version, beside))
    if setup.executable and "/" in setup.executable and not setup.image:
        setup = replace(setup, executable=beside(setup.executable))
    if setup.speculation and setup.speculation.model:
        setup = replace(setup, speculation=replace(setup.speculation, model=beside(setup.speculation.model)))
    if not setup.command and own_source(setup.model) and "text_config" in shape_config(setup.model):
        # Its image and audio processors would need files and special tokens that a shape lacks.
        setup = replace(setup, args={"--language-model-only": True} | setup.args)
    return replace(cell, setup=replace(setup, model=beside(setup.model)))


def with_secret_variables(node: Node) -> Node:
    """A variable that was redacted takes the value that it has here."""
    if not isinstance(node.value, dict):
        return node
    entries = {key: with_secret_variables(item) for key, item in node.value.items()}
    for key, item in entries.items() if plain_name(node.name.rpartition(".")[2]) == "env" else ():
        if isinstance(item.value, str) and HIDDEN in item.value and key in os.environ:
            entries[key] = dataclasses.replace(item, value=os.environ[key], quoted=True)
    return dataclasses.replace(node, value=entries)


def lacking_secrets(node: Node) -> Iterator[str]:
    """The keys whose values still have a secret left out."""
    if isinstance(node.value, str) and HIDDEN in node.value:
        yield node.name
    for child in node.children():
        yield from lacking_secrets(child)


def as_begun(point: Point, begun: Point, workload: dict[str, Any]) -> Point:
    """Where `workload` says nothing, a run goes on without the defaults that came after it began."""
    given = {plain_name(key): item for key, item in workload.items()}
    if "temperature" not in (given.get("body") or {}) | begun.workload.body:
        body = {key: value for key, value in point.workload.body.items() if key != "temperature"}
        point = replace(point, workload=replace(point.workload, body=body))
    if "steady" not in given and not begun.load.steady:
        load = replace(point.load, steady=False)
        usual = usual_warmups(point.workload, load, searched=bool(point.limits_ms))
        point = replace(point, load=load, warmups=point.warmups if "warmups" in given else usual)
    return replace(point, redraw=begun.redraw)
