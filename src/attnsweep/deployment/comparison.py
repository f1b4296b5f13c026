"""The runner that `compare` makes of its command lines: one axis, whose first value is the baseline."""

import json
from collections.abc import Sequence
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.config.nodes import Node
from attnsweep.deployment.serve_line import ServeLine
from attnsweep.engines.known import ENGINES

LINES_AXIS = "serve"
_INPUT_LEN, _OUTPUT_LEN = 1024, 256
# For llama.cpp, which may have only a CPU.
_LIGHT_LOAD = {"dataset": "text", "input_len": 64, "output_len": 32, "concurrency": 2, "requests": 8}
_LIGHT_CHECKS = {
    "prompts": 4,
    "output_len": 16,
    "retrieval_prompts": 1,
    "sampled_prompts": 1,
    "sampled_len": 40,
}


def comparison_runner(
    lines: Sequence[ServeLine], versions: Sequence[str], images: Sequence[str], benches: dict[str, Any]
) -> dict[str, Any]:
    """`benches` are the keys that the --bench lines give. With several builds, each line is run on each."""
    key, builds = ("image", images) if images else ("version", versions)
    _refuse_nothing_to_compare(lines, versions, images)
    engine, shared = lines[0].engine, _shared(lines)
    matrix: dict[str, Any] = {key: list(builds)} if builds[1:] else {}
    if lines[1:]:
        labels = _labels(len(lines), is_gated=not matrix)
        matrix[LINES_AXIS] = {
            label: _own(line.keys, shared) for label, line in zip(labels, lines, strict=True)
        }
    runner = {"engine": engine, "model": lines[0].keys.get("model"), **shared}
    runner |= {key: builds[0]} if len(builds) == 1 else {}
    usual = {"workloads": {"text": _LIGHT_LOAD if engine == "llamacpp" else _usual_load(lines)}}
    runner |= {"matrix": matrix, **(benches or usual)}
    runner |= {"profile": True} if ENGINES[engine].profiler else {}  # to name the kernels behind a change
    runner |= {"accuracy": _LIGHT_CHECKS} if engine == "llamacpp" else {}
    runner["gate"] = {"axis": next(iter(matrix))}
    return {key: value for key, value in runner.items() if value not in (None, {})}


def _usual_load(lines: Sequence[ServeLine]) -> dict[str, Any]:
    """Natural text, on which speculation has a true acceptance."""
    scale = min([1, *(line.context / (_INPUT_LEN + _OUTPUT_LEN) for line in lines if line.context)])
    lengths = {"input_len": int(_INPUT_LEN * scale), "output_len": int(_OUTPUT_LEN * scale)}
    return {"dataset": "text", **lengths, "concurrency": [1, 32], "requests": [3, 64]}


def _refuse_nothing_to_compare(
    lines: Sequence[ServeLine], versions: Sequence[str], images: Sequence[str]
) -> None:
    if versions and images:
        raise UserError("give --version or --image, and not both.")
    if not (lines[1:] or versions[1:] or images[1:]):
        raise UserError("there is nothing to compare. Give a second line, or --version or --image twice.")
    if len({line.engine for line in lines}) > 1:
        raise UserError(
            "the lines are not of one kind. To compare different engines, put {port} in every line, as in "
            "--port {port}."
        )


def _labels(count: int, is_gated: bool) -> list[str]:
    if not is_gated:
        return [f"command{number}" for number in range(1, count + 1)]
    return ["baseline", *(f"candidate{number if count > 2 else ''}" for number in range(1, count))]


def _shared(lines: Sequence[ServeLine]) -> dict[str, Any]:
    first, *others = (line.keys for line in lines)
    shared = {}
    for key, value in first.items():
        if isinstance(value, dict):
            shared[key] = {
                name: item
                for name, item in value.items()
                if all(_is_same(item, other[key].get(name)) for other in others)
            }
        elif all(other.get(key) == value for other in others):
            shared[key] = value
    return shared


def _is_same(one: Any, other: Any) -> bool:
    """To Python, 1 is True."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _own(keys: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in keys.items() if key not in shared}
    for key in ("args", "env"):
        own[key] = {name: item for name, item in keys.get(key, {}).items() if name not in shared[key]}
    return {key: value for key, value in own.items() if value}


def as_node(value: Any, place: str, name: str = "") -> Node:
    """As if it had been read from a file."""
    if isinstance(value, dict):
        entries = {key: as_node(item, place, f"{name}.{key}".lstrip(".")) for key, item in value.items()}
        return Node(entries, place, name)
    if isinstance(value, list | tuple):
        return Node([as_node(item, place, name) for item in value], place, name)
    if value is None or isinstance(value, str):
        return Node(value, place, name, quoted=True)
    return Node(json.dumps(value), place, name)
