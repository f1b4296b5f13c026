"""SGLang's arguments, as they were given or as it resolved them, under our names for settings."""

from collections.abc import Callable, Mapping
from typing import Any

from attnsweep.engines.names import dtype
from attnsweep.engines.sglang import names
from attnsweep.schema.evidence import FLASH_ATTN_VERSION, Effective, Evidence

PREFILL_GRAPHS = "prefill_graphs"
DRAFT_BRANCHES = "draft_branches"  # at each token of a draft, so 1 in a chain
_GRAPHS = {"full": "full", "disabled": "off"}


def _switch(value: Any) -> str:
    return "on" if value else "off"


def _unless_disabled(value: Any) -> str:
    return _switch(not value)


_PLAIN: dict[str, tuple[str, Callable[[Any], str]]] = {
    "weights": ("quantization", lambda name: str(name).lower()),
    "load_format": ("load_format", str),
    "torch_compile": ("enable_torch_compile", _switch),
    "async_scheduling": ("disable_overlap_schedule", _unless_disabled),
    "prefix_cache": ("disable_radix_cache", _unless_disabled),
    "prefill_chunk": ("chunked_prefill_size", lambda size: str(max(0, int(size or 0)))),
    "page_size": ("page_size", str),
}
_BACKENDS = ("attention_backend", "prefill_attention_backend", "decode_attention_backend")
ARGUMENTS = (
    *(argument for argument, _ in _PLAIN.values()),
    *_BACKENDS,
    *("dtype", "kv_cache_dtype", "speculative_algorithm", "speculative_eagle_topk"),
    *("speculative_draft_attention_backend", "speculative_draft_model_path", "model_path"),
)


def graphs(backend: str) -> str:
    return _GRAPHS.get(backend, "piecewise")


def settings_of(args: Mapping[str, Any], line: int | None = None, source: str = "") -> Effective:
    """`args` are named with underscores. Those that are missing show nothing."""

    def evidence(value: str, *arguments: str) -> Evidence:
        return Evidence(value, source + ", ".join(f"{a}={args[a]}" for a in arguments if a in args), line)

    found = {name: evidence(spell(args[key]), key) for name, (key, spell) in _PLAIN.items() if key in args}
    for name, key, spell in (("dtype", "dtype", dtype), ("kv_cache", "kv_cache_dtype", names.cache)):
        if args.get(key, "auto") != "auto":
            found[name] = evidence(spell(str(args[key])), key)
    given = [key for key in _BACKENDS if args.get(key)]
    # Prefill and decode may each have a backend of their own.
    phases = [str(args.get(key) or args.get(_BACKENDS[0]) or "") for key in _BACKENDS[1:]]
    if all(phases):
        found["attention"] = evidence("/".join(dict.fromkeys(map(names.backend, phases))), *given)
        if versions := dict.fromkeys(filter(None, map(names.flash_attn_version, phases))):
            found[FLASH_ATTN_VERSION] = evidence("/".join(versions), *given)
    if "speculative_algorithm" in args:
        found["speculation"] = evidence(_method(args), "speculative_algorithm")
    if args.get("speculative_algorithm") and args.get(key := "speculative_eagle_topk"):
        found[DRAFT_BRANCHES] = evidence(str(args[key]), key)
    if _method(args) not in ("off", "ngram"):
        if args.get(key := "speculative_draft_attention_backend"):
            found["draft_attention"] = evidence(names.backend(str(args[key])), key)
        elif "attention" in found:
            found["draft_attention"] = found["attention"]
    return found


def _method(args: Mapping[str, Any]) -> str:
    """A model's own MTP layers run as EAGLE, with no draft model but itself."""
    method = names.method(args.get("speculative_algorithm") and str(args["speculative_algorithm"]))
    is_own = args.get("speculative_draft_model_path") in (None, args.get("model_path"))
    return "mtp" if method == "eagle" and is_own else method
