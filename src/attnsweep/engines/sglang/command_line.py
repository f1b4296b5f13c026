"""SGLang's command line, and its --config file, as its parser reads them: each flag in one spelling."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attnsweep.base.shell import flag_name, scalar
from attnsweep.engines.parts import Start
from attnsweep.engines.wrapping import Given, flags_among

CONFIG_FLAG, MODEL_FLAG = "--config", "--model-path"
BACKEND_FLAGS = ("--attention-backend", "--prefill-attention-backend", "--decode-attention-backend")
_FLAG = re.compile(r"--[A-Za-z]")
# The flags that attnsweep sets or reads, each with its other names.
_KNOWN = {
    MODEL_FLAG: ("--model",),
    "--tp-size": ("--tensor-parallel-size", "--tp"),
    "--pp-size": ("--pipeline-parallel-size", "--pp"),
    "--dp-size": ("--data-parallel-size", "--dp"),
    "--speculative-draft-model-path": ("--speculative-draft-model",),
    **dict.fromkeys(
        (
            *("--host", "--port", "--served-model-name", "--api-key", "--admin-api-key", "--tokenizer-path"),
            *BACKEND_FLAGS,
            *("--kv-cache-dtype", "--dtype", "--quantization", "--load-format", "--revision"),
            *("--context-length", "--chunked-prefill-size", "--max-running-requests", "--max-total-tokens"),
            *("--mem-fraction-static", "--disable-radix-cache", "--json-model-override-args"),
            *("--speculative-algorithm", "--speculative-num-steps", "--speculative-num-draft-tokens"),
            *("--speculative-eagle-topk", "--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"),
        ),
        (),
    ),
}
_SPELLINGS = {spelling: flag for flag, others in _KNOWN.items() for spelling in (flag, *others)}
_SWITCH = re.compile(r"--(?:enable|disable|no|trust|skip|allow-auto)-.*|--log-requests")
_LIST = re.compile(
    r"--(?:cuda-graph-bs.*|lora-(?:paths|target-modules)|bucket-.*|.*-buckets|numa-node|gc-threshold)"
)
# Only these have a --no- form. Any other switch is off unless it is given.
_HAS_A_NEGATIVE = re.compile(
    r"--(?:allow-local-media-files|allow-private-media-hosts|dcp-replicate-q-proj|dllm-fdfo"
    r"|enable-decoder-swa-bounded-replay|enable-dsa-fused-indexer|enable-flashmla-prefill-token-packing"
    r"|enable-fused-qk-norm-rope|enable-megamoe-for-layernorm-sp|enable-tf32-matmul"
    r"|enable-tp-lm-head-all-to-all|experts-shared-outer-loras|lora-strict-loading|mm-enable-dp-encoder"
    r"|ple-offload-embedding|speculative-enable-w4a4-mxfp4-megamoe)"
)


def canonical(spelling: str) -> str:
    """Its parser takes the start of a flag's name for the whole."""
    spelling = flag_name(spelling)
    meant = {flag for each, flag in _SPELLINGS.items() if each.startswith(spelling)}
    return _SPELLINGS.get(spelling) or (meant.pop() if len(meant) == 1 else spelling)


def folded(args: Mapping[str, Any]) -> dict[str, Any]:
    """None takes a flag away."""
    flags = {canonical(flag): value for flag, value in args.items()}
    return {flag: value for flag, value in flags.items() if value is not None}


def spoken(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Less those that are given by leaving them out."""
    return {
        flag: value
        for flag, value in flags.items()
        if value is not None and (value is not False or _HAS_A_NEGATIVE.fullmatch(flag))
    }


def find_start(words: Sequence[str]) -> Start | None:
    """Where these words start an SGLang server, behind any wrappers."""
    for at, word in enumerate(words):
        if PurePath(word).name == "sglang" and list(words[at + 1 : at + 2]) == ["serve"]:
            return Start("sglang", list(words[:at]), word, list(words[at + 2 :]))
        if word == "sglang.launch_server":
            return Start("sglang", list(words[:at]), word, list(words[at + 1 :]))
    return None


def read_arguments(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags, and the words that belong to no flag, such as the model."""
    found, loose = flags_among(words, _flag_in, _takes)
    return {flag: _value(given) for flag, given in found}, loose


def _flag_in(word: str) -> tuple[str, str | None] | None:
    key, equals, text = word.partition("=")
    return (canonical(key), text if equals else None) if _FLAG.match(word) else None


def _takes(flag: str) -> str:
    return "nothing" if _SWITCH.fullmatch(flag) else "list" if _LIST.fullmatch(flag) else "value"


def lacks_its_value(flag: str, value: Any) -> bool:
    return value is True and flag in _KNOWN and not _SWITCH.fullmatch(flag)


def config_flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that a --config file's settings stand for."""
    return spoken(folded({key: value for key, value in settings.items() if value != []}))


def _value(given: Given) -> Any:
    if not isinstance(given, str):
        return True if given is None else list(map(scalar, given))
    with contextlib.suppress(ValueError):
        if isinstance(mapping := json.loads(given), dict):
            return mapping
    return scalar(given)
