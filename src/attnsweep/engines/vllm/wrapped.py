"""A vLLM server that a user's own command starts."""

import os
import re
from dataclasses import replace
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines.base import HOST, Command
from attnsweep.engines.parts import Wrapped
from attnsweep.engines.vllm import costs
from attnsweep.engines.vllm.command_line import arguments_within, read_arguments
from attnsweep.engines.vllm.evidence import asked_by_flags
from attnsweep.engines.vllm.flags import LOGGING_ENV, ROUTES_ENV
from attnsweep.engines.wrapping import plainly_given, wrapped
from attnsweep.schema.suite import Setup

_CONTAINERS = re.compile(r"\b(?:docker|podman|nerdctl|apptainer|singularity|enroot|container-image)\b")


def flags_in(argv: list[str]) -> dict[str, Any]:
    """What the command plainly gives vLLM, or nothing."""
    try:
        flags, _ = read_arguments(arguments_within(argv) or [])
    except UserError:  # the server will say what is wrong with them
        return {}
    return plainly_given(flags)


def read(setup: Setup, command: Command, api_key: str | None) -> Wrapped:
    """`setup` has the command's flags as its own."""
    asked, context = asked_by_flags(setup.args), costs.given_context(setup)
    return replace(wrapped(setup, costs.SIZING, asked, context, api_key), env=_env(setup.args, command))


def _env(flags: dict[str, Any], command: Command) -> dict[str, str]:
    if _CONTAINERS.search(" ".join(command.argv)):  # which can't see our files
        return {}
    routes = ROUTES_ENV if flags.get("--host") in (HOST, "localhost") else {}
    own_logging = "VLLM_CONFIGURE_LOGGING" in {**os.environ, **command.env}
    return routes | ({} if own_logging else LOGGING_ENV)
