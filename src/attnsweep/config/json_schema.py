"""A runner file's JSON Schema: its keys as they are declared, narrowed by each engine and dataset."""

from typing import get_args

from attnsweep.config.builds import RANGE
from attnsweep.config.engines import ALIASES, AXIS, SERVER, Engines
from attnsweep.config.keys import SWITCH, TEXT, Schema, any_case, choice, either, listed, section
from attnsweep.config.matrix import KEY_AXES, METHOD_ALIASES, SETUP_KEYS, SPECULATION
from attnsweep.config.points import DATASET_ALIASES, DATASET_KEYS, needed_keys
from attnsweep.config.runner import REQUIRED, RUNNER_KEYS
from attnsweep.engines.base import Axis
from attnsweep.engines.known import DEFAULT, ENGINES, SERVERS
from attnsweep.schema.suite import AUTO, Setup, Suite
from attnsweep.schema.workload import Dataset, Workload


def runner_schema() -> Schema:
    runner = section(RUNNER_KEYS, Suite).schema
    each = [_when(AXIS, name, DEFAULT, ALIASES, _matrix(Engines([ENGINES[name]]))) for name in ENGINES]
    listed_at_top = {"properties": {AXIS: {"type": "array"}}, "required": [AXIS]}
    in_matrix = {
        "properties": {"matrix": {"type": "object", "required": [AXIS]}, AXIS: SERVER.schema},
        "required": ["matrix"],
    }
    by_engine = {
        "if": either(listed_at_top, in_matrix),
        "then": _matrix(Engines(SERVERS[::-1])),
        "else": {"allOf": each},
    }
    by_dataset = [
        _when("dataset", name, Workload().dataset, DATASET_ALIASES, _workload(name))
        for name in get_args(Dataset)
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "attnsweep runner",
        **runner,
        "type": "object",
        "required": list(REQUIRED),
        "properties": {
            name: schema if name in REQUIRED else _or_empty(schema)
            for name, schema in runner["properties"].items()
        },
        "patternProperties": {"^x-": {"description": "A place for anchors."}},
        "allOf": [by_engine, {"properties": {"workloads": {"additionalProperties": {"allOf": by_dataset}}}}],
    }


def _or_empty(schema: Schema) -> Schema:
    shown = {name: schema[name] for name in ("description", "default") if name in schema}
    return shown | either({name: schema[name] for name in schema if name not in shown}, {"type": "null"})


def _when(key: str, value: str, default: str, aliases: dict[str, str], then: Schema) -> Schema:
    spelled = any_case([value, *(alias for alias, meant in aliases.items() if meant == value)])
    if value == default:
        return {"if": {"properties": {key: either(spelled, {"type": "null"})}}, "then": then}
    return {"if": {"properties": {key: spelled}, "required": [key]}, "then": then}


def _workload(dataset: str) -> Schema:
    unused = {name: False for name, (_, datasets) in DATASET_KEYS.items() if dataset not in datasets}
    return {"type": "object", "properties": unused, "required": needed_keys(dataset)}


def _matrix(engines: Engines) -> Schema:
    variants = {"type": "object", "minProperties": 1, "additionalProperties": section(SETUP_KEYS).schema}
    values_or_variants = either(listed(TEXT.schema), variants)
    names = " or ".join(each.name for each in engines.each)
    own = f"Values to compare on {names}. `auto` leaves the choice to the engine."
    axes = {name: {"description": own, **listed(_axis_value(axis))} for name, axis in engines.axes.items()}
    between = RANGE.schema | {"type": "object", "required": ["from", "to"]}
    for name in KEY_AXES:
        forms = (
            either(values_or_variants, between)
            if name == "version" and engines.first.builds
            else values_or_variants
        )
        axes[name] = {"description": SETUP_KEYS[name].schema["description"], **forms}
    if engines.speculation_methods:
        methods = ["off", *engines.speculation_methods]
        method = _axis_value(Axis(methods, METHOD_ALIASES, open=engines.takes_other_methods))
        properties = SPECULATION.schema["properties"]
        in_full = SPECULATION.schema | {
            "type": "object",
            "required": ["method"],
            "properties": properties | {"method": properties["method"] | method},
        }
        axes["speculation"] = {"description": "Ways to speculate.", **listed(either(method, in_full))}
    if engines.first in SERVERS:
        axes[AXIS] = {"description": "Engines to compare.", **either(listed(SERVER.schema), variants)}
    has_placeholders = engines.first.placeholders(Setup(model="", command=["{axis}"]))
    matrix = {
        "properties": axes,
        "patternProperties": {r"^(-|env\.|\$)": {"description": "The values of a flag or a variable."}},
        "additionalProperties": {
            "description": "Named variants, each with its own settings.",
            "errorMessage": f"Expected named variants, or one of: {', '.join(axes)}.",
            **(values_or_variants if has_placeholders else variants),
        },
    }
    return {"properties": {"matrix": matrix}}


def _axis_value(axis: Axis) -> Schema:
    known = choice(list(dict.fromkeys([*axis.values, AUTO])), axis.aliases).schema
    switch = [SWITCH.schema] if "off" in axis.values else []
    return either(known, *switch, *([{"type": ["string", "number"]}] if axis.open else []))
