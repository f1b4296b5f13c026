"""What an SGLang cell asks for, and where its server shows what it ran."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from attnsweep.client.target import CallError, Target
from attnsweep.engines import checkpoint
from attnsweep.engines.names import SIXTEEN_BITS
from attnsweep.engines.parts import EvidenceReader, Needs
from attnsweep.engines.sglang import log as sglang_log
from attnsweep.engines.sglang.failures import WORDINGS
from attnsweep.engines.sglang.flags import serve_flags
from attnsweep.engines.sglang.settings import PREFILL_GRAPHS, graphs, settings_of
from attnsweep.engines.verify import cache_losses
from attnsweep.schema.evidence import Effective, Evidence, Severity
from attnsweep.schema.notes import Note, note
from attnsweep.schema.suite import Setup

NEWEST = (0, 5, 23)  # that attnsweep was tested with
# Its own metrics give acceptance only as a recent mean, so attnsweep's plugin counts the drafts.
_COUNTERS = {
    **{name: [f"attnsweep:sglang_{name}_total"] for name in ("drafts", "draft_tokens", "accepted_tokens")},
    "cache_hit_tokens": ["sglang:cached_tokens_total"],
    "preemptions": ["sglang:num_retracted_requests_total"],
}
_ONLY_SHOWN = ("dtype", "load_format", "prefill_chunk", "page_size")  # it may rightly choose otherwise


def _asked(setup: Setup, needs: Needs) -> dict[str, str]:
    flags, options = serve_flags(setup, needs), setup.options
    asked = asked_by_flags({"--disable-radix-cache": False} | flags)
    if (cache := checkpoint.dtypes(setup, needs)[0]) in SIXTEEN_BITS:  # whose flag may be `auto`
        asked["kv_cache"] = cache
    if options.get("weights") == "bf16":
        asked["weights"] = "none"
    if options.get("cuda_graphs") == "on":
        asked |= {"cuda_graphs": "full", PREFILL_GRAPHS: "on"}
    return asked


def asked_by_flags(flags: Mapping[str, Any]) -> dict[str, str]:
    args = {flag.lstrip("-").replace("-", "_"): value for flag, value in flags.items()}
    args = {name: value for name, value in args.items() if name not in _ONLY_SHOWN}
    if branches := args.get("speculative_ngram_max_bfs_breadth"):
        args["speculative_eagle_topk"] = branches
    asked = {name: each.value for name, each in settings_of({"speculative_algorithm": None} | args).items()}
    if args.get("disable_cuda_graph") or (
        args.get("disable_decode_cuda_graph") and args.get("disable_prefill_cuda_graph")
    ):
        asked["cuda_graphs"] = "off"
    elif (backend := args.get("cuda_graph_backend_decode", "disabled")) != "disabled":
        asked["cuda_graphs"] = graphs(backend)
    return asked


def _read_server(target: Target) -> Effective:
    """Its scheduler's own arguments. They can't show that a graph was captured, which the log does."""
    try:
        page = dict(target.call_json("/server_info", timeout_s=20))
        found = settings_of(page | next(iter(page.get("internal_states", [])), {}), source="/server_info: ")
        return found | {"engine_version": Evidence(str(page["version"]), f"/server_info: {page['version']}")}
    except (CallError, LookupError, TypeError, ValueError):
        return {}


def _zeros(page: str) -> tuple[str, ...]:
    """It lists a counter only once that has risen."""
    return ("cache_hit_tokens", "preemptions") if "sglang:generation_tokens_total" in page else ()


def _read_metrics(page: str) -> Effective:
    found = re.search(r"(?m)^sglang:page_size\b.* ([1-9]\d*)(?:\.0)?$", page)
    return {"page_size": Evidence(found[1], f"/metrics: page_size={found[1]}")} if found else {}


def _excuse(setting: str, wanted: str, ran: str) -> tuple[Severity, str] | None:
    if setting == PREFILL_GRAPHS:
        return "note", "SGLang does without them for some models and settings. Decode is not affected."
    if setting == "cuda_graphs" and wanted != "off":
        return "degraded", "The backend can't capture this configuration."
    return None


def _caveats(ran: Mapping[str, str], versions: Mapping[str, str]) -> Iterator[Note]:
    version = ran.get("engine_version", "")
    if tuple(map(int, re.findall(r"\d{1,9}", version)[:3])) > NEWEST:
        yield note("untested_release", f"SGLang {version}", newest=".".join(map(str, NEWEST)))
    if ran.get("attention") == "flashinfer":
        yield note("sglang_flashinfer")
    if ran.get("speculation") == "ngram" and ran.get("load_format") != "dummy":
        yield note("sglang_ngram")


EVIDENCE = EvidenceReader(
    asked=_asked,
    read_log=sglang_log.effective,
    read_server=_read_server,
    compilations=sglang_log.compilations,
    flag_effects={
        "--chunked-prefill-size": "prefill_chunk",
        "--max-running-requests": "max_num_seqs",
        **dict.fromkeys(("--max-total-tokens", "--mem-fraction-static"), "kv_capacity_tokens"),
    },
    wordings=WORDINGS,
    counters=_COUNTERS,
    zeros=_zeros,
    read_metrics=_read_metrics,
    caveats=_caveats,
    excuse=_excuse,
    silent_losses=cache_losses,
    own_setting=PREFILL_GRAPHS,
    recognises=sglang_log.recognises,
    shows_start=sglang_log.shows_start,
    last_start=sglang_log.last_start,
    asked_in=sglang_log.asked_in,
)
