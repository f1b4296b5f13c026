"""A deployed server's flags and variables, as a sweep can measure them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines.memory import number_of
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.engines.vllm.flags import SET_BY_SWEEPS

_LEFT_OUT = {
    "attnsweep starts each server on loopback, with a port and a name of its own": (
        r"--(?:host|port|uds|root-path|served-model-name|ssl-.*|enable-ssl-refresh)|VLLM_(?:HOST_IP|PORT)"
    ),
    "a server on loopback needs no key": r"--(?:api-key|middleware)|VLLM_API_KEY",
    "attnsweep reads the server's log and counters": (
        r"--(?:disable-log-stats|log-config-file|logging-config|log-level)"
        r"|VLLM_(?:LOGGING_.*|CONFIGURE_LOGGING|SERVER_DEV_MODE)"
    ),
    "test traffic should not reach your other systems": (
        r"--(?:otlp-traces-endpoint|collect-detailed-traces|kv-events-config)"
    ),
    "today's vLLM refuses it, and behaves as if it were given": r"--use-v2-block-manager",
    "today's vLLM refuses it, and swaps nothing": r"--swap-space",
}
_READ_BY_THE_SERVER = re.compile(
    r"(?:VLLM|CUDA|CUBLAS|CUBLASLT|CUDNN|NCCL|NVSHMEM|UCX|GLOO|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|TRITON"
    r"|FLASHINFER|DG|OMP|MKL|KMP|HF|HUGGINGFACE|TRANSFORMERS|TOKENIZERS|TIKTOKEN|SAFETENSORS|LMCACHE|RAY"
    r"|RAYON|HIP|HSA|ROCR|RCCL|PT_HPU|HABANA|NEURON|XLA|MALLOC)_\w+|LD_PRELOAD|PYTHONHASHSEED"
)
_ABOUT_ITS_SURROUNDINGS = re.compile(
    r".*_(?:PID|LOGS?|FILE|DIR|PATH|ROOT|HOME|V?ENV|BIN|CMD|URL|HOST|IP|PORT|ADDR\w*|VERSION|IMAGE|NAME|ID)"
)
_SECRET_FLAGS = {
    "--api-key": "--ap",
    "--hf-token": "--hf-t",
}  # each with the least that a release took for it
_OLD_BACKEND_VARIABLE = "VLLM_ATTENTION_BACKEND"


def reason_to_leave_out(name: str) -> str | None:
    """For a flag or a variable that clashes with measuring."""
    return next((reason for reason, names in _LEFT_OUT.items() if re.fullmatch(names, name)), None)


def reads_variable(name: str) -> bool:
    """Whether vLLM or a library under it reads this. A deployment's other variables may hold anything."""
    return _READ_BY_THE_SERVER.fullmatch(name) is not None


def chooses_how_it_runs(name: str) -> bool:
    """Whether a cell without this variable could be another server."""
    return name.startswith("VLLM_") and not _ABOUT_ITS_SURROUNDINGS.fullmatch(name)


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
    """Their names are added to `left_out`, under the reason."""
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
    """The flags and variables with which a sweep starts this very server, and what to tell its owner."""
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
        raise UserError("this server spans several machines, and a sweep starts each server on one.")
    pools = flags.get("--runner") == "pooling" or flags.get("--task", "auto") not in ("auto", "generate")
    if pools or flags.get("--convert", "auto") not in ("auto", "none"):
        raise UserError("this server generates no text, which is what attnsweep measures.")
