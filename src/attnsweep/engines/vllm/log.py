"""What a vLLM server was asked to run, and what its log shows that it ran."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from attnsweep.engines.names import dtype
from attnsweep.engines.vllm import backends, kv_cache, names, release
from attnsweep.engines.vllm.backends import CHOICE
from attnsweep.engines.vllm.failures import WORDINGS
from attnsweep.logs.failures import latest_start
from attnsweep.logs.lines import Log
from attnsweep.logs.wordings import with_common
from attnsweep.schema.evidence import FLASH_ATTN, FLASH_ATTN_VERSION, Effective, Evidence

_CONFIG = r"Initializing an? (?:V\d )?LLM engine (?:(?!Initializing).)*?"
_CAPTURED = r"Capturing CUDA graphs \((?:[\w -]+, )?(FULL|PIECEWISE)\): +100%"
_DOWNGRADE = (
    r"setting cudagraph_mode=(\w+)|graphs\. Overriding to (?:CUDAGraphMode\.)?(\w+)"
    r"|Overriding cudagraph_mode to (\w+)"
)
_FRONTEND = r"Frontend selection: frontend=(\w+)"
_GRAPHS = {"NONE": "off", "PIECEWISE": "piecewise"}
_NOT_COMPILABLE = (
    r"Auto-enabling VLLM_USE_BREAKABLE_CUDAGRAPH|VLLM_USE_BREAKABLE_CUDAGRAPH is set"
    r"|'use_breakable_cudagraph': True|`torch\.compile` is turned on, but the model \S+ does not support it"
)
_BOUND = r"Launching \w+ subprocess .* with numactl|Binding \w+ subprocess"
_UNBOUND = r"starting unbound|NUMA binding will be ineffective|without NUMA binding|back to 'no binding'"


def recognises(log: Log) -> bool:
    in_its_format = any(".py:" in line.source for line in log.lines)
    return in_its_format or bool(log.first(rf"LLM engine \(v|non-default args|\bvllm[/.]|vLLM|{CHOICE}"))


def is_a_servers(log: Log) -> bool:
    """Stricter than `recognises`, which a mere mention satisfies."""
    return log.first(r"LLM engine \(v|non-default args: ") is not None


def asked_by(args: Mapping[str, Any]) -> dict[str, str]:
    """The settings that vLLM's arguments, named with underscores, ask for."""
    attention = args.get("attention_config") or {}
    compilation = args.get("compilation_config") or {}
    speculative = args.get("speculative_config") or {}
    asked: dict[str, str] = {}
    if backend := args.get("attention_backend") or attention.get("backend"):
        runs, settings = names.resolved_backend(backend)
        asked |= ({"attention": runs} if runs else {}) | settings
    # Other backends ignore the version, or don't say which they use.
    if attention.get(FLASH_ATTN_VERSION) and asked.get("attention", FLASH_ATTN) == FLASH_ATTN:
        asked[FLASH_ATTN_VERSION] = str(attention[FLASH_ATTN_VERSION])
    if attention.get("use_trtllm_attention") is False and asked.get("attention") == "flashinfer":
        asked["decode_kernel"] = "flashinfer-native"
    if args.get("kv_cache_dtype", "auto") != "auto":
        asked["kv_cache"] = dtype(args["kv_cache_dtype"])
    if args.get("quantization"):
        asked["weights"] = str(args["quantization"])
    if args.get("enforce_eager"):
        asked |= {"cuda_graphs": "off", "torch_compile": "off"}
    elif mode := compilation.get("cudagraph_mode"):
        asked["cuda_graphs"] = _graphs(mode)
        if "mode" not in compilation and "optimization_level" not in args:
            asked["torch_compile"] = "on"
    if method := speculative.get("method") or (None if speculative else "off"):
        asked["speculation"] = names.method(method)
    draft = speculative.get("attention_backend") or backend
    if names.drafts_with_attention(method) and draft and (runs := names.resolved_backend(draft)[0]):
        asked["draft_attention"] = runs
    for name, flag in (("prefix_cache", "enable_prefix_caching"), ("async_scheduling", "async_scheduling")):
        if isinstance(args.get(flag), bool):
            asked[name] = "on" if args[flag] else "off"
    if args.get("numa_bind") is True:
        asked["numa_binding"] = "on"
    return asked


def asked_in(log: Log) -> dict[str, str]:
    """What was asked for, from the log's own list of arguments and the configuration it began with."""
    found = log.last(r"non-default args: (.*)")
    text = found.match[1] if found else ""

    def values(*keys: str, within: str = text) -> dict[str, Any]:
        given = {name: re.search(rf"(?:'{name}': |\b{name}=)(?:'|<\w+\.)?([\w.-]+)", within) for name in keys}
        words = {name: match[1] for name, match in given.items() if match and match[1] != "None"}
        return {name: {"True": True, "False": False}.get(word, word) for name, word in words.items()}

    nested = re.search(r"'speculative_config': \{[^{}]*\}", text)
    speculative = nested[0] if nested else ""
    flags = ("attention_backend", "kv_cache_dtype", "quantization", "enforce_eager", "enable_prefix_caching")
    args = values(*flags, within=text.replace(speculative, ""))
    args["attention_config"] = values("use_trtllm_attention", FLASH_ATTN_VERSION)
    args["speculative_config"] = values("method", "attention_backend", "model", within=speculative)
    mode = values("cudagraph_mode").get("cudagraph_mode")
    if configured := log.last(_CONFIG + r"cudagraph_mode['=: ]+<CUDAGraphMode\.(\w+)"):
        mode = mode or configured.match[1]
    args["compilation_config"] = {"cudagraph_mode": mode, "mode": None}
    asked = asked_by(args)
    return asked if found else {key: value for key, value in asked.items() if key == "cuda_graphs"}


