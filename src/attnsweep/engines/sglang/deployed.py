"""A deployed SGLang server as a sweep can measure it, and the changes that are worth trying on it."""

from collections.abc import Iterator
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines import deploying
from attnsweep.engines.deploying import Card, Deploying, Flags, Suggestion
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.engines.sglang import command_line, names
from attnsweep.engines.sglang.flags import GRAPH_FLAGS, SET_BY_SWEEPS
from attnsweep.schema.suite import Setup

_LEFT_OUT = {
    deploying.ON_LOOPBACK: (
        r"--(?:host|port|nccl-port|served-model-name|model-type|fastapi-root-path|ssl-.*|enable-ssl-refresh)"
        r"|SGLANG_(?:HOST_IP|PORT)"
    ),
    deploying.NEEDS_NO_KEY: r"--(?:admin-)?api-key",
    deploying.IS_READ: r"--(?:log-level|enable-metrics|enable-cache-report)|SGLANG_LOGGING_CONFIG_PATH",
    deploying.REACHES_OTHERS: r"--(?:enable-trace|otlp-traces-endpoint|kv-events-config)",
}
_HOPPER, _BLACKWELL = 9, 10
_SMALL_CHUNK, _USUAL_CHUNK = 2048, 8192


def _as_deployed(flags: Flags, env: dict[str, str]) -> tuple[Flags, dict[str, str], list[str]]:
    if flags.get("--nnodes", 1) != 1:
        raise UserError(deploying.SPANS_MACHINES)
    if flags.get("--is-embedding"):
        raise UserError(deploying.GIVES_NO_TEXT)
    if flags.get("--disaggregation-mode", "null") != "null":
        raise UserError(
            "this server only prefills or only decodes. Measure its router as `engine: endpoint`."
        )
    remarks = []
    if "--hicache-storage-backend" in flags:
        remarks.append(
            "Kept --hicache-storage-backend. Check that it reaches no cache that your users share."
        )
    return flags | {flag: LEFT_TO_ENGINE for flag in SET_BY_SWEEPS if flag not in flags}, env, remarks


def _suggestions(setup: Setup, card: Card | None) -> list[Suggestion]:
    kinds = (_graphs, _attention, deploying.other_kv_cache, _drafts, _chunk)
    return [found for suggest in kinds for found in suggest(setup, card)]


def _exclusions(axes: dict[str, Any], card: Card | None) -> list[dict[str, str]]:
    """It would run Triton under FlashAttention's name. The deployment's own cell is never among them."""
    backends, caches = axes.get("attention", []), axes.get("kv_cache", [])
    pair = ("flash_attn", "fp8_e5m2")
    is_listed = pair[0] in backends and pair[1] in caches and (backends[0], caches[0]) != pair
    return [{"attention": pair[0], "kv_cache": pair[1]}] if is_listed else []


def _graphs(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    for flag in filter(setup.args.get, ("--disable-cuda-graph", *GRAPH_FLAGS["off"])):
        yield Suggestion(flag, [True, None], "CUDA graphs save CPU overhead in each step", flag)


def _attention(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    if setup.args.keys() & {"--prefill-attention-backend", "--decode-attention-backend"}:
        return
    given = str(setup.args.get("--attention-backend", "auto"))
    own = "flash_attn4" if given == "fa4" else names.backend(given)
    # What it picks by itself, then its rival.
    rivals = {_HOPPER: ("flash_attn", "flashinfer"), _BLACKWELL: ("trtllm_mha", "flashinfer")}
    others = rivals.get(card.capability[0] if card else _HOPPER, ("flashinfer", "triton"))
    values = list(dict.fromkeys([own, *(others[1:] if own == "auto" else others)]))
    why = "auto is SGLang's choice, which the report names" if own == "auto" else "the attention kernels"
    yield Suggestion("attention", values, why, "--attention-backend")


def _drafts(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    if "--speculative-algorithm" in setup.args:
        yield Suggestion("speculation", ["auto", "off"], "drafts pay less as the server fills")
    else:
        why = "if replies repeat each other; needs your own traffic"
        yield Suggestion("speculation", ["auto", "ngram"], why, optional=True)


def _chunk(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    """Its own choice follows the card's memory, and is small on a small card."""
    own = setup.args.get(flag := "--chunked-prefill-size")
    is_small = 0 < own <= _SMALL_CHUNK if isinstance(own, int) else card and card.memory_bytes < 20 << 30
    other = _USUAL_CHUNK if is_small else _SMALL_CHUNK
    yield Suggestion(flag, [own, other], "how many tokens of prompts a step reads", flag)


DEPLOYING = Deploying(
    title="SGLang",
    find_start=command_line.find_start,
    read_arguments=command_line.read_arguments,
    lacks_its_value=command_line.lacks_its_value,
    model_flag=command_line.MODEL_FLAG,
    config_flag=command_line.CONFIG_FLAG,
    config_flags=command_line.config_flags,
    variable_prefixes=("SGLANG_", "SGL_"),
    left_out=_LEFT_OUT,
    set_by_sweeps=SET_BY_SWEEPS,
    as_deployed=_as_deployed,
    suggestions=_suggestions,
    exclusions=_exclusions,
    unreadable_log=r"(?m)^[^#\n]{0,200}\] server_args=",
)
