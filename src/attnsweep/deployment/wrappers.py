"""The programs that stand before a command, such as `env` and `sudo`, and what they change for it."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from attnsweep.deployment import gaps
from attnsweep.deployment.scope import Scope
from attnsweep.deployment.scripts import SHELLS
from attnsweep.engines.known import find_start

CHANGE_SPEED = ("numactl", "taskset", "nice", "chrt", "nsys")
TAKE_A_COMMAND = ("tmux", "su", "runuser", "ssh", "sbatch")
_TAKE_NO_WORDS = ("exec", "nohup", "setsid", "time", "env", "sudo", "tini", "dumb-init", "stdbuf", "unbuffer")
_KNOWN = re.compile(
    "|".join([*CHANGE_SPEED, *TAKE_A_COMMAND, *_TAKE_NO_WORDS])
    + r"|python[\d.]*|uvx?|poetry|pixi|pdm|pipenv|conda|(?:micro)?mamba|srun|timeout|screen|ionice|gosu"
)


def is_known(word: str) -> bool:
    return bool(_KNOWN.fullmatch(PurePath(word).name)) or is_bare(word)


def is_bare(word: str) -> bool:
    """Whether the command may come right after it."""
    return PurePath(word).name in _TAKE_NO_WORDS or bool(re.match(r"[A-Za-z_]\w*=", word))


def remarks(words: Sequence[str]) -> list[str]:
    names = [gaps.shown(PurePath(word).name) for word in gaps.real_words(words)]
    programs = [word for word in names if word not in _TAKE_NO_WORDS and not re.match(r"-|\w+=", word)]
    said = [
        f"Left out {name}, which may change its speed. Start attnsweep under it instead."
        for name in CHANGE_SPEED
        if name in names
    ]
    if (
        programs
        and not is_known(programs[0])
        and names[names.index(programs[0]) - 1] not in ("-u", "-g", "-C")
    ):
        said.append(
            f"Left out {programs[0]}, which is taken to pass on the command and its variables unchanged."
        )
    return said


def quoted_command(words: Sequence[str]) -> str:
    """The text that tmux and the like hand to a shell, unless they are given the command as words."""
    if PurePath(words[0]).name not in TAKE_A_COMMAND or find_start(words) or {*SHELLS} & {*words}:
        return ""
    quoted = [word.removeprefix("--wrap=") for word in words if " " in word or gaps.is_spread(word)]
    return "".join(quoted[-1:])


def adds_arguments(words: Sequence[str]) -> bool:
    return any(PurePath(word).name in ("xargs", "parallel") for word in words)


def unwrapped(words: Sequence[str], outer: Scope, place: str) -> Scope:
    """The scope of the command that follows `words`."""
    scope, tool, rest = outer.copy(), "", gaps.real_words(words)
    while rest:
        word, *rest = rest
        option, equals, value = word.partition("=")
        if gaps.is_computed(option):
            scope.suspect(option, f"see {place}")
        if _KNOWN.fullmatch(name := PurePath(word).name) or name in ("docker", "podman", "kubectl", "oc"):
            tool = name
            _enter(tool, rest, scope, place)
        elif equals and option.isidentifier():
            scope.export(option, gaps.one_word(value))
        elif tool == "env" and (removed := re.fullmatch(r"(?:-u|--unset=?)(.*)", word)):
            scope.export(removed[1] or "".join(rest[:1]), None)
            rest = rest if removed[1] else rest[1:]
        elif (tool, word) in (("env", "-i"), ("env", "-"), ("env", "--ignore-environment"), ("exec", "-c")):
            _clear(scope)
        elif option in ("--chdir", "--directory", "--cwd") or (tool, word) in (("env", "-C"), ("srun", "-D")):
            scope.folder = scope.path(value or "".join(rest[:1]))
            rest = rest if value else rest[1:]
        elif option == "--env-file" or (option == "--export" and (value or "".join(rest[:1])) != "ALL"):
            scope.forget_all(f"{place} has {option}, which is not followed")
        elif "-m" in (word, *rest[:1]):  # the interpreter, whose name may be unknown
            tool = ""
        elif tool == "env" and word != "--" and (word.startswith("-") or not any(gaps.literals(word))):
            scope.forget_all(f"{place} gives env words that are not followed")
    return scope


def _enter(tool: str, rest: Sequence[str], scope: Scope, place: str) -> None:
    options = " ".join(rest[: next((at for at, word in enumerate(rest) if _KNOWN.fullmatch(word)), None)])
    if tool == "sudo" and (kept := re.search(r"--preserve-env=(\S*)", options)):
        values = {name: scope.text(name) for name in kept[1].split(",")}
        _clear(scope)
        for name, value in values.items():
            scope.export(name, value)
    elif tool == "sudo" and not re.search(r"(?:^| )(?:-[A-Za-z]*E|--preserve-env)", options):
        _clear(scope)
    elif tool in ("ssh", "docker", "podman", "kubectl", "oc") or (
        tool in ("su", "runuser") and {"-", "-l", "--login"} & {*rest}
    ):
        _clear(scope)
        scope.forget_all(f"The environment behind {tool} is not here", is_missing_file=True)
        scope.folder = gaps.computed(why=f"see {place}")
    elif tool == "tmux" and any(word.startswith("send") for word in rest):
        scope.forget_all("The terminal that tmux types into is not here", is_missing_file=True)
        scope.folder = gaps.computed(why=f"see {place}")


def _clear(scope: Scope) -> None:
    scope.variables, scope.opened = {}, ()
    for name in scope.user.environment if scope.inherits else ():
        scope.export(name, None)
