"""Keeping secrets and the user's folders out of everything that is saved or printed."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from attnsweep.base import package
from attnsweep.base.secrets import HIDDEN as HIDDEN
from attnsweep.base.secrets import could_be_secret, secret_spans
from attnsweep.base.secrets import is_secret_name as is_secret_name

PACKAGE_MARK = "<attnsweep>/"
HOME_MARK = re.compile(r"""(?:(?<![^\s=:,'"])|(?<=://))~(?=/|$)""")

# Replacing a shorter value wherever it stands would garble the text around it.
_SHORTEST_SECRET = 6
_SHORTEST_INSIDE_A_WORD = 12
_PACKAGE = f"{package.FOLDER}/"


class Redactor:
    """Hides the secrets of this process's environment, those in `settings`, and what looks like one.

    A password that is also one of the `public` words is hidden only where it is named as a secret.
    """

    def __init__(self, settings: Iterable[tuple[str, object]] = (), public: Collection[str] = ()) -> None:
        found = {each for name, value in (*os.environ.items(), *settings) for each in _secrets(name, value)}
        spellings = {each for secret in found for each in _spellings(secret)}.difference(public)
        self._known = [
            (secret, _standing_alone(secret))
            for secret in sorted(spellings, key=len, reverse=True)
            if len(secret) >= _SHORTEST_SECRET and secret not in HIDDEN
        ]
        home = str(Path.home())
        self._home = _as_a_folder(home) if len(home) > 1 else None

    def text(self, text: str) -> str:
        text = self.secrets(text).replace(_PACKAGE, PACKAGE_MARK)
        return self._home.sub("~", text) if self._home else text

    def secrets(self, text: str) -> str:
        text, kept, at = self.known(text), [], 0
        for start, end in secret_spans(text):
            if start >= at:
                kept += [text[at:start], HIDDEN]
            at = max(at, end)
        return "".join([*kept, text[at:]])

    def known(self, text: str) -> str:
        """Hides only the values that were given. It suits a model's output, which can look like anything."""
        for secret, alone in self._known:
            if secret in text:
                long = len(secret) >= _SHORTEST_INSIDE_A_WORD
                text = text.replace(secret, HIDDEN) if long else alone.sub(HIDDEN, text)
        return text

    def words(self, words: Sequence[str]) -> list[str]:
        """A command's words without their secrets."""
        return [self.secrets(word) for word in _without_flag_values(words)]

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            name: HIDDEN if _holds_secret(name, text) else self.secrets(text) for name, text in env.items()
        }

    def data(self, value: Any) -> Any:
        """A copy of JSON-like data with its strings redacted."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.data(item) for item in _without_flag_values(value)]
        if isinstance(value, dict):
            # A record's field names must stay, even where someone's password is one of them.
            return {
                key if key.isidentifier() and key.islower() and not secret_spans(key) else self.text(key): (
                    HIDDEN if _holds_secret(key, item) else self.data(item)
                )
                for key, item in value.items()
            }
        return value


def with_folders(text: str) -> str:
    """Undoes what `Redactor.text` does to the home folder and to attnsweep's own."""
    return HOME_MARK.sub(lambda _: str(Path.home()), text).replace(PACKAGE_MARK, _PACKAGE)


def _secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(key, item)
    elif isinstance(value, list | tuple):
        for item, shown in zip(value, _without_flag_values(value), strict=True):
            yield from _secrets(name if shown is item else "secret", item)
    elif _holds_secret(name, value):
        yield str(value)
    elif isinstance(value, str):
        yield from (value[start:end] for start, end in secret_spans(value))


def _spellings(secret: str) -> Iterator[str]:
    """As a server may repeat it: escaped, or only the part after a user's name, a scheme or a comma."""
    parts = (secret.partition(":")[2], secret.partition(" ")[2], *secret.split(","))
    for part in (secret, *parts):
        yield from (part, unquote(part), quote(part, safe="", errors="replace"), json.dumps(part)[1:-1])


def _standing_alone(text: str) -> re.Pattern[str]:
    # With the text first, the search skips straight to it.
    return re.compile(rf"{re.escape(text)}(?<![A-Za-z0-9]{re.escape(text)})(?![A-Za-z0-9])")


def _as_a_folder(path: str) -> re.Pattern[str]:
    """At the start of a path, or of one in a URL such as file:///."""
    path = re.escape(path)
    return re.compile(rf"{path}(?:(?<![\w/.]{path})|(?<=://{path}))(?![\w.-])")


def _without_flag_values(words: Sequence[Any]) -> Iterator[Any]:
    """In a command's words, a secret follows its flag. vLLM's --api-key takes several."""
    flag = ""
    for word in words:
        if isinstance(word, str) and word.startswith("--") and "=" not in word:
            flag = word
            yield word
        elif flag.endswith(("api-key", "api_key")) and not str(word).startswith("-"):
            yield HIDDEN if _holds_secret(flag, word) else word
        else:
            login = flag in ("-u", "--user", "--proxy-user") and re.fullmatch(r"[^:/]+:\D.*", str(word))
            yield HIDDEN if login or _holds_secret(flag, word) else word
            flag = word if word == "-u" else ""


def _holds_secret(name: str, value: Any) -> bool:
    # A fractional number is a log-probability, filed under a word that happens to be "password".
    if not value or isinstance(value, float | bool) or not is_secret_name(name):
        return False
    return not isinstance(value, str) or could_be_secret(value)
