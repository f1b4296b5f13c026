"""What a running vLLM server says that it resolved, for the settings that its log may lack."""

from collections.abc import Callable
from typing import Any

from attnsweep.client.target import CallError, Target
from attnsweep.engines.names import dtype
from attnsweep.engines.vllm import names, tested
from attnsweep.schema.evidence import Effective, Evidence


def _switch(value: Any) -> str:
    return "on" if value else "off"


# The API server answers from its own copy of the config, so what a worker decides is not here. Its graph
# mode, backend, FlashAttention version and cache dtype are only what was asked for.
_RESOLVED: dict[str, tuple[str, str, Callable[[Any], str]]] = {
    "async_scheduling": ("scheduler_config", "async_scheduling", _switch),
    "prefill_chunk": ("scheduler_config", "max_num_batched_tokens", str),
    "max_num_seqs": ("scheduler_config", "max_num_seqs", str),
    "page_size": ("cache_config", "block_size", str),
    "prefix_cache": ("cache_config", "enable_prefix_caching", _switch),
    "dtype": ("model_config", "dtype", lambda name: dtype(str(name).removeprefix("torch."))),
    "load_format": ("load_config", "load_format", str),
}
# What a backend's alias sets, as CAKE does. The log names only the backend that it stands for.
_BY_ALIASES = {item for name in tested.BACKENDS for item in names.resolved_backend(name)[1].items()}


def read(target: Target) -> Effective:
    try:
        config = dict(target.call_json("/server_info?config_format=json", timeout_s=20)["vllm_config"])
    except (CallError, LookupError, TypeError, ValueError):
        return {}

    def given(part: str, field: str) -> Any:
        return fields.get(field) if isinstance(fields := config.get(part), dict) else None

    found = {
        setting: Evidence(spell(value), f"/server_info: {field}={value}")
        for setting, (part, field, spell) in _RESOLVED.items()
        if (value := given(part, field)) is not None
    }
    return found | {
        field: Evidence(value, f"/server_info: {field}={value}")
        for field, value in sorted(_BY_ALIASES)
        if given("attention_config", field) == value
    }
