"""What an SGLang server's log shows that it ran."""

import re
from typing import Any

from attnsweep.engines.names import SIXTEEN_BITS
from attnsweep.engines.sglang import names
from attnsweep.engines.sglang.failures import WORDINGS
from attnsweep.engines.sglang.settings import ARGUMENTS, PREFILL_GRAPHS, graphs, settings_of
from attnsweep.logs.failures import latest_start
from attnsweep.logs.lines import Found, Log
from attnsweep.logs.wordings import with_common
from attnsweep.schema.evidence import FLASH_ATTN, Effective, Evidence

_ARGUMENTS = r"server_args=(?:\{'|ServerArgs\().*"
_TO_TRITON = r"FlashAttention3 only supports fp8_e4m3 .*Setting attention backend to triton"
_CACHE = r"KV Cache (?:is allocated|VA upper bound)\. dtype: torch\.(\w+)"
_SIZES = r"max_total_num_tokens=(\d+), .*?max_running_requests=(\d+)"
_WORDS = {"True": True, "False": False, "None": None}


def shows_start(log: Log) -> bool:
    return log.first(_ARGUMENTS) is not None


def recognises(log: Log) -> bool:
    own = r"The server is fired up|\bsglang[/.](?:srt|launch_server)|batch[.,] #(?:new-seq|running-req)"
    return log.first(f"{_ARGUMENTS}|{own}|sglang serve: error") is not None


def last_start(log: Log) -> Log:
    """Each begins with its arguments, or with a fallback that it announces just before them."""
    firsts = []
    for found in list(log.find_all(_ARGUMENTS))[1:]:
        near = log.after(found.line.number - 20).before(found.line.number).last(_TO_TRITON)
        firsts.append((near or found).line.number)
    return latest_start(log, firsts, with_common(WORDINGS))


def asked_in(log: Log) -> dict[str, str]:
    """It logs its arguments only as it resolved them, so what was asked shows only where it says so."""
    return {"attention": FLASH_ATTN} if log.first(_TO_TRITON) else {}


def effective(log: Log) -> Effective:
    logged = log.last(_ARGUMENTS)
    found = settings_of(_arguments(logged), logged.line.number) if logged else {}
    if fallback := log.first(_TO_TRITON):
        found["attention"] = fallback.evidence("triton")
    if sizes := log.last(_SIZES):
        found |= {"kv_capacity_tokens": sizes.evidence(sizes.match[1])}
        found |= {"max_num_seqs": sizes.evidence(sizes.match[2])}
    if loaded := log.first(r"Load weight end\..* quant=([\w-]+)"):  # a checkpoint's own is no argument
        found["weights"] = loaded.evidence(loaded.match[1].lower())
    return found | _cache(log, found) | _graphs(log, logged)


def compilations(log: Log) -> list[str]:
    ready = log.last("The server is fired up")
    serving = log.after(ready.line.number) if ready else log
    said = serving.find_all(r"Triton kernel '(\w+)' took .* to compile after|Building JIT module (\w+)")
    return [found.match[1] or found.match[2] for found in said]


def _arguments(logged: Found) -> dict[str, Any]:
    """A dictionary, or in older releases a dataclass."""
    found = {}
    for name in ARGUMENTS:
        if given := re.search(
            rf"[{{( ](?:'{name}': |{name}=)(?:'([^']*)'|(True|False|None)|(-?\d+))", logged.match[0]
        ):
            found[name] = (
                given[1] if given[1] is not None else _WORDS[given[2]] if given[2] else int(given[3])
            )
    return found


def _cache(log: Log, settings: Effective) -> Effective:
    """The first is the target's. A format with block scales is stored in a dtype of another name."""
    named, found = settings.get("kv_cache"), {}
    allocated = log.first(_CACHE)
    if allocated and (not named or named.value in (*SIXTEEN_BITS, "fp8", "fp8_e5m2")):
        found["kv_cache"] = allocated.evidence(names.cache(allocated.match[1]))
    # It says that it has no scales even where a quantised checkpoint carries them.
    is_unquantised = "weights" in settings and settings["weights"].value == "none"
    if loaded := log.first("Loaded KV cache scaling factors"):
        found["kv_scales"] = loaded.evidence("checkpoint")
    elif (lacking := log.first("Using FP8 KV cache but no scaling factors")) and is_unquantised:
        found["kv_scales"] = lacking.evidence("none")
    return found


def _graphs(log: Log, logged: Found | None) -> Effective:
    """As captured. A log that ends before its capture does shows nothing."""
    decode = _captured(log, "target decode CUDA|target verify CUDA|cuda")
    prefill = _captured(log, "target prefill CUDA")
    found = {}
    if prefill:
        found[PREFILL_GRAPHS] = prefill.evidence("on")
    elif dropped := log.first(r"Disable (?:target )?prefill CUDA graph|[Dd]isabling prefill CUDA graph"):
        found[PREFILL_GRAPHS] = dropped.evidence("off")
    disabled = logged and re.search(
        r"'decode': \{'backend': 'disabled'|disable_cuda_graph=True", logged.match[0]
    )
    if decode:
        found["cuda_graphs"] = decode.evidence(graphs((decode.match[1] or "full").lower()))
    elif logged and disabled:
        found["cuda_graphs"] = Evidence("prefill only" if prefill else "off", disabled[0], logged.line.number)
    return found


def _captured(log: Log, kinds: str) -> Found | None:
    capture = rf"Capture (?:{kinds}) graph"
    begun = log.first(rf"{capture} begin\.(?: backend=(?:Backend\.)?(\w+))?")
    return begun if begun and log.first(f"{capture} end") else None
