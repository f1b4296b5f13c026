"""What a secret looks like: by its name, by where it stands, or by its own shape.

Every pattern reads a character a bounded number of times, since a server's log can be anything.
"""

import functools
import re
from collections.abc import Iterator

HIDDEN = "<redacted>"

Span = tuple[int, int]

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_PLAINLY = re.compile(
    r"(?:api|access|private|license|account|master|subscription)_?key"
    r"|(?:hf|hub|auth|access|api|bearer|session|refresh|github|gh)_?token(?!s|i)"
    r"|secret(?!ar)|passw(?:or)?d|passphrase|credential|authorization|cookie"
)
_LAST_WORD = re.compile(r"(?:^|_)(?:token|key|pass|pwd|pw|pat|auth|creds|jwt|bearer|sig|signature)_?\d*$")
_ABOUT_A_SECRET = re.compile(r"_(?:file|path|dir|env|name|url|type|header|len|length)$|^(?:no|allow|use)_")
_OF_THE_FIELD = re.compile(
    r"(?:^|_)(?:"
    r"(?:per|first|last|next|new|max|min|num|[be]os|eo[tmg]|pad|unk|sep|cls|mask|stop|start|end|special|input"
    r"|output|prompt|draft|image|video|audio|think|batch(?:ed)?)_token"
    r"|(?:cache|hash|sort|prefix|routing|partition|primary|public|config|quant|text|prompt|input|output)_key"
    r"|(?:pre|post|custom|fusion|graph|inductor|forward|backward|first|second|one|two|single|multi)_pass"
    r")$"
)

_NAMED = re.compile(
    r"(?<![\w.-])(?=[\w.-]*?(?i:token(?!s|iz)|key|secret|p(?:ass|w|at\b)|cred|auth|cookie|jwt|bearer|sig))"
    r"(?P<name>[\w.-]++)(?P<quote>\\*+['\"])?(?P<joint> ?[=:][ \t]*+|, ?(?=\\*+['\"])| ++)"
)
_QUOTED = re.compile(r"""(?:\w{1,16}\(|b)?(\\*+)(['"])((?>(?!\1\2)(?:\\.|.))*+)(?:\1\2)?""")
_LIST = re.compile(r"\[([^\]\n]*+)")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate|api-?key) ++")
_BARE = re.compile(r"""(?>[^\s'"\\&,;)}]|[,;)}&](?![\s'",;)}&]|[\w.-]{1,64}=|$)|\\(?![\\'"]))++""")
_REST_OF_HEADER = re.compile(r"""[^\n'"\\]++""")
_NO_SECRET = re.compile(
    rf"(?i:none|null|true|false|on|off|yes|no)|\*+|\$?\{{[\w:?-]+\}}|\$[A-Z_]+|{HIDDEN}|--[a-z][\w.=-]*"
)
_LOGGED_COUNT = re.compile(r"(?<=#)(?:cached|pending)-token: \d{1,9}\b")  # in SGLang's line for a batch
_RANDOM = re.compile(r"(?=\S{0,64}\d)(?=\S{0,64}[A-Za-z])\S{8}|[\w-]{16}")
# Each starts with fixed text, which the search skips to quickly.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"://(?!git@)([^\s/?#'\"]+|[^\s/:@'\"]*+:(?!\d+/)[^\s@'\":]++)@",
        r"-(?:u|-user|-proxy-user)(?<!\w-u)[ =]['\"]?[^\s:'\"]{1,64}+:(?!//|\d+\b)([^\s'\"]++)",
        r":(?<=\w:)([^\s@/:'\"]{1,256}+)@(?!sha\d+:)[\w.-]{1,256}+(?::\d{1,5})?/",  # before a registry
        r"Bearer ([\w.~+/=-]{8,})",
        r"hooks\.slack\.com/services/([\w/]+)",
        r"-----BEGIN [A-Z ]{0,16}PRIVATE KEY-----\s*+((?:[\w+/=\\]++\s*+)+)",
        *(
            rf"({start}(?<![\w-]{start}){rest})"
            for start, rest in {
                "hf_": "[A-Za-z0-9]{20,}",
                "sk-": r"[\w-]{16,}",
                "gh[pousr]_": r"\w{20,}",
                "github_pat_": r"\w{20,}",
                "glpat-": r"[\w-]{20,}",
                "nvapi-": r"[\w-]{20,}",
                "xox[abprs]-": r"[\w-]{10,}",
                "A[KS]IA": r"[A-Z0-9]{16}\b",
                "AIza": r"[\w-]{30,}",
                "eyJ": r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
            }.items()
        ),
    )
]


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Of a variable, a flag, a header or a key. `DB_PASS` is one; `eos_token` and `tokenizer` are not."""
    if name == "PWD" or len(name) > 128 or any(character.isspace() for character in name):
        return False
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    if _ABOUT_A_SECRET.search(words):
        return False
    return bool(_PLAINLY.search(words) or (_LAST_WORD.search(words) and not _OF_THE_FIELD.search(words)))


def is_a_count(name: str, value: str) -> bool:
    """`CTX_TOKEN=131072` is a number of tokens, though a name that ends so is most often a secret's."""
    words = _WORD_BREAK.sub("_", name).lower()
    return (
        words.endswith("_token") and not _PLAINLY.search(words) and bool(re.fullmatch(r"[1-9]\d{0,6}", value))
    )


def could_be_secret(value: str) -> bool:
    """Not a switch, a mask, or the name of a variable or an axis that stands for the secret."""
    return bool(value.strip()) and not _NO_SECRET.fullmatch(value)


def secret_spans(text: str) -> list[Span]:
    """Where the secrets are, in order. Spans may overlap."""
    shaped = (found.span(1) for pattern in _SHAPES for found in pattern.finditer(text))
    return sorted(span for span in (*shaped, *_named_spans(text)) if could_be_secret(text[slice(*span)]))


def _named_spans(text: str) -> Iterator[Span]:
    at = 0
    while named := _NAMED.search(text, at):
        spans = list(_values(named, text)) if _names_a_secret(named, text) else []
        yield from spans
        at = spans[-1][1] if spans else named.end()


def _names_a_secret(named: re.Match[str], text: str) -> bool:
    name, joint = named["name"], named["joint"]
    if not is_secret_name(name) or _LOGGED_COUNT.match(text, named.start()):
        return False
    if joint[0] == "," or joint.isspace():
        return name.startswith("--")
    # A sentence can end in "token:" too, so there the value must look the part.
    in_prose = name.isalpha() and joint != "=" and not named["quote"] and not _PLAINLY.search(name.lower())
    return not in_prose or bool(_RANDOM.match(text, named.end()))


def _values(named: re.Match[str], text: str) -> Iterator[Span]:
    at, name = named.end(), named["name"].lower()
    if listed := _LIST.match(text, at):
        quoted_items = [item.span(3) for item in _QUOTED.finditer(text, *listed.span(1))]
        yield from quoted_items or [listed.span(1)]
    elif quoted := _QUOTED.match(text, at):
        scheme = _SCHEME.match(text, *quoted.span(3))
        yield scheme.end() if scheme else quoted.start(3), quoted.end(3)
    elif not text.startswith(("{", "${"), at):  # a mapping's own keys say which of its values are secret
        scheme = _SCHEME.match(text, at)
        whole = name.endswith("cookie") or (scheme and scheme[0].lower().startswith("digest"))
        if bare := (_REST_OF_HEADER if whole else _BARE).match(text, scheme.end() if scheme else at):
            yield bare.span()
