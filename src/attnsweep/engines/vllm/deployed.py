"""A deployed server's flags and variables, as a sweep can measure them."""

from collections.abc import Mapping, Sequence
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines.deploying import (
    GIVES_NO_TEXT,
    IS_READ,
    NEEDS_NO_KEY,
    ON_LOOPBACK,
    REACHES_OTHERS,
    SPANS_MACHINES,
    Deploying,
)
from attnsweep.engines.memory import number_of
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.engines.vllm import command_line, suggestions
from attnsweep.engines.vllm.flags import SET_BY_SWEEPS

_LEFT_OUT = {
    ON_LOOPBACK: (
        r"--(?:host|port|uds|root-path|served-model-name|ssl-.*|enable-ssl-refresh)|VLLM_(?:HOST_IP|PORT)"
    ),
    NEEDS_NO_KEY: r"--(?:api-key|middleware)|VLLM_API_KEY",
    IS_READ: (
        r"--(?:disable-log-stats|log-config-file|logging-config|log-level)"
        r"|VLLM_(?:LOGGING_.*|CONFIGURE_LOGGING|SERVER_DEV_MODE)"
    ),
    REACHES_OTHERS: (r"--(?:otlp-traces-endpoint|collect-detailed-traces|kv-events-config)"),
    "today's vLLM refuses it, and behaves as if it were given": r"--use-v2-block-manager",
    "today's vLLM refuses it, and swaps nothing": r"--swap-space",
}
_SECRET_FLAGS = {
    "--api-key": "--ap",
    "--hf-token": "--hf-t",
}  # each with the least that a release took for it
_OLD_BACKEND_VARIABLE = "VLLM_ATTENTION_BACKEND"


def with_secrets_in_full(words: Sequence[str]) -> list[str]:
    """An abbreviation that today's parser finds ambiguous still holds a key."""

    def in_full(word: str) -> str:
        key, equals, value = word.partition("=")
        key = key.replace("_", "-")
        meant = [
            flag for flag, least in _SECRET_FLAGS.items() if flag.startswith(key) and key.startswith(least)
        ]
        return meant[0] + equals + value if meant else word

    return list(map(in_full, words))


def without_shared_weights(flags: Mapping[str, Any], left_out: Mapping[str, list[str]]) -> dict[str, Any]:
    names = ["--model-share-config"]
    names += (
        ["--load-format", "--model-loader-extra-config"] if flags.get("--load-format") == "ipc_cache" else []
    )
    for name in names:
        if name in flags:
            left_out["a sweep loads its own weights, and must not join your servers'"].append(name)
    return {flag: value for flag, value in flags.items() if flag not in names}


def as_deployed(
    flags: dict[str, Any], env: dict[str, str]
) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    _refuse_other_servers(flags)
    flags, env, remarks = dict(flags), dict(env), []
    for flag in ("--max-model-len", "--max-num-batched-tokens"):  # 32k, which a sweep must reckon with
        if tokens := number_of(flags.get(flag)):
            flags[flag] = round(tokens)
    if (backend := env.pop(_OLD_BACKEND_VARIABLE, None)) and "--attention-backend" not in flags:
        flags["--attention-backend"] = backend
        remarks.append(
            f"{_OLD_BACKEND_VARIABLE} became the attention axis. Today's vLLM ignores that variable: if "
            "yours does too, put `auto` first on the axis."
        )
    if "--kv-transfer-config" in flags:
        remarks.append("Kept --kv-transfer-config. Check that it reaches no cache that your users share.")
    return flags | {flag: LEFT_TO_ENGINE for flag in SET_BY_SWEEPS if flag not in flags}, env, remarks


def _refuse_other_servers(flags: dict[str, Any]) -> None:
    replicas = flags.get("--data-parallel-size", 1)
    is_one_rank = (
        "--data-parallel-rank" in flags or flags.get("--data-parallel-size-local", replicas) != replicas
    )
    if flags.get("--headless") or flags.get("--nnodes", 1) != 1 or is_one_rank:
        raise UserError(SPANS_MACHINES)
    pools = flags.get("--runner") == "pooling" or flags.get("--task", "auto") not in ("auto", "generate")
    if pools or flags.get("--convert", "auto") not in ("auto", "none"):
        raise UserError(GIVES_NO_TEXT)


DEPLOYING = Deploying(
    title="vLLM",
    find_start=command_line.find_start,
    read_arguments=command_line.read_arguments,
    with_secrets_in_full=with_secrets_in_full,
    lacks_its_value=command_line.lacks_its_value,
    model_flag="--model",
    config_flag=command_line.CONFIG_FLAG,
    config_flags=command_line.config_flags,
    variable_prefixes=("VLLM_",),
    left_out=_LEFT_OUT,
    set_by_sweeps=SET_BY_SWEEPS,
    without_shared_weights=without_shared_weights,
    as_deployed=as_deployed,
    suggestions=suggestions.suggestions,
    exclusions=suggestions.exclusions,
)
