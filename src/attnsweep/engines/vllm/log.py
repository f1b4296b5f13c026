"""What a vLLM server was asked to run, and what its log shows that it ran."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from attnsweep.engines.evidence import Effective, Evidence, Log

_CONFIG = r"Initializing an? (?:V\d )?LLM engine .*?"
_BACKEND = r"Using (?:AttentionBackendEnum\.)?([A-Z][A-Z_0-9]+) (?:attention )?backend(?:\.| out of)"
_CAPTURED = r"Capturing CUDA graphs \((?:[\w -]+, )?(FULL|PIECEWISE)\): +100%"
_DOWNGRADE = (
    r"setting cudagraph_mode=(\w+)|graphs\. Overriding to (?:CUDAGraphMode\.)?(\w+)"
    r"|Overriding cudagraph_mode to (\w+)"
)
_DTYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32", "fp8_e4m3": "fp8", "float8_e4m3fn": "fp8"}
_GRAPHS = {"NONE": "off", "PIECEWISE": "piecewise"}
_NO_DRAFT_MODEL = ("off", "ngram", "ngram_gpu", "suffix")


def recognises(log: Log) -> bool:
    return log.first(r"LLM engine \(v|non-default args|\bvllm[/.]|vLLM|" + _BACKEND) is not None


def asked_by(args: Mapping[str, Any]) -> dict[str, str]:
    """The settings that vLLM's arguments, named with underscores, ask for."""
    attention = args.get("attention_config") or {}
    compilation = args.get("compilation_config") or {}
    speculative = args.get("speculative_config") or {}
    asked = {}
    if backend := args.get("attention_backend") or attention.get("backend"):
        asked["attention"] = _backend(backend)
    if attention.get("use_trtllm_attention") is False and asked.get("attention") == "flashinfer":
        asked["decode_kernel"] = "flashinfer-native"
    if args.get("kv_cache_dtype", "auto") != "auto":
        asked["kv_cache"] = _dtype(args["kv_cache_dtype"])
    if args.get("quantization"):
        asked["weights"] = str(args["quantization"])
    if args.get("enforce_eager"):
        asked |= {"cuda_graphs": "off", "torch_compile": "off"}
    elif mode := compilation.get("cudagraph_mode"):
        asked["cuda_graphs"] = _graphs(mode)
        if "mode" not in compilation and "optimization_level" not in args:
            asked["torch_compile"] = "on"
    if method := speculative.get("method") or (None if speculative else "off"):
        asked["speculation"] = method
    if method not in _NO_DRAFT_MODEL and (draft := speculative.get("attention_backend") or backend):
        asked["draft_attention"] = _backend(draft)
    for name, flag in (("prefix_cache", "enable_prefix_caching"), ("async_scheduling", "async_scheduling")):
        if isinstance(args.get(flag), bool):
            asked[name] = "on" if args[flag] else "off"
    return asked


def asked_in(log: Log) -> dict[str, str]:
    """What was asked for, from the log's own list of arguments and the configuration it began with."""
    found = log.last(r"non-default args: (.*)")
    text = found.match[1] if found else ""

    def values(*names: str, within: str = text) -> dict[str, Any]:
        given = {
            name: re.search(rf"(?:'{name}': |\b{name}=)(?:'|<\w+\.)?([\w.-]+)", within) for name in names
        }
        words = {name: match[1] for name, match in given.items() if match and match[1] != "None"}
        return {name: {"True": True, "False": False}.get(word, word) for name, word in words.items()}

    nested = re.search(r"'speculative_config': \{[^{}]*\}", text)
    speculative = nested[0] if nested else ""
    flags = ("attention_backend", "kv_cache_dtype", "quantization", "enforce_eager", "enable_prefix_caching")
    args = values(*flags, within=text.replace(speculative, ""))
    args["attention_config"] = values("use_trtllm_attention")
    args["speculative_config"] = values("method", "attention_backend", "model", within=speculative)
    mode = values("cudagraph_mode").get("cudagraph_mode")
    if configured := log.last(_CONFIG + r"cudagraph_mode['=: ]+<CUDAGraphMode\.(\w+)"):
        mode = mode or configured.match[1]
    args["compilation_config"] = {"cudagraph_mode": mode, "mode": None}
    asked = asked_by(args)
    return asked if found else {key: value for key, value in asked.items() if key == "cuda_graphs"}


def effective(log: Log) -> Effective:
    found = {
        "engine_version": log.setting(r"LLM engine \(v([^)]+)\)")
        or log.setting(r"\bversion (\d+\.\d+\.\d\S*)$"),
        "attention": _attention(log),
        "flash_attn_version": log.setting(r"Using FlashAttention version (\d+)"),
        "decode_kernel": log.setting(r"decode_backend=([\w-]+)"),
        "gpu_arch": log.setting(r"decode_backend=.*arch=(\w+)"),
        "dtype": _configured(log, r"dtype=torch\.(\w+)", _dtype),
        "kv_cache": _configured(log, r"kv_cache_dtype=(\w+)", _dtype),
        "kv_capacity_tokens": log.setting(r"KV cache size: ([\d,]+) tokens", lambda n: n.replace(",", "")),
        "weights": _configured(log, r"quantization=([\w-]+)", str.lower),
        "load_format": _configured(log, r"load_format=(?:LoadFormat\.)?(\w+)", str.lower),
        "speculation": _configured(log, r"speculative_config=(?:SpeculativeConfig\(method=')?(\w+)", _method),
        "cuda_graphs": _captured_graphs(log),
        "torch_compile": _torch_compile(log),
        "async_scheduling": log.setting(r"Asynchronous scheduling is (\w+)", _switch),
        "model_runner": _model_runner(log),
        "prefix_cache": _configured(log, r"enable_prefix_caching=(\w+)", _switch),
        "prefill_chunk": log.setting(r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)"),
    }
    settings = {name: evidence for name, evidence in found.items() if evidence}
    if "kv_cache" in settings and settings["kv_cache"].value == "auto":
        settings.pop("kv_cache")
        if dtype := settings.get("dtype"):
            settings["kv_cache"] = Evidence(dtype.value, f"kv_cache_dtype=auto, {dtype.quote}", dtype.line)
    derived = {"kv_scales": _kv_scales(log, settings), "draft_attention": _draft_attention(log, settings)}
    settings |= {name: evidence for name, evidence in derived.items() if evidence}
    if log.first(r"Engine core initialization failed"):
        # Its configuration was logged, but a server that never started ran none of it.
        return {name: evidence for name, evidence in settings.items() if name == "engine_version"}
    return settings


