"""Release 0.1.0's forms of the functions whose results are now typed records. base/moved.py hands them out.

That release gave notes and differences as sentences, and a point's settings as a dictionary.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from attnsweep.analysis import comparability, sources
from attnsweep.analysis import limits as _limits
from attnsweep.analysis.analyse import analyse
from attnsweep.analysis.answers import Answer, backends_under_fp8
from attnsweep.analysis.compare import Comparisons
from attnsweep.analysis.results import CellResult, Results, Row
from attnsweep.gate import folders, judge
from attnsweep.gate import health as _health
from attnsweep.report.document import Section
from attnsweep.report.sections.answer import every_answer
from attnsweep.report.sections.environment import serving_command
from attnsweep.schema.notes import Note
from attnsweep.schema.suite import decode_shape
from attnsweep.schema.workload import Load, Workload
from attnsweep.store.changes import Difference, Traffic


class _Sentence(str):
    """It still answers as its record, so a program may hand it back."""

    record: Note | Difference

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "record"), name)


def _as_released(value: Any) -> Any:
    if isinstance(value, Note | Difference):
        sentence = _Sentence(value)
        sentence.record = value
        return sentence
    if type(value) in (list, tuple):
        return type(value)(map(_as_released, value))
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    fields = {each.name: _as_released(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, CellResult) and (setup := value.setup):
        fields |= {
            "given": setup.args | setup.env | ({"command": " ".join(setup.command)} if setup.command else {}),
            "draft_tokens": setup.speculation.tokens if setup.speculation else 0,
            "plain_command": serving_command(value),
        }
    return dataclasses.replace(value, **fields)


def _worded(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *given, **named: _as_released(function(*given, **named)))


open_results, open_confirmation = _worded(sources.open_results), _worded(sources.open_confirmation)
gate, gate_folders, limits = _worded(judge.gate), _worded(folders.gate_folders), _worded(_limits.limits)
health, new_row = _worded(_health.health), _worded(_health.new_row)
what_changed, unasked_differences = _worded(_health.what_changed), _worded(comparability.unasked_differences)


def effective_differences(a: CellResult, b: CellResult) -> dict[str, str]:
    return {each.name: str(each) for each in comparability.effective_differences(a, b)}


def setting_differences(a: Row, b: Row, *, roughly: bool = False) -> list[str]:
    """A row now knows whether it was imported, which is what `roughly` said."""
    return list(map(str, comparability.setting_differences(a, b)))


def opening(results: Results, found: list[Answer], compared: Comparisons) -> list[Section]:
    under_fp8 = backends_under_fp8(compared)
    return every_answer(dataclasses.replace(analyse(results), answers=found, under_fp8=under_fp8))


def serving_shape(settings: Mapping[str, Any]) -> tuple[int, int] | None:
    return decode_shape(traffic_of(settings, "", ""))


def traffic_of(settings: Mapping[str, Any], point: str, workload: str) -> Traffic:
    lengths = {
        name: (length, length)
        for name in ("input_len", "output_len")
        if isinstance(length := settings.get(name), int)
    }
    sent, load = (
        {name: value for name, value in {**settings, **lengths}.items() if name in kind.__struct_fields__}
        for kind in (Workload, Load)
    )
    return Traffic(
        name=point,
        workload_name=workload,
        workload=Workload(**sent),
        load=Load(**load),
        limits_ms=settings.get("limits") or {},
        shape_tokenizer=settings.get("shape tokenizer"),
    )
