"""The engines of a runner file: one, or an axis of several that are asked for the same things."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from attnsweep.config.keys import Key, choice, either
from attnsweep.config.nodes import Node
from attnsweep.engines.base import Axis, Engine
from attnsweep.engines.known import ENGINES, SERVERS, engine_of
from attnsweep.schema.suite import Cell, Setup, plain_name

AXIS = "engine"
ALIASES = {"llama.cpp": "llamacpp"}
SERVER = choice([each.name for each in SERVERS], ALIASES)
_ONE = choice(ENGINES, ALIASES)
ENGINE = Key(_ONE.read, either(_ONE.schema, {"type": "array", "minItems": 1, "items": SERVER.schema}))


@dataclass(frozen=True)
class Engines:
    """An axis or a value is known if any of them knows it."""

    each: Sequence[Engine]

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Engines":
        return cls(list(dict.fromkeys(engine_of(cell.setup) for cell in cells)))

    @property
    def first(self) -> Engine:
        return self.each[0]

    @cached_property
    def axes(self) -> dict[str, Axis]:
        merged: dict[str, Axis] = {}
        for name, axis in (item for engine in self.each for item in engine.axes.items()):
            known = merged.get(name, axis)
            values = list(dict.fromkeys([*known.values, *axis.values]))
            merged[name] = dataclasses.replace(
                known, values=values, aliases={**axis.aliases, **known.aliases}
            )
        return merged

    @property
    def speculation_methods(self) -> Mapping[str, bool]:
        return {name: needs for each in self.each for name, needs in each.speculation_methods.items()}

    @property
    def takes_other_methods(self) -> bool:
        return any(each.takes_other_methods for each in self.each)

    def marked(self, setup: Setup) -> Setup:
        """If its own engine lacks a value that another has, that is left out and named in `lacks`."""
        own = engine_of(setup)
        lacked = {
            axis: label
            for axis, label in setup.options.items()
            if axis in self.axes and not self._has(own.axes.get(axis), self.axes[axis], label)
        }
        method = setup.speculation and setup.speculation.method
        is_passed_on = own.takes_other_methods and method not in self.speculation_methods
        if method and method not in own.speculation_methods and not is_passed_on:
            lacked["speculation"] = method
        if not lacked:
            return setup
        return replace(
            setup,
            options={axis: label for axis, label in setup.options.items() if axis not in lacked},
            speculation=None if "speculation" in lacked else setup.speculation,
            lacks=", ".join(f"{axis}: {label}" for axis, label in lacked.items()),
        )

    @staticmethod
    def _has(own: Axis | None, merged: Axis, label: str) -> bool:
        return own is not None and (label in own.values if label in merged.values else own.open)


def with_engine_axis(root: Node) -> Node:
    """A list of engines at the top of a runner is the first axis of its matrix."""
    entries = dict(root.entries())
    keys = {plain_name(key): key for key in entries}
    if AXIS not in keys or not isinstance(entries[keys[AXIS]].value, list):
        return root
    engines, key = entries.pop(keys[AXIS]), keys.get("matrix", "matrix")
    matrix = entries.get(key, Node(None, root.place))
    if AXIS in map(plain_name, matrix.entries()):
        raise engines.error("the matrix has an `engine` axis too. Give only one of them.")
    return Node(
        entries | {key: dataclasses.replace(matrix, value={AXIS: engines, **matrix.entries()})}, root.place
    )


def engine_axis(matrix: Node) -> Node | None:
    entries = matrix.value.items() if isinstance(matrix.value, dict) else ()
    return next((node for key, node in entries if is_engine_axis(key, node)), None)


def is_engine_axis(key: str, node: Node) -> bool:
    """Named variants may be under any key, so those that name no engine are only that."""
    return plain_name(key) == AXIS and (
        not isinstance(node.value, dict) or any(map(server_named, node.value))
    )


def server_named(text: str) -> str | None:
    name = ALIASES.get(text.lower(), text.lower())
    return name if any(each.name == name for each in SERVERS) else None


def named_engines(axis: Node) -> list[tuple[str, Node | None]]:
    """Each with its own settings, if the axis is written as named variants."""
    if isinstance(axis.value, dict):
        return [
            (SERVER.read(dataclasses.replace(node, value=key)), node) for key, node in axis.entries().items()
        ]
    return [(SERVER.read(item), None) for item in axis.items()]
