"""A report's content, apart from its format, and that content as Markdown or HTML."""

import base64
import re
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest are figures, set flush right


@dataclass(frozen=True)
class Plot:
    title: str
    path: str  # with no extension
    png: bytes
    svg: bytes
    width_in: float


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    href: str


Block = str | Table | Plot | Bullets | Code | Link


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    level: int = 2


def to_html(sections: list[Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8")).render(
        sections=sections
    )


def to_markdown(sections: list[Section]) -> str:
    parts = []
    for section in sections:
        parts += ["#" * section.level + " " + _escaped(section.title), *map(_markdown, section.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Table(header, rows, text_columns):
            rule = ["---" if column < text_columns else "--:" for column in range(len(header))]
            lines = [list(map(_escaped, header)), rule, *(list(map(_escaped, row)) for row in rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        case Plot(title, path):
            return f"![{_escaped(title)}]({path}.png)"
        case Bullets(items):
            return "\n".join(f"- {_escaped(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
            return f"{fence}\n{text}\n{fence}"
        case Link(text, href):
            return f"[{_escaped(text)}]({href})"
    return _escaped(block)


def _escaped(text: str) -> str:
    """Names, log lines and model output must stay text. An underscore inside a word is already safe."""
    text = re.sub(r"[\\`*\[\]|~$]|(?<!\w)_|_(?![^\W_])|^[#>+-](?= )", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;")
