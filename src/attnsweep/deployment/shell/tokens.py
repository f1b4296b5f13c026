"""A script's text as words, operators and redirections, cut where bash cuts it."""

import re
from dataclasses import dataclass

PLACEHOLDER = re.compile(r"<[^\W\d](?:[\w .,:/-]{0,80}[\w.])?>")
_BLANK = re.compile(r"(?>[ \t]|\\\n)*+(?:(?<![(|])#[^\n]*)?")
_REDIRECTION = re.compile(r"(?:\d+|\{\w+\})?(?:<<<|<<-?|<[>&]|>[>&|]|[<>](?!\())|&>>?")
_OPERATOR = re.compile(r"&&|\|[|&]?|;;&?|;&|[;&()\n]")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"`\\$]+""")
_SIMPLY_CLOSED = re.compile(r"""(?s)\\.?|'[^']*+'|\$'(?>[^'\\]|\\.)*+'|`(?>[^`\\]|\\.)*+`""")
_OPENER = re.compile(r"""\$[({\[']|[<>]?\(|["'`\\]""")
_CLOSERS = {'"': '"', "{": "}", "(": ")", "[": "]"}
_NOTABLE = {
    '"': re.compile(r'\$[({]|["`\\]'),
    "}": re.compile(r"""\$[({']|["'`\\}]"""),
    "]": re.compile(r"""\$[({']|["'`\\\]]"""),
    ")": re.compile(r"""\$[({']|["'`\\()]|(?<=\s)#[^\n]*|(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_]\w*)['"]?"""),
}
_TAKES_BRACKETS = re.compile(r"(?s)\w+\+?=|.*[@?*+!]")  # an array, or an extended pattern


class ScriptError(Exception):
    def __init__(self, problem: str, line: int = 1) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Token:
    kind: str  # word, operator, redirection, arithmetic or end
    text: str
    line: int


def tokens(text: str) -> list[Token]:
    """A here-document's text takes the place of its delimiter."""
    found: list[Token] = []
    waiting: list[tuple[Token, bool]] = []
    at, line, counted = 0, 1, 0
    while (at := _skip(_BLANK, text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            kind, end = _token(text, at)
        except ScriptError as error:
            raise ScriptError(str(error), line) from None
        token = Token(kind, text[at:end], line)
        if found and found[-1].kind == "redirection" and re.fullmatch(r"\d*<<-?", found[-1].text):
            waiting.append((token, found[-1].text.endswith("-")))
        while waiting and token.text == "\n":
            end = _here_document(text, end, *waiting.pop(0))
        found.append(token)
        at = end
    return [*found, Token("end", "", line)]


def end_of(text: str, at: int) -> int:
    """Just past the quotation, escape or expansion that opens at `at`."""
    if closed := _SIMPLY_CLOSED.match(text, at):
        return closed.end()
    start = _skip(_OPENER, text, at)
    closer = _CLOSERS.get(text[start - 1], "")
    while closer and (notable := _NOTABLE[closer].search(text, start)):
        if notable[0] == closer:
            return notable.end()
        if notable[0][0] == "<":
            ending = re.compile(rf"\n\t*{notable[1]}\b").search(text, notable.end())
            start = (ending or notable).end()
        else:
            start = notable.end() if notable[0][0] == "#" else end_of(text, notable.start())
    raise ScriptError("Is a quote or a bracket left open?")


def _token(text: str, at: int) -> tuple[str, int]:
    if text.startswith("((", at) and (inner := end_of(text, at + 1)) and text.startswith(")", inner):
        return "arithmetic", inner + 1
    if not PLACEHOLDER.match(text, at) and (found := _REDIRECTION.match(text, at)):
        return "redirection", found.end()
    if found := _OPERATOR.match(text, at):
        return "operator", found.end()
    return "word", _word_end(text, at)


def _word_end(text: str, start: int) -> int:
    at = start
    while at < len(text):
        # A placeholder stays a word, to be named later. A shell would take it for two redirections.
        if plain := _PLAIN.match(text, at) or PLACEHOLDER.match(text, at):
            at = plain.end()
        elif _OPENER.match(text, at) and (text[at] != "(" or _TAKES_BRACKETS.fullmatch(text, start, at)):
            at = end_of(text, at)
        elif text[at] == "$":
            at += 1
        else:
            break
    return at


def _here_document(text: str, at: int, delimiter: Token, is_indented: bool) -> int:
    name = re.sub(r"""['"\\]""", "", delimiter.text)
    ending = re.compile(rf"(?m)^\t{{0,{99 if is_indented else 0}}}{re.escape(name)}$\n?").search(text, at)
    delimiter.text = text[at : ending.start() if ending else None] if name == delimiter.text else ""
    return ending.end() if ending else len(text)


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at
