"""Reading a user's own command: its flags, and what it plainly gives the engine that it starts."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attnsweep.engines.base import first_value
from attnsweep.engines.parts import Sizing, Start, Wrapped
from attnsweep.schema.suite import Setup

_END_OF_COMMAND = re.compile(r"\d?[<>].*|&>.*|[;&|]+")

Given = str | list[str] | None


def arguments_within(words: Sequence[str], find: Callable[[Sequence[str]], Start | None]) -> list[str] | None:
    """Also from inside a quoted command."""
    if start := find(words):
        return list(itertools.takewhile(lambda word: not _END_OF_COMMAND.fullmatch(word), start.arguments))
    for word in words:
        with contextlib.suppress(ValueError):
            if len(inner := shlex.split(word)) > 1 and (found := arguments_within(inner, find)) is not None:
                return found
    return None


def flags_among(
    words: Sequence[str], flag_in: Callable[[str], tuple[str, str | None] | None], takes: Callable[[str], str]
) -> tuple[list[tuple[str, Given]], list[str]]:
    """Each flag with what it is given, and the words that belong to no flag, such as the model.

    `flag_in` gives a word's flag and any text after its =. `takes` says "nothing", "list", or else one word.
    """
    flags: list[tuple[str, Given]] = []
    loose: list[str] = []
    waiting = None
    for word in words:
        if found := flag_in(word):
            flag, text = found
            flags.append((flag, text))
            waiting = flag if text is None and takes(flag) != "nothing" else None
        elif waiting and takes(waiting) == "list":
            flags[-1] = waiting, [*(flags[-1][1] or []), word]
        elif waiting:
            flags[-1], waiting = (waiting, word), None
        else:
            loose.append(word)
    return flags, loose


def plainly_given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """What a shell has yet to fill in is left to the log."""
    return {flag: value for flag, value in flags.items() if not re.search(r"[$`]", str(value))}


def wrapped(
    setup: Setup, sizing: Sizing, asked: dict[str, str], context: int | None, api_key: str | None
) -> Wrapped:
    """`setup` has the command's flags as its own, and `context` is the one that they give."""
    cards = sizing.gpus(setup) or 1
    return Wrapped(
        # A wrapper or a --config file may add flags, so only the log can say that none speculates.
        asked={name: value for name, value in asked.items() if (name, value) != ("speculation", "off")},
        served_name=first_value(setup.args.get("--served-model-name")),
        api_key=api_key,
        dummy_weights=setup.args.get("--load-format") == "dummy",
        gpus=cards if cards > 1 else None,  # one may be a CPU
        context_limit=context,
        # A longer prompt is sent only where the context is known to hold it.
        prefill_chunk=sizing.prefill_chunk(setup) if context else 0,
    )
