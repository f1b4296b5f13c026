"""The backends and kernels that a vLLM server's log shows for its layers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from attnsweep.engines.names import dtype
from attnsweep.engines.vllm import names, release
from attnsweep.logs.lines import Found, Log
from attnsweep.schema.evidence import FLASH_ATTN_VERSION, MIXED, Effective, Evidence

_TABLE = (
    r"^Backends selected for (?P<model>.*):$"
    r"|^\s*(?P<kind>attention|moe) +\| +\d+ \| (?P<backend>\w+)"
    r"(?: \[(?P<details>[^|]*)\])? *\| (?P<modules>.*)"
)
# The table also calls these attention, though no --attention-backend chooses them.
_OTHER_LAYERS = re.compile(
    r"(?i)mamba|gdn|linear_attn|conv|kda|index|compressor|tail|summary|cache_only|sparse_swa"
)
_ENCODER = re.compile(r"vis(?:ion|ual)|audio|image|speech|\bvit\b|\bvpm\b")
# Two backends give the table another name than the one by which they are chosen.
_CHOSEN_AS = {"FLASH_ATTN": "ROCM_AITER_FA", "AITER_TRITON_MLA": "ROCM_AITER_TRITON_MLA"}
_NATIVE_DECODE = "flashinfer-native"
_XQA_ON_SM12_SINCE = (0, 35)
# CUDA until 0.11 and ROCm until 0.17 describe a backend in words. Each has the name that selects it.
_DESCRIBED = {
    "Flash Attention": "flash_attn",
    "FlashAttention": "flash_attn",
    "FlashAttention-2": "flash_attn",
    "FlashInfer": "flashinfer",
    "XFormers": "xformers",
    "Triton": "triton",
    "Triton Attention": "triton",
    "FlexAttention": "flex_attention",
    "Tree Attention": "tree_attn",
    "BlocksparseFlashAttention": "block_sparse_flash_attn",
    "DualChunkFlashAttention": "dual_chunk_flash_attn",
    "DifferentialFlashAttention": "differential_flash_attn",
    "Torch SDPA": "torch_sdpa",
    "FlashMLA": "flashmla",
    "Sparse MLA": "flashmla_sparse",
    "FlashAttention MLA": "flash_attn_mla",
    "FlashInfer MLA": "flashinfer_mla",
    "Cutlass MLA": "cutlass_mla",
    "Triton MLA": "triton_mla",
    "CPU MLA": "cpu_mla",
    "ROCmFlashAttention": "rocm_flash",
    "Rocm Attention": "rocm_attn",
    "Rocm/Aiter Attention": "rocm_attn",
    "Aiter Flash Attention": "rocm_aiter_fa",
    "Aiter Unified Attention": "rocm_aiter_unified_attn",
    "AITER MLA": "rocm_aiter_mla",
    "AITER TRITON MLA": "rocm_aiter_triton_mla",
}
_BY_WORDS = {words.lower(): name for words, name in _DESCRIBED.items()}
# rocm.py says these in cuda.py's words, and runs AITER's kernels.
_ON_ROCM = {"flash_attn": "rocm_aiter_fa", "flashmla_sparse": "rocm_aiter_mla_sparse"}
# The ends keep out a vision encoder's "backend for ViT model", and MXFP4's "Using Triton backend".
CHOICE = (
    r"Using (?:AttentionBackendEnum\.)?([A-Z][A-Z_0-9]+) (?:attention )?backend(?:\.| out of| \(selected)"
    r"|Overriding with (\w+) out of potential backends"
    rf"|Using ((?i:{'|'.join(map(re.escape, _DESCRIBED))})) backend"
    r"(?:\.|(?<!Triton backend)$|.{0,80} on V1 engine)"
)


class Layers(NamedTuple):
    """A row of the table of backends."""

    kind: str  # "attention", "other" or "moe"
    backend: str
    kv_cache: str | None  # None where it is left to the model's dtype
    found: Found


def tables(log: Log) -> list[list[Layers]]:
    """The target model's table and then the draft's. Releases before 0.35 may log none."""
    by_model: dict[str, list[Layers]] = {}
    rows: list[Layers] = []
    for found in log.find_all(_TABLE):
        if model := found.match["model"]:
            rows = by_model.setdefault(model, [])
        elif not all(map(_ENCODER.search, re.split(r", (?!\d)", found.match["modules"]))):
            rows.append(_layers(found, log))
    return list(by_model.values())


def joined(values: Iterable[str], rows: list[Layers]) -> Evidence | None:
    """One value for all the rows, which names each where they differ."""
    if not rows:
        return None
    cells = (row.found.line.text.rpartition("|")[0].split() for row in rows)
    quote = "; ".join(dict.fromkeys(" ".join(words) for words in cells))
    return Evidence(MIXED.join(sorted(set(values))), quote, rows[0].found.line.number)


def read(log: Log, settings: Effective) -> dict[str, Evidence | None]:
    """`settings` are those of the configuration line, and the cache's capacity."""
    target, *drafts = tables(log) or [[]]
    drafting = "speculation" in settings and names.drafts_with_attention(settings["speculation"].value)
    draft = _of_kind(drafts[0], "attention") if drafts else None
    arch = log.setting(r"decode_backend=.*arch=(\w+)")
    return {
        "attention": _of_kind(target, "attention") or _chosen(log, drafting),
        "other_attention": _of_kind(target, "other"),
        FLASH_ATTN_VERSION: _flash_attn_version(log),
        "prefill_kernel": _prefill_kernel(log, arch.value if arch else ""),
        "decode_kernel": _decode_kernel(log, arch.value if arch else ""),
        "gpu_arch": arch,
        "moe_backend": _of_kind(target, "moe")
        or log.setting(r"Using '?([\w ]{1,80}?)'? \w+ MoE backend", _moe),
        "moe_config": _moe_config(log),
        "draft_attention": (draft or _chosen_for_draft(log, settings)) if drafting else None,
    }


