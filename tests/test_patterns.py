"""Early releases of Python 3.11, such as Debian 12's, match `(?:…)*+` wrongly: they keep what its last,
failed round consumed. `(?>…)*+` means the same, and is matched rightly there.
"""

import ast
import re

import pytest
from support import ROOT

TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?>)?)|(\))((?:[*+?]|\{[\d,]+\})\+)?")


def unsafe_groups(pattern):
    """Where each one starts. That is 0 for one that began in an earlier piece of an f-string."""
    opened = []
    for token in TOKEN.finditer(pattern):
        if token[1]:
            opened.append(token.start())
        elif token[2]:
            start = opened.pop() if opened else 0
            if token[3] and not pattern.startswith("(?>", start):
                yield start


@pytest.mark.parametrize(
    ("pattern", "starts"),
    [("a(?:b|[()]c)*+", [1]), (r"((?>a\))++){2}+", [0]), ("(?>a(?:b)*)*+", []), (r"(a)*\)++", [])],
)
def test_the_groups_that_are_at_risk_are_told_from_the_others(pattern, starts):
    assert list(unsafe_groups(pattern)) == starts


def test_every_group_that_is_repeated_possessively_is_atomic():
    unsafe = [
        f"{path}:{node.lineno}"
        for path in (ROOT / "src").rglob("*.py")
        if re.search(r"[*+?}]\+", source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and list(unsafe_groups(node.value))
    ]
    assert unsafe == []
