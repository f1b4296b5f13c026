"""Variables as Compose and a Dockerfile fill them in, and Compose's files of variables."""

import re
from collections.abc import Callable, Mapping

from attnsweep.base.errors import UserError
from attnsweep.deployment import gaps
from attnsweep.deployment.scope import limited

Lookup = Callable[[str], str | None]
_BRACED = re.compile(r"(?s)([A-Za-z_]\w*)(?:(:?[-+?])(.*))?")
_ENTRY = re.compile(
    r"""(?:export[ \t]+)?([\w.\[\]-]+)[ \t]*(?:[=:][ \t]*"""
    r"""(?:'((?>[^'\\]|\\[\s\S])*+)'|"((?>[^"\\]|\\[\s\S])*+)"|(?!['"])(.*))|$)""",
    re.MULTILINE,
)
_SKIPPED = re.compile(r"(?>\s|#.*)*+")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "$": "$$", '"': '"', "\\": "\\"}


def interpolated(text: str, lookup: Lookup) -> str:
    pieces, at, size = [], 0, 0
    for found in re.finditer(r"\$(?:\$|\{|[A-Za-z_]\w*)", text):
        if found.start() >= at:
            value, end = ("$", found.end()) if found[0] == "$$" else expansion(text, found.start(), lookup)
            pieces += [text[at : found.start()], value]
            limited(size := size + len(value))
            at = end
    return "".join([*pieces, text[at:]])


def expansion(text: str, start: int, lookup: Lookup) -> tuple[str, int]:
    """The value of the $NAME or ${NAME...} at `start`, and where it ends."""
    if bare := re.compile(r"\$([A-Za-z_]\w*)").match(text, start):
        return gaps.unset(bare[1]) if (value := lookup(bare[1])) is None else value, bare.end()
    depth = 0
    for brace in re.compile("[{}]").finditer(text, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            if found := _BRACED.fullmatch(text, start + 2, brace.start()):
                return _with_default(found[1], found[2] or "", found[3] or "", lookup), brace.end()
            break
    raise UserError("a ${...} in it is not closed, or not understood.")


def _with_default(name: str, sign: str, operand: str, lookup: Lookup) -> str:
    value = lookup(name)
    if value and gaps.is_computed(value) and not any(gaps.literals(value)):
        return value
    is_missing = value is None or (":" in sign and not gaps.known_part(value))
    if sign[-1:] == ("-" if is_missing else "+"):
        return interpolated(operand, lookup)
    return "" if "+" in sign else gaps.unset(name) if value is None else value


def env_file(text: str, name: str, outer: Lookup, earlier: Mapping[str, str]) -> dict[str, str]:
    """A value may use the variables of `outer`, and failing those, what came earlier."""
    own: dict[str, str] = {}

    def lookup(key: str) -> str | None:
        return own.get(key, earlier.get(key)) if (value := outer(key)) is None else value

    at = 0
    while (at := next(_SKIPPED.finditer(text, at)).end()) < len(text):
        try:
            if not (entry := _ENTRY.match(text, at)):
                raise UserError("expected NAME=VALUE, with any quote closed.")
            key, single, double, plain = entry.groups()
            if single is not None:
                value: str | None = single.replace("\\'", "'")
            elif double is not None:
                value = interpolated(
                    re.sub(r"\\(.)", lambda each: _ESCAPES.get(each[1], each[0]), double), lookup
                )
            else:
                value = (
                    outer(key) if plain is None else interpolated(plain.partition(" #")[0].rstrip(), lookup)
                )
        except UserError as error:
            raise UserError(f"{name}, line {text.count(chr(10), 0, at) + 1}: {error}") from error
        if value is not None:
            own[key] = value
        at = entry.end()
    return own
