"""A user's own command line, or --config file, as vLLM would read it: each flag in one spelling."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attnsweep.base.shell import flag_name, scalar
from attnsweep.engines import wrapping
from attnsweep.engines.parts import Start
from attnsweep.engines.vllm.spelling import can_be_off, canonical, folded, takes
from attnsweep.engines.vllm.tested import FLAGS

CONFIG_FLAG = "--config"
_MODULE = re.compile(r"vllm\.entrypoints\.(?:openai\.|launchers\.)?api_server(?:\.entry)?")
_CLI = ("vllm", "vllm.entrypoints.cli.main")
_FLAG = re.compile(r"--?[A-Za-z]")
_ANY_SERVERS = {"--model", "--host", "--port", CONFIG_FLAG, "--log-level", "--api-key", "--seed", "--dtype"}
_LONG = re.compile(r"--[A-Za-z]|-[a-z]{2}")  # any program has flags of one letter


def find_start(words: Sequence[str]) -> Start | None:
    """Where these words start a vLLM server, behind any wrappers."""
    for at, word in enumerate(words):
        if PurePath(word).name in _CLI and list(words[at + 1 : at + 2]) == ["serve"]:
            return Start("vllm", list(words[:at]), word, list(words[at + 2 :]))
        if _MODULE.fullmatch(word):
            return Start("vllm", list(words[:at]), word, list(words[at + 1 :]))
    return None


def is_server_image(image: str) -> bool:
    """Whether a container image's name says that its entry point is the server."""
    return "vllm" in image.lower() and not re.search(r"router|proxy|exporter|operator", image)


def are_its_arguments(words: Sequence[str], *, leniently: bool = False) -> bool:
    """Whether words that go to an unknown program are plainly a vLLM server's.

    `leniently` is for a program that something else suggests is vLLM.
    """
    given = [canonical(word.partition("=")[0].partition(".")[0]) for word in words if _LONG.match(word)]
    known = [flag for flag in given if flag in FLAGS]
    has_model = {"--model", CONFIG_FLAG} & {*given} or any(not _FLAG.match(word) for word in words[:1])
    is_telling = bool({*known} - _ANY_SERVERS) or (leniently and "--model" in given)
    return bool(has_model) and is_telling and len(known) >= len(given) * (0.5 if leniently else 1)


def lacks_its_value(flag: str, value: Any) -> bool:
    return value is True and flag in FLAGS and takes(flag) != "nothing" and flag != "--hf-token"


def arguments_within(words: Sequence[str]) -> list[str] | None:
    """The server's arguments, also from inside a quoted command or after the name of vLLM's image."""
    return wrapping.arguments_within(words, lambda each: find_start(each) or _after_image(each))


def _after_image(words: Sequence[str]) -> Start | None:
    """A quoted command that starts the server comes before the image's own entry point."""
    images = [at for at, word in enumerate(words) if re.search(r"(?:^|/)vllm-openai[\w-]*(?:[:@]|$)", word)]
    if not images or wrapping.arguments_within(words, find_start) is not None:
        return None
    return Start("vllm", [], words[images[-1]], list(words[images[-1] + 1 :]))


def read_arguments(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags, each in its one spelling, and the words that belong to no flag, such as the model."""
    flags: dict[str, Any] = {}
    found, loose = wrapping.flags_among(words, _flag_in, takes)
    for key, given in found:
        earlier = flags.pop(key, [])  # the last one given wins, also over its own negative
        if given is None:
            flags[key] = earlier if key.endswith("+") else True
        else:
            flags[key] = list(map(scalar, given)) if isinstance(given, list) else _value(key, given, earlier)
    return folded(_last_of_each({key.removesuffix("+"): value for key, value in flags.items()})), loose


def _flag_in(word: str) -> tuple[str, str | None] | None:
    key, equals, text = re.sub(r"^-O=?(?=\w+$)", "-O=", word).partition("=")
    return (flag_name(key), text if equals else None) if _FLAG.match(word) else None


def _last_of_each(flags: dict[str, Any]) -> dict[str, Any]:
    """vLLM gathers the dotted fields of each spelling, and puts them last. They replace any JSON."""
    given = [*(key for key in flags if "." not in key), *(key for key in flags if "." in key)]
    spellings = dict.fromkeys((key.partition(".")[0], "." in key) for key in given)
    last = {canonical(spelling): (spelling, is_dotted) for spelling, is_dotted in spellings}.values()
    return {key: value for key, value in flags.items() if (key.partition(".")[0], "." in key) in last}


def config_flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that a --config file's settings stand for."""
    flags = {
        f"--{key.replace('_', '-')}": scalar(value) if isinstance(value, str) else value
        for key, value in settings.items()
        if value != []
    }
    return folded({flag: value for flag, value in flags.items() if value or can_be_off(flag)})


def _value(key: str, text: str, earlier: Any) -> Any:
    if key.endswith("+"):
        return [*earlier, *text.split(",")]
    with contextlib.suppress(ValueError):
        if "." in key or isinstance(json.loads(text), dict):
            return json.loads(text)
    return scalar(text)