def compilations(log: Log) -> list[str]:
    return [found.match[1] for found in log.find_all(r"(?:compilation|autotun\w+) during inference: (\w+)")]


def last_start(log: Log) -> Log:
    """A restarted container's log holds several servers. Only the last one counts."""
    starts = list(log.find_all(r"non-default args: "))
    return log.after(starts[-1].line.number - 1) if len(starts) > 1 else log


def _configured(log: Log, pattern: str, spell: Callable[[str], str]) -> Evidence | None:
    found = log.last(rf"{_CONFIG}[ ,]({pattern})")
    return found and Evidence(spell(found.match[2]), found.match[1], found.line.number)


def _attention(log: Log) -> Evidence | None:
    if chosen := log.first(_BACKEND):
        return chosen.evidence(_backend(chosen.match[1]))
    # At the default log level, newer releases show the backend only by what its own code logs.
    own_lines = {
        "flash_attn": "Using FlashAttention version",
        "flashinfer": "FlashInfer resolved query dtypes",
    }
    seen = {name: found for name, pattern in own_lines.items() if (found := log.first(pattern))}
    drafts = _configured(log, r"speculative_config=(?:SpeculativeConfig\(method=')?(\w+)", _method)
    if len(seen) == 1 and ("flashinfer" in seen or not drafts or drafts.value in _NO_DRAFT_MODEL):
        name, found = seen.popitem()
        return found.evidence(name)
    return None


def _draft_attention(log: Log, settings: Effective) -> Evidence | None:
    if "speculation" not in settings or settings["speculation"].value in _NO_DRAFT_MODEL:
        return None
    choices = list(log.find_all(_BACKEND))
    other = [found for found in choices if found.match[1] != choices[0].match[1]]
    # Each new choice is logged, so once the draft has loaded, a single name means that both use it.
    if other or (choices and "kv_capacity_tokens" in settings):
        found = (other or choices)[-1]
        return found.evidence(_backend(found.match[1]))
    return None


def _captured_graphs(log: Log) -> Evidence | None:
    """The mode as captured. The configuration goes on saying FULL after a downgrade."""
    captured = {found.match[1]: found for found in log.find_all(_CAPTURED)}
    downgrade = log.last(_DOWNGRADE)
    downgraded_to = _graphs(downgrade.match[downgrade.match.lastindex or 0]) if downgrade else None
    if downgrade and downgraded_to in ("off", "piecewise"):
        return downgrade.evidence(downgraded_to)
    if found := captured.get("FULL"):
        return Evidence("full", found.match[0], found.line.number)
    if (found := captured.get("PIECEWISE")) and log.first("Graph capturing finished"):
        return Evidence("piecewise", found.match[0], found.line.number)
    if found := log.last(r"Cudagraph is disabled under eager mode|Skipping [\w ]*CUDA graph capture"):
        return found.evidence("off")
    configured = _configured(log, r"'cudagraph_mode': <CUDAGraphMode\.(\w+)", _graphs)
    return configured if configured and configured.value == "off" else None  # off can't be upgraded


def _torch_compile(log: Log) -> Evidence | None:
    if found := log.last(r"torch\.compile (?:took|takes|and initial)|Directly load (?:AOT|the) compil"):
        return found.evidence("on")
    mode = _configured(log, r"compilation_config=\{'mode': <CompilationMode\.(\w+)", str)
    return Evidence("off", mode.quote, mode.line) if mode and mode.value == "NONE" else None


def _model_runner(log: Log) -> Evidence | None:
    if found := log.last(r"Using V2 Model Runner|Loading model from scratch"):
        return found.evidence("v2")
    found = log.last(r"using the V1 model runner|Starting to load model ")
    return found and found.evidence("v1")


def _kv_scales(log: Log, settings: Effective) -> Evidence | None:
    if "kv_cache" not in settings or settings["kv_cache"].value != "fp8":
        return None
    if found := log.first(r"Using KV cache scaling factor 1\.0"):
        return found.evidence("none")
    weights = settings.get("weights")
    if weights and weights.value == "none":  # only a quantised checkpoint can carry scales
        return Evidence("none", weights.quote, weights.line)
    # vLLM says this as it reads the k and v scales, and would have warned above had they been absent.
    found = log.first(r"Checkpoint does not provide a q scaling factor|Using uncalibrated q_scale")
    return found and found.evidence("checkpoint")


def _backend(name: str) -> str:
    return name.lower().rpartition(".")[2].replace("triton_attn", "triton")


def _dtype(name: str) -> str:
    return _DTYPES.get(name, name)


def _graphs(mode: str) -> str:
    return _GRAPHS.get(mode.upper(), "full")


def _method(name: str) -> str:
    return "off" if name == "None" else name


def _switch(word: str) -> str:
    return "on" if word in ("enabled", "True") else "off"
