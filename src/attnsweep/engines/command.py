"""Any OpenAI-compatible server, started by the user's own command line. A known one is checked as such."""

import re
import shutil
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.redact import Redactor
from attnsweep.engines.base import HOST, Command, Engine, Say, flag_words
from attnsweep.engines.parts import EvidenceReader, Needs, Sizing, Wrapped
from attnsweep.engines.verify import whose
from attnsweep.logs.lines import Log
from attnsweep.schema.suite import Setup

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w-]*)\}")
_BUILT_IN = ("port", "host", "model", "context", "executable")
_NO_NEEDS = Needs(0, 0, False, False)


class CommandEngine(Engine):
    name = "command"
    key_variable = "OPENAI_API_KEY"
    other_axes = (
        "An axis must stand in the command as {name}, or be a flag as --name or a variable as env.NAME."
    )

    def __init__(self, known: Sequence[Engine]) -> None:
        """`known` are those that the command may start, in the order in which they are offered its log."""
        self._known = known
        readers = [engine.evidence for engine in known]
        self.evidence = EvidenceReader(
            asked=lambda setup, _: self._wrapped(setup).asked,
            read_log=lambda log: next((each.read_log(log) for each in readers if each.recognises(log)), {}),
            compilations=lambda log: [kernel for each in readers for kernel in each.compilations(log)],
            flag_effects={flag: effect for each in readers for flag, effect in each.flag_effects.items()},
            caveats=lambda ran, versions: [
                found for each in whose(readers, ran) for found in each.caveats(ran, versions)
            ],
            excuse=lambda *ran: next(filter(None, (each.excuse(*ran) for each in readers[::-1])), None),
            silent_losses=lambda asked, ran, name: [
                found for each in whose(readers, ran) for found in each.silent_losses(asked, ran, name)
            ],
        )
        self.sizing = Sizing(
            context_limit=lambda setup: self._wrapped(setup).context_limit,
            prefill_chunk=lambda setup: self._wrapped(setup).prefill_chunk,
            gpus=lambda setup: self._wrapped(setup).gpus,
        )

    def placeholders(self, setup: Setup) -> list[str]:
        return [name for name in _names(setup) if name not in _BUILT_IN]

    def mistakes_in(self, setup: Setup) -> dict[str, str]:
        found = (engine.mistakes_in(setup) for engine in self._known if setup.command)
        return {key: cause for each in found for key, cause in each.items()}

    def resolve(self, setup: Setup) -> Setup:
        if not setup.command:
            raise UserError("engine 'command' needs a `command:` line.")
        if "port" not in _names(setup):
            raise UserError("the command must take {port}, so that each server gets a free one.")
        if unfilled := [name for name in self.placeholders(setup) if name not in setup.options]:
            raise UserError(f"the command has {{{unfilled[0]}}}, but the matrix has no such axis.")
        if secret := [name for name in setup.options if _fills_a_secret(setup, name)]:
            raise UserError(f"{{{secret[0]}}} stands for a secret, and an axis's values name the cells.")
        if setup.executable and "executable" not in _names(setup):
            return replace(setup, command=["{executable}", *setup.command[1:]])
        if not setup.executable and "executable" in _names(setup):
            raise UserError("the command has {executable}, but no executable is given.")
        return setup

    def install(self, setup: Setup, say: Say) -> Setup:
        program = _filled(setup, _NO_NEEDS, 0).argv[0]
        if not setup.image and not shutil.which(program, path=setup.env.get("PATH")):
            raise UserError(f"the command starts with '{program}', which is not on PATH or can't be run.")
        return setup

    def command(self, setup: Setup, needs: Needs, port: int) -> Command:
        command = _filled(setup, needs, port)
        return Command(command.argv, self._wrapped(setup).env | command.env)

    def behind(self, log: Log) -> Engine:
        return next((engine for engine in self._known if engine.evidence.shows_start(log)), self)

    def dummy_weights(self, setup: Setup) -> bool:
        return self._wrapped(setup).dummy_weights

    def plain_command(self, setup: Setup, launched: Command, without: Collection[str] = ()) -> str:
        filled = {name: launched.env.get(name, value) for name, value in setup.env.items()}
        return Command(launched.argv, filled).shell_line()

    def served_name(self, setup: Setup) -> str:
        return self._wrapped(setup).served_name or setup.model

    def api_key(self, setup: Setup) -> str | None:
        return self._wrapped(setup).api_key or setup.env.get(self.key_variable) or super().api_key(setup)

    def _wrapped(self, setup: Setup) -> Wrapped:
        command = _filled(setup, _NO_NEEDS, 0)
        return next(filter(None, (engine.within(setup, command) for engine in self._known)), Wrapped())


def _filled(setup: Setup, needs: Needs, port: int) -> Command:
    built_in = (port, HOST, setup.model, needs.context, setup.executable)
    values = dict(zip(_BUILT_IN, map(str, built_in), strict=True)) | setup.options

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: values[found[1]], text)

    env = {name: fill(value) for name, value in setup.env.items()}
    return Command([*map(fill, setup.command), *flag_words(setup.args)], env)


def _fills_a_secret(setup: Setup, axis: str) -> bool:
    mark, words = "axis1value", [*setup.command, *map("=".join, setup.env.items())]
    filled = [word.replace(f"{{{axis}}}", mark) for word in words]
    return "".join(Redactor().words(filled)).count(mark) < "".join(filled).count(mark)


def _names(setup: Setup) -> list[str]:
    return _PLACEHOLDER.findall(" ".join([*setup.command, *setup.env.values()]))
