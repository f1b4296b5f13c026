"""The engines that a runner file can name."""

from collections.abc import Sequence

from attnsweep.engines.base import Engine
from attnsweep.engines.command import CommandEngine
from attnsweep.engines.endpoint import Endpoint
from attnsweep.engines.llamacpp.engine import LlamaCpp
from attnsweep.engines.parts import Start
from attnsweep.engines.sglang.engine import Sglang
from attnsweep.engines.vllm.engine import Vllm
from attnsweep.logs.wordings import with_common
from attnsweep.schema.suite import Setup

DEFAULT = "vllm"
_VLLM, _SGLANG, _LLAMACPP = Vllm(), Sglang(), LlamaCpp()
# What a command or an endpoint may turn out to be. A log is offered to each in turn.
# vLLM is last, since a mere mention of it will do.
SERVERS = (_LLAMACPP, _SGLANG, _VLLM)
ENGINES: dict[str, Engine] = {
    engine.name: engine for engine in (_VLLM, _SGLANG, _LLAMACPP, CommandEngine(SERVERS), Endpoint(SERVERS))
}

# A failed start may not show whose it was, so every log is read with all the wordings.
WORDINGS = with_common(*(engine.evidence.wordings for engine in SERVERS))
PACKAGES = tuple(dict.fromkeys(name for engine in ENGINES.values() for name in engine.host.packages))
VARIABLE_PREFIXES = tuple(prefix for engine in ENGINES.values() for prefix in engine.host.variable_prefixes)
DEPLOYED = {name: engine.deploying for name, engine in ENGINES.items() if engine.deploying}


def engine_of(setup: Setup) -> Engine:
    return ENGINES[setup.engine or DEFAULT]


def find_start(words: Sequence[str]) -> Start | None:
    """Where these words start a server that `init` can read, behind any wrappers."""
    return next(filter(None, (each.find_start(words) for each in DEPLOYED.values())), None)
