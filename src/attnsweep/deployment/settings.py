"""A server that was found, as the settings of a cell. Whatever is changed on the way is remarked on."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from attnsweep.base.errors import UserError, naming
from attnsweep.base.redact import Redactor, is_secret_name
from attnsweep.base.secrets import is_a_count
from attnsweep.config.builds import is_image
from attnsweep.config.yamlfile import parse_documents
from attnsweep.deployment import gaps
from attnsweep.deployment.files import joined
from attnsweep.deployment.server import DeployedServer
from attnsweep.deployment.shell.nested import VIRTUAL_ENV
from attnsweep.deployment.shell.tokens import PLACEHOLDER
from attnsweep.engines.deploying import Deploying
from attnsweep.engines.known import ENGINES
from attnsweep.schema.suite import Setup

_TEMPLATE = re.compile(
    r"\$[({][A-Za-z_]\w*(?::?[-=?][^}]*)?[)}]|^\$[A-Za-z_]\w*$|^\{\{.*\}\}$|^(?:__[A-Z_]+__|@[A-Z_]+@)$"
)
_SECRET = "secrets are never copied, and servers inherit your environment"


@dataclass
class _Reader:
    server: DeployedServer
    redactor: Redactor
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def _its(self) -> Deploying:
        return self.server.deploying

    def setup(self) -> Setup:
        self._refuse_several_machines(None)
        flags = self._flags()
        model = self._model(flags)
        flags = self._its.without_shared_weights(flags, self.left_out)
        kept = {flag: self._value(flag, value) for flag, value in flags.items() if self._keeps(flag, value)}
        env = self._env()
        if self.redactor.secrets(model) != model:
            self.problems.append("the model's name holds a secret, which init won't copy.")
        if problems := list(dict.fromkeys(self.problems)):
            raise UserError(
                "\n  ".join(
                    [f"{len(problems)} things stop init here:", *problems] if problems[1:] else problems
                )
            )
        args, env, remarks = self._its.as_deployed(kept, env)
        engine = self.server.start.engine
        setup = Setup(
            engine=engine, model=model, image=self._image(), executable=self._executable(), args=args, env=env
        )
        self._refuse_several_machines(ENGINES[engine].sizing.gpus(setup))
        self.remarks = [
            self.redactor.secrets(each)
            for each in (*self.remarks, *remarks, *self.server.remarks, *self._release())
        ]
        # These hold only names. The redactor would take the word after --api-key for a key.
        self.remarks += [f"Left out {', '.join(names)}: {reason}." for reason, names in self.left_out.items()]
        return setup

    @contextlib.contextmanager
    def _going_on(self) -> Iterator[None]:
        """So that every problem is named in one go."""
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))

    def _flags(self) -> dict[str, Any]:
        if self.server.is_unknown:
            raise UserError(f"the command needs {gaps.remedy(self.server.start.program)}")
        arguments = self._its.with_secrets_in_full(self.server.start.arguments)
        for word in arguments:
            if re.match(r"(?:[\w-]+=)?\{", word) and gaps.has_gap(word):  # it would be refused as bad JSON
                _known("a JSON value", word)
            if re.search(r"^-\S*\xa0|\xa0-", word):
                raise UserError("a no-break space stands beside a flag, and parts no words. Type it again.")
            _known("a flag's name", word.partition("=")[0] if word.startswith("-") else "")
        title, config = self._its.title, self._its.config_flag
        if any(word.startswith(f"{config}=") for word in arguments):
            self.problems.append(f"{title} ignores {config}=FILE. Write them as two words, or take it out.")
        flags, loose = self._its.read_arguments(arguments)
        # What follows a list's first item may stand for more flags, and so may what follows a value.
        later = [str(item) for value in flags.values() if isinstance(value, list) for item in value[1:]]
        unclear = [word for word in later if gaps.is_computed(word) or not gaps.real_words([word])]
        loose += unclear
        for flag, value in list(flags.items()):
            if isinstance(value, list):
                flags[flag] = value[:1] + [item for item in value[1:] if item not in unclear]
        if config in flags:
            flags = self._config(str(flags.pop(config))) | flags
        for flag, value in flags.items():
            with self._going_on():
                if " " in flag:
                    raise UserError(
                        f"write {flag.split()[0]} and its value as two items, or join them with =."
                    )
                if self._its.lacks_its_value(flag, value):
                    raise UserError(f"{flag} has no value, and {title} would refuse that.")
        return {flag: value for flag, value in flags.items() if " " not in flag} | self._loose(
            loose, self._its.model_flag in flags
        )

    def _loose(self, loose: list[str], has_model: bool) -> dict[str, str]:
        """Of the words that belong to no flag, one may be the model."""
        given = [word for word in loose if gaps.known_part(word)]
        if not given and not has_model:
            given = loose[:1]
        if empty := [gaps.shown(word) for word in loose if word and word not in given]:
            self.remarks.append(f"Taken as empty, having no value here: {', '.join(empty)}.")
        with self._going_on():
            for word in given if has_model or given[1:] else ():
                _known("an argument", word)
            if len(given) > 1:
                raise UserError(
                    f"{self._its.title} takes one model, and would refuse '{given[1]}' after '{given[0]}'."
                )
        return {self._its.model_flag: given[0]} if given else {}

    def _model(self, flags: dict[str, Any]) -> str:
        model = flags.pop(self._its.model_flag, None)
        if not isinstance(model, str) or not model:
            self.problems.append("no model is named. For a --config file, try `attnsweep init FILE MODEL`.")
            return ""
        if re.search(r"[^/]{256}", model) and not gaps.has_gap(model):
            self.problems.append("the model's name is too long for a repository's or a folder's.")
        name, _, revision = self.server.fetched.get(model.rstrip("/"), "").partition(":")
        flags |= {"--revision": revision} if revision else {}
        return str(self._value("the model", name or model))

    def _config(self, name: str) -> dict[str, Any]:
        flag = self._its.config_flag
        path = joined(self.server.folder, _known(flag, name))
        if writer := self.server.files.changed(path):
            raise UserError(
                f"its {flag} file, {name}, may be changed first, by {writer}. "
                "Give init the file as the server reads it."
            )
        if (text := self.server.files.read(path)) is None:
            folder = ", since the folder that it starts in is unknown" if gaps.is_computed(path) else ""
            raise UserError(f"its {flag} file, {name}, is neither here nor in the deployment{folder}.")
        documents = parse_documents(text, name)
        return self._its.config_flags(
            {key: item.data() for each in documents for key, item in each.entries().items()}
        )

    def _env(self) -> dict[str, str]:
        env = {}
        for name, value in self.server.env.items():
            if name == VIRTUAL_ENV or not self._keeps(name, value):
                continue
            if not self._its.reads_variable(name):
                self.left_out[f"not among the variables that {self._its.title} is known to read"].append(name)
            elif gaps.is_computed(value) and self._its.chooses_how_it_runs(name):
                self.problems.append(f"the variable {name} needs {gaps.remedy(value)}")
            elif gaps.has_gap(value) or PLACEHOLDER.search(value) or _TEMPLATE.search(value):
                self.left_out["the value is not in the deployment"].append(name)
            elif value.startswith("/") and not self.server.files.locate(value):
                self.left_out["the path is the container's own"].append(name)
            else:
                env[name] = self._located(value) if "/" in value else value
        return env

    def _keeps(self, name: str, value: Any) -> bool:
        text = value if isinstance(value, str) else json.dumps(value)
        holds_secret = (
            (is_secret_name(name) and not is_a_count(name, text))
            or text == "***"
            or self.redactor.secrets(text) != text
        )
        if reason := self._its.reason_to_leave_out(name) or (_SECRET if holds_secret else None):
            self.left_out[reason].append(name)
        return not reason

    def _value(self, name: str, value: Any, is_nested: bool = False) -> Any:
        """The value, with its paths as this machine has them."""
        if isinstance(value, dict):
            return {key: self._value(name, item, True) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(name, item, is_nested) for item in value]
        if not isinstance(value, str):
            return value
        with self._going_on():
            _known(name, value, may_hold_tags=is_nested or "template" in name)
            label = "".join(re.findall(r"\A[\w.-]+=(?=\.{0,2}/)", value))  # as in a LoRA's NAME=PATH
            is_path = name == "the model" or re.match(r"~|.*[/.]", value)
            path = self._located(value.removeprefix(label)) if is_path else value
            if re.match(r"\.{0,2}/", path) and not self._is_here(value.removeprefix(label)):
                self.remarks.append(f"{path} ({name}) is not on this machine. Change it before you run.")
            return label + path
        return value

    def _on_this_machine(self, value: str) -> str | None:
        name = os.path.expanduser(value) if self.server.files.mounts is None else value  # noqa: PTH111
        return self.server.files.locate(joined(self.server.folder, name))

    def _is_here(self, value: str) -> bool:
        return os.path.exists(self._on_this_machine(value) or "")  # noqa: PTH110 (it may be too long)

    def _located(self, value: str) -> str:
        """A name that is not plainly a path is one only if that file exists."""
        is_path = re.match(r"\.{0,2}/|~", value) or self._is_here(value)
        located = self._on_this_machine(value) if is_path else None
        return located if located and located != os.path.normpath(value) else value

    def _image(self) -> str | None:
        return self.server.image if self.server.is_pullable and is_image(self.server.image) else None

    def _executable(self) -> str | None:
        """Where the deployment names its environment by path, and its image or this machine has it."""
        start, active = self.server.start, self.server.env.get(VIRTUAL_ENV)
        programs = [*([f"{active}/bin/{start.engine}"] if active else []), *start.wrappers, start.program]
        paths = [word for word in programs if re.search(rf"/(?:{start.engine}|python[\d.]*)$", word)]
        named = str(PurePath(paths[-1]).with_name(start.engine)) if paths else ""
        if self._image():  # the system's Python may have its scripts elsewhere
            is_own = re.fullmatch(r"/(?!(usr/(local/)?)?bin/).*", named) and not gaps.has_gap(named)
            return named if is_own else None
        path = self._on_this_machine(named) if named else None
        return str(Path(path).absolute()) if path and os.access(path, os.X_OK) else None

    def _refuse_several_machines(self, gpus: int | None) -> None:
        site = self.server.site
        why = site.spans if gpus != 1 and (gpus or self.server.name) else ""
        if gpus and site.gpus and gpus > site.gpus:
            why = why or f"it needs {gpus} GPUs, and asks for {site.gpus} on each"
        if why:
            raise UserError(
                f"this server spans several machines ({why}), and a sweep starts each server on one."
            )
        if gpus and gpus > 1 and site.machines > 1:
            self.remarks.append(
                f"The job has {site.machines} machines. If this server spans several, a sweep can't match it."
            )

    def _release(self) -> list[str]:
        yours = f"the image {self.server.image}" if self.server.image else "yours"
        yours = f"{self._its.title} {self.server.release}" if self.server.release else yours
        program = self.server.start.engine
        remark = f"It starts the {program} on PATH. To match {yours}, give its `version` or `image`."
        return [] if self._executable() or self._image() else [remark]


def settings_of(server: DeployedServer, redactor: Redactor) -> tuple[Setup, list[str]]:
    reader = _Reader(server, redactor)
    with naming(server.place):
        return reader.setup(), reader.remarks


def _known(name: str, value: str, may_hold_tags: bool = False) -> str:
    if gaps.has_gap(value):
        raise UserError(f"{name} needs {gaps.remedy(value)}")
    if not may_hold_tags and (placeholder := PLACEHOLDER.search(value)):
        raise UserError(f"{name} holds the placeholder {placeholder[0]}. Write the value in its place.")
    if (template := _TEMPLATE.search(value)) and not (may_hold_tags and value.startswith("{{")):
        raise UserError(
            f"{name} holds {template[0]}, which nothing in the deployment fills in. Render it first."
        )
    return value