def effective(log: Log) -> Effective:
    found = {
        "engine_version": release.version(log),
        "dtype": _configured(log, r"dtype=torch\.(\w+)", dtype),
        "kv_cache": _configured(log, r"kv_cache_dtype=(\w+)", dtype),
        "kv_capacity_tokens": log.setting(r"KV cache size: ([\d,]+) tokens", lambda n: n.replace(",", "")),
        "weights": _configured(log, r"quantization=([\w-]+)", str.lower),
        "load_format": _configured(log, r"load_format=(?:LoadFormat\.)?(\w+)", str.lower),
        "speculation": _speculation(log),
        "cuda_graphs": _captured_graphs(log),
        "torch_compile": _torch_compile(log),
        "async_scheduling": log.setting(r"Asynchronous scheduling is (\w+)", _switch),
        "frontend": log.setting(_FRONTEND),
        "model_runner": _model_runner(log),
        "numa_binding": _numa_binding(log),
        "prefix_cache": _configured(log, r"enable_prefix_caching=(\w+)", _switch),
        "prefill_chunk": log.setting(r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)"),
    }
    settings = {name: evidence for name, evidence in found.items() if evidence}
    version = {"engine_version": found["engine_version"]}
    ran = version | backends.read(log, settings) | found | kv_cache.read(log, settings)
    if log.first(r"Engine core initialization failed|Engine process failed to start"):
        # It may have chosen a backend, but it ran none of the configuration that it logged.
        ran = version | {"attention": ran["attention"]}
    return {name: evidence for name, evidence in ran.items() if evidence}


def compilations(log: Log) -> list[str]:
    watched = log.find_all(r"(?:compilation|autotun\w+) during inference: (\S+?)\.?(?: |$)")
    # vLLM's monitor doesn't see FlashInfer's builds, which are as they should be until the server is up.
    ready = log.last(r"Starting vLLM (?:API )?server|Application startup complete")
    built = (log.after(ready.line.number) if ready else log).find_all(r"Building JIT module (\w+)")
    return [found.match[1] for found in (*watched, *built)]


def last_start(log: Log) -> Log:
    """A restarted container's log holds several servers, each from the first line that all of them have."""
    frontends, banners, arguments = (
        [found.line.number for found in log.find_all(pattern)]
        for pattern in (_FRONTEND, release.BANNER, r"non-default args: ")
    )
    count = len(arguments or banners)
    numbers = next(each for each in (frontends, banners, arguments) if len(each) == count)[1:]
    return latest_start(log, numbers, with_common(WORDINGS))


def _configured(log: Log, pattern: str, spell: Callable[[str], str]) -> Evidence | None:
    found = log.last(rf"{_CONFIG}[ ,]({pattern})")
    return found and Evidence(spell(found.match[2]), found.match[1], found.line.number)


def _speculation(log: Log) -> Evidence | None:
    drafter = r"speculative_config=SpeculativeConfig\(draft_model='([^']*)"  # the V0 engine names no method
    if found := _configured(log, drafter, lambda model: "ngram" if model == "[ngram]" else "draft_model"):
        return found
    return _configured(log, r"speculative_config=(?:SpeculativeConfig\(method=')?(\w+)", names.method)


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
    return configured if configured and configured.value == "off" else _eager(log)  # off can't be upgraded


def _torch_compile(log: Log) -> Evidence | None:
    if found := log.last(r"torch\.compile (?:took|takes|and initial)|Directly load (?:AOT|the) compil"):
        return found.evidence("on")
    # Many hybrid and MLA models are not written for torch.compile, and capture their graphs without it.
    if found := log.first(_NOT_COMPILABLE):
        return replace(found.evidence("off"), by_design=True)
    mode = _configured(log, r"compilation_config=\{'mode': <CompilationMode\.(\w+)", str)
    return Evidence("off", mode.quote, mode.line) if mode and mode.value == "NONE" else _eager(log)


def _eager(log: Log) -> Evidence | None:
    """Older releases show no more than the flag."""
    return _configured(log, r"enforce_eager=(True)", lambda _: "off")


def _model_runner(log: Log) -> Evidence | None:
    if found := log.last(r"Using V2 Model Runner"):
        return found.evidence("v2")
    if found := log.last(r"Initializing (?:an|a V0) LLM engine \(v[^)]*\)"):
        return found.evidence("v0")
    if found := log.last(r"using the V1 model runner|Starting to load model "):
        return found.evidence("v1")
    found = log.last(r"Loading model from scratch")  # which V1's runner says too, before 0.12
    is_v1 = found and ("gpu_model_runner" in found.line.source or release.is_before(log, (0, 12)))
    return found and found.evidence("v1" if is_v1 else "v2")


def _numa_binding(log: Log) -> Evidence | None:
    """Only a process that vLLM spawns is bound. It may announce a binding and then warn that it is void."""
    if found := log.last(_UNBOUND):
        return found.evidence("off")
    found = log.last(_BOUND)
    return found and found.evidence("on")


def _graphs(mode: str) -> str:
    return _GRAPHS.get(mode.upper(), "full")


def _switch(word: str) -> str:
    return "on" if word in ("enabled", "True") else "off"
