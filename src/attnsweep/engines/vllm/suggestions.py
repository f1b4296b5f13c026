"""The changes that are worth trying on a deployed vLLM server."""

import contextlib
from collections.abc import Iterator
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines import checkpoint
from attnsweep.engines.deploying import Card, Suggestion, other_kv_cache
from attnsweep.engines.vllm import defaults, memory, names
from attnsweep.schema.suite import Setup

_HOPPER, _BLACKWELL, _ADA = 9, 10, (8, 9)
_USUAL_SEQUENCES = 256
_ROOM_FOR_TOKENS = 65_536
# By compute capability: what vLLM picks by itself, then its rival.
_Rivals = dict[int | None, tuple[str, ...]]
_BACKENDS: _Rivals = {_BLACKWELL: ("flashinfer", "flash_attn"), None: ("flash_attn", "flashinfer")}
_MLA_BACKENDS: _Rivals = {
    None: (),
    _BLACKWELL: ("flashinfer_mla", "cutlass_mla"),
    _HOPPER: ("flash_attn_mla", "flashmla"),
}


def suggestions(setup: Setup, card: Card | None) -> list[Suggestion]:
    """The likeliest gains first."""
    return [
        found
        for suggest in (_graphs, _attention, other_kv_cache, _cards, _drafts, _batch, _weights)
        for found in suggest(setup, card)
    ]


def exclusions(axes: dict[str, Any], card: Card | None) -> list[dict[str, str]]:
    """Cells that vLLM would refuse on this card. The deployment's own cell is never among them."""
    backends, caches = axes.get("attention", []), axes.get("kv_cache", [])
    has_fp8_path = card is None or card.capability[0] in (_HOPPER, _BLACKWELL)
    return [
        {"attention": "flash_attn", "kv_cache": cache}
        for cache in (caches if "flash_attn" in backends else [])
        if cache == "fp8_e5m2" or (cache.startswith("fp8") and not has_fp8_path)
        if (backends[0], caches[0]) != ("flash_attn", cache)
    ]


def _graphs(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    if setup.args.get("--enforce-eager"):
        why = "eager mode gives up CUDA graphs and torch.compile"
        yield Suggestion("--enforce-eager", [True, None], why, "--enforce-eager")


def _attention(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    if "backend" in setup.args.get("--attention-config", {}):
        return
    own, table = names.backend(str(setup.args.get("--attention-backend", "auto"))), _BACKENDS
    with contextlib.suppress(UserError):
        table = _MLA_BACKENDS if checkpoint.size(setup).latent_size else table
    others = table.get(card.capability[0] if card else _HOPPER, table[None])
    if len(values := list(dict.fromkeys([own, *(others[1:] if own == "auto" else others)]))) > 1:
        why = "auto is vLLM's choice, which the report names" if own == "auto" else "the attention kernels"
        yield Suggestion("attention", values, why, "--attention-backend")


def _cards(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    flag = "--tensor-parallel-size"
    if not isinstance(own := setup.args.get(flag), int) or own % 2:
        return
    fits = None
    with contextlib.suppress(UserError):
        half = memory.footprint(Setup(model=setup.model, args=setup.args | {flag: own // 2}))
        fits = card and half.room_bytes(card.memory_bytes) > half.cache_bytes(_ROOM_FOR_TOKENS)
    if fits is not False:
        why = "smaller replicas often cost less a token" + ("" if fits else ", if the model fits")
        yield Suggestion(flag, [own, own // 2], why, flag, optional=not fits)


def _drafts(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    flag, field = "--speculative-config", "num_speculative_tokens"
    if isinstance(own := setup.args.get(flag, {}).get(field), int):
        other = own + 2 if own < 4 else own - 2
        variants = {own: {}, other: {"args": {f"{flag[2:]}.{field}": other}}}
        named = {str(tokens): variant for tokens, variant in variants.items()}
        why = "drafts pay less as the server fills"
        yield Suggestion("draft_tokens", named | {"off": {"args": {flag[2:]: None}}}, why)
    elif flag in setup.args or "--spec-method" in setup.args or "--spec-model" in setup.args:
        yield Suggestion("speculation", ["auto", "off"], "drafts pay less as the server fills")
    else:
        with contextlib.suppress(UserError):
            if checkpoint.config(setup).get("num_nextn_predict_layers"):
                mtp = {"method": "mtp", "tokens": 1}
                yield Suggestion("speculation", ["auto", mtp], "with the model's own head", optional=True)
                return
        why = "if replies quote their prompts; needs your own traffic"
        yield Suggestion("speculation", ["auto", "ngram"], why, optional=True)


def _batch(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    sequences, own = setup.args.get("--max-num-seqs"), setup.args.get(flag := "--max-num-batched-tokens")
    if isinstance(sequences, int) and sequences < _USUAL_SEQUENCES:
        values = [sequences, min(4 * sequences, _USUAL_SEQUENCES)]
        yield Suggestion("--max-num-seqs", values, "a low cap makes requests queue", "--max-num-seqs")
    if setup.args.get("--enable-chunked-prefill") is False or not isinstance(own, int | None):
        return
    usual = defaults.prefill_chunk(card.name, card.memory_bytes) if card else defaults.H100_CHUNK
    larger = max(usual, defaults.H100_CHUNK)
    other = defaults.SMALL_CHUNK if (own or usual) > defaults.SMALL_CHUNK else larger
    yield Suggestion(flag, [own, other], "smaller steps help TPOT, and larger ones TTFT", flag)


def _weights(setup: Setup, card: Card | None) -> Iterator[Suggestion]:
    with contextlib.suppress(UserError):
        plain = "--quantization" not in setup.args and checkpoint.size(setup).weight_bits == 16
        if plain and (card is None or card.capability >= _ADA):
            why = "half the bytes to read; judge its answers with your own evaluation"
            yield Suggestion("weights", ["auto", "fp8"], why, optional=True)
