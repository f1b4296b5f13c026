"""A log as searchable lines, without what terminals, containers and loggers put around them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from attnsweep.base.errors import one_line
from attnsweep.schema.evidence import Evidence

_COLOURS = re.compile(r"(?:\x1b|#033|\\x1b|\\u001b|\^\[|[␛\ufffd])\[[0-9;?]*[A-Za-z]|\[[01];\d\d?m")
_TIME = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} +\d\d? )\d\d:\d\d:[\d.,]+(?:Z| ?[+-]\d\d:?\d\d)?"
_PREFIXES = re.compile(
    r"(?:[\w.-]+ +\| ?(?! *\d+ \|)"  # a Compose service, and not a row of vLLM's table
    rf"|\[{_TIME}(?: [A-Z_]+\d+)+\] ?"  # a rank of SGLang's
    rf"|\[?{_TIME}\]?[ \t]?(?:std(?:out|err) [FP] |\S+ \S+\[\d+\]: ?)?"  # Docker, Kubernetes or journald
    r"|\s*\([\w .:-]+ pid=\d+(?:, ip=[\w.:]+)?\) ?"  # a process of vLLM's or Ray's
    r"|\[rank\d+\]: ?|\[(?:pod/\S+|\d+)\] | *\d+: |> "  # torch, kubectl, llama.cpp's router, srun, a quote
    r")*"
)
# It is looked for anywhere in a line, so that what comes before it needs no pattern of its own.
_VLLM_HEADER = re.compile(
    r"(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d [\d:.]+ (?:\[?(?P<source>[\w./-]+:\d+)\] ?)?"
)
_OTHER_HEADER = re.compile(
    r"\d+\.\d\d\.\d{3}\.\d{3} ([DIWE]) "  # llama.cpp
    r"|\[([IWEF])\d{3,4} [\d:.]+ \S+\] "  # torch's C++
    r"|([IWEF])\d{4} [\d:.]+ \d+ \S+\] "  # and its Python
    r"|(?:- )?(DEBUG|INFO|WARNING|ERROR|CRITICAL)(?::| -) *"  # uvicorn, and Python's usual formats
    r"|(?=\S+:\d+: \w*(W)arning: )"
    r"|(?= *_?(w)arnings\.warn\()"  # the line of code that Python prints below a warning
    r"|(?=(?:.{0,80}?[ \[])?(DEBUG|INFO|WARN)(?:ING)?[ \]:])"  # NCCL's, and any other library's
)
# A Ctrl-C and a progress bar end no line, so another process's message can follow on the same one.
_BREAKS = re.compile(r"[\r\n]|(?<=^\^C)|(?<=/s\])(?=[(A-Z])|(?<=/it\])(?=[(A-Z])")
_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "line")
_REQUEST = "Received request "  # what follows quotes a prompt, which can say anything
_NO_NUMBERS = str.maketrans("", "", "0123456789abcdef")
_KEPT_REPEATS = 100
_KEPT_AROUND_LINES = 4


class Line(NamedTuple):
    number: int
    text: str  # with no colour, time or process name
    level: str  # "error", "harmless", or "" for a line with no level
    source: str = ""  # the file and line that logged it, as in core.py:90

    @property
    def is_harmless(self) -> bool:
        return self.level == "harmless"


def lines_of(text: str) -> Iterator[Line]:
    """Those that aren't blank. A progress bar's states, or a JSON record's lines, share one number."""
    for number, raw in enumerate(_split(text), 1):
        if raw:
            yield from _lines(number, raw)


def without_repeats(text: str) -> str:
    """The log with blanks for the middle of its repeats, which are nearly all of a long one.

    Lines repeat if they differ only in numbers. The neighbours of a kept line stay, to show what led to it
    and whether the server went on.
    """
    lines = _split(text)
    places: defaultdict[str, list[int]] = defaultdict(list)
    for at, line in enumerate(lines):
        places[line.partition(_REQUEST)[0].translate(_NO_NUMBERS)].append(at)
    kept = [""] * len(lines)
    for repeats in places.values():
        for at in {*repeats[:_KEPT_REPEATS], *repeats[-_KEPT_REPEATS:]}:
            around = slice(max(at - _KEPT_AROUND_LINES, 0), at + _KEPT_AROUND_LINES + 1)
            kept[around] = lines[around]
    return "\n".join(kept)


def _split(text: str) -> list[str]:
    # Not splitlines(): a progress bar's carriage returns must not change the line numbers.
    return text.split("\n" if "\n" in text else "\r")


def _lines(number: int, raw: str, level: str = "", source: str = "") -> Iterator[Line]:
    for part in _BREAKS.split(_COLOURS.sub("", raw).replace("\xa0", " ")):
        text = _bare(part.rstrip())
        if record := _record(text):
            yield from _lines(number, *record)
        elif line := _line(number, text, level, source):
            yield line


def _line(number: int, text: str, level: str, source: str) -> Line | None:
    if header := _VLLM_HEADER.search(text):
        level, source, text = header["level"], header["source"] or "", _bare(text[header.end() :])
    elif header := _OTHER_HEADER.match(text):
        level, text = header[header.lastindex or 0], text[header.end() :]
    if not text or text.startswith(_REQUEST):
        return None
    return Line(number, text, level and ("error" if level[0] in "ECF" else "harmless"), source)


def _bare(text: str) -> str:
    return text[_PREFIXES.match(text).end() :]  # type: ignore[union-attr]  # it matches nothing, too


def _record(text: str) -> tuple[str, str, str] | None:
    """The message, level and source in a line from Docker's json-file driver, or from a JSON formatter."""
    if not text.startswith("{"):
        return None
    try:
        record = json.loads(text)
        message = next(str(record[key]) for key in _MESSAGE_KEYS if key in record)
    except (ValueError, StopIteration, RecursionError):
        return None
    level = str(record.get("levelname") or record.get("level") or "").upper()
    source = f"{record['filename']}:{record.get('lineno')}" if "filename" in record else ""
    return f"{message}\n{record.get('exc_info') or record.get('exception') or ''}", level, source


class Found(NamedTuple):
    line: Line
    match: re.Match[str]

    def evidence(self, value: str) -> Evidence:
        text = self.line.text if len(self.line.text) <= 240 else self.match[0]
        return Evidence(value, one_line(text, 240), self.line.number)


class Log:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self._texts = {line.text for line in lines}  # a long log repeats itself, and each is searched once

    @classmethod
    def parse(cls, text: str) -> "Log":
        return cls(list(lines_of(text)))

    def after(self, number: int) -> "Log":
        return Log([line for line in self.lines if line.number > number])

    def before(self, number: int) -> "Log":
        return Log([line for line in self.lines if line.number < number])

    def find_all(self, pattern: str) -> Iterator[Found]:
        compiled = re.compile(pattern)
        matching = set(filter(compiled.search, self._texts))
        lines = [line for line in self.lines if line.text in matching] if matching else []
        return (Found(line, match) for line in lines for match in compiled.finditer(line.text))

    def first(self, pattern: str) -> Found | None:
        return next(self.find_all(pattern), None)

    def last(self, pattern: str) -> Found | None:
        return next(reversed(list(self.find_all(pattern))), None)

    def setting(self, pattern: str, spell: Callable[[str], str] = str) -> Evidence | None:
        """The pattern's first group, where it last appears."""
        found = self.last(pattern)
        return found and found.evidence(spell(found.match[1]))