def _layers(found: Found, log: Log) -> Layers:
    kind, name = found.match["kind"], found.match["backend"]
    if kind == "moe":
        return Layers(kind, _moe(name), None, found)
    if name in _CHOSEN_AS and log.first(rf"non-default args: .*\b{_CHOSEN_AS[name]}\b"):
        name = _CHOSEN_AS[name]
    cache = re.search(r"kv_cache=(\w+)", found.match["details"] or "")
    kind = "other" if _OTHER_LAYERS.search(name) else kind
    return Layers(kind, names.backend(name), dtype(cache[1]) if cache else None, found)


def _flash_attn_version(log: Log) -> Evidence | None:
    """Each layer chooses, a draft model's too, and each new choice is logged."""
    chosen = list(log.find_all(r"Using FlashAttention version (\d+)"))
    return chosen[-1].evidence(MIXED.join(sorted({each.match[1] for each in chosen}))) if chosen else None


def _moe(name: str) -> str:
    """0.35 names the class, TritonExperts, where 0.26 says TRITON."""
    return name.replace("Experts", "").replace(" ", "_").lower()


def _moe_config(log: Log) -> Evidence | None:
    """vLLM looks for Triton settings by shape, dtype and card. One shape without them is enough to matter."""
    if found := log.first(r"Using default MoE config"):
        return found.evidence("default")
    found = log.first(r"Using configuration from .* for MoE layer")
    return found and found.evidence("tuned")


def _of_kind(table: list[Layers], kind: str) -> Evidence | None:
    rows = [row for row in table if row.kind == kind]
    return joined((row.backend for row in rows), rows)


def _chosen(log: Log, drafting: bool) -> Evidence | None:
    if chosen := log.first(CHOICE):
        return chosen.evidence(chosen_in(chosen))
    # At the default log level, some releases show the backend only by what its own code logs.
    own_lines = {
        "flash_attn": "Using FlashAttention version",
        "flashinfer": "FlashInfer resolved query dtypes",
    }
    seen = {name: found for name, pattern in own_lines.items() if (found := log.first(pattern))}
    if len(seen) == 1 and ("flashinfer" in seen or not drafting):
        name, found = seen.popitem()
        return found.evidence(name)
    return None


def _chosen_for_draft(log: Log, settings: Effective) -> Evidence | None:
    choices = list(log.find_all(CHOICE))
    other = [found for found in choices if chosen_in(found) != chosen_in(choices[0])]
    # Each new choice is logged, so once the draft has loaded, a single name means that both use it.
    if other or (choices and "kv_capacity_tokens" in settings):
        found = (other or choices)[-1]
        return found.evidence(chosen_in(found))
    return None


def _prefill_kernel(log: Log, arch: str) -> Evidence | None:
    if mla := log.setting(r"Using (\w+) MLA prefill backend", str.lower):
        return mla
    found = log.first(r"Using TRTLLM (?:prefill )?attention \(") if arch.startswith("sm10") else None
    return found.evidence("trtllm-gen") if found else None


def _decode_kernel(log: Log, arch: str) -> Evidence | None:
    """FlashInfer chooses for each group of layers. Its own kernel is a loss only if it had a faster one."""
    choices = {found.match[1]: found for found in log.find_all(r"decode_backend=([\w-]+)")}
    if not choices:
        return None
    evidence = (choices.get(_NATIVE_DECODE) or next(iter(choices.values()))).evidence(
        MIXED.join(sorted(choices))
    )
    too_old = arch.startswith("sm12") and release.is_before(log, _XQA_ON_SM12_SINCE)
    unfit = log.first("XQA decode does not support") or (arch == "sm90" and log.first("kv_cache=nvfp4"))
    return replace(evidence, by_design=_NATIVE_DECODE in choices and bool(too_old or unfit))


def chosen_in(found: Found) -> str:
    """The backend that a match of CHOICE names."""
    selected, override, words = found.match.groups()
    if words is None:
        return names.backend(selected or override)
    name = _BY_WORDS[words.lower()]
    return _ON_ROCM.get(name, name) if "rocm.py" in found.line.source else name
