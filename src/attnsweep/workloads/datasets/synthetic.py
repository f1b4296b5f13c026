"""Prompts of exact length: random tokens, and passages of the built-in text to go on with or to edit."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

from attnsweep.base.errors import UserError
from attnsweep.models.tokenizer import TokenIds, Tokenizer, corpus_text
from attnsweep.schema.notes import note
from attnsweep.schema.workload import NATURAL, Workload
from attnsweep.workloads.datasets.typical import typical_first
from attnsweep.workloads.requests import MOST_PROMPT_TOKENS, Request, Sample, check_limit

_WRONG_SHARE = 0.05  # of the tokens in a passage to edit
_SPARE_PASSAGES = 64  # from which to choose typical ones. With more than so many, chance evens out


class RandomPrompts:
    """Draws random tokens, and makes prompts of them as token ids or as text."""

    def __init__(self, tokenizer: Tokenizer, as_text: bool) -> None:
        self._tokenizer = tokenizer
        self._words = np.array(tokenizer.words, object) if as_text else None

    def draw(self, rng: np.random.Generator, length: int) -> TokenIds:
        choices = self._tokenizer.ordinary_ids if self._words is None else self._words
        return rng.integers(len(choices), size=length, dtype=np.int32)

    def request(self, drawn: TokenIds, output_len: int, at_s: float = 0.0) -> Request:
        """A request whose prompt the server will count as `len(drawn)` tokens."""
        tokenizer = self._tokenizer
        if self._words is None:
            return Request(_with_lead(tokenizer, tokenizer.ordinary_ids[drawn]), len(drawn), output_len, at_s)
        words = self._words[drawn[: max(1, len(drawn) - tokenizer.special_count)]].tolist()
        text = tokenizer.word_lead + " ".join(words)
        return Request(text, len(words) + tokenizer.special_count, output_len, at_s)


def sample_synthetic(
    workload: Workload,
    count: int,
    tokenizer: Tokenizer,
    *,
    as_text: bool,
    seed: int,
    salt: int,
    typical: int = 0,
) -> Sample:
    """`seed` fixes the lengths. Another `salt` gives other prompts of the same lengths.

    The first `typical` passages, if they are of one length, repeat themselves as much as most do.
    """
    if workload.input_len is None or workload.output_len is None:
        raise UserError(f"the {workload.dataset} dataset needs an input length and an output length.")
    check_limit(count * (workload.input_len[1] + workload.prefix_len), MOST_PROMPT_TOKENS, "prompt tokens")
    lengths = np.random.default_rng(seed)
    input_lens = lengths.integers(*workload.input_len, size=count, endpoint=True).tolist()
    output_lens = lengths.integers(*workload.output_len, size=count, endpoint=True).tolist()
    rng = np.random.default_rng([seed, salt, 1])
    if workload.dataset in NATURAL:
        sizes = list(zip(input_lens, output_lens, strict=True))
        is_chosen = 0 < typical < _SPARE_PASSAGES and len(set(sizes)) == 1 and workload.prefixes == 1
        made = list(_natural(workload, tokenizer, sizes + sizes[:1] * _SPARE_PASSAGES * is_chosen, rng))
        made = typical_first(made, typical)[:count] if is_chosen else made
        taken, available = sum(input_lens), len(_corpus(tokenizer))
        notes = [note("passages_overlap", taken=taken, available=available)] if taken > available else []
        return Sample([_text_request(tokenizer, prompt, reply, as_text) for prompt, reply in made], notes)
    prompts = RandomPrompts(tokenizer, as_text)
    prefixes = itertools.cycle([prompts.draw(rng, workload.prefix_len) for _ in range(workload.prefixes)])
    drawn = (np.concatenate([next(prefixes), prompts.draw(rng, length)]) for length in input_lens)
    return Sample(list(map(prompts.request, drawn, output_lens)))


def passages(tokenizer: Tokenizer, lengths: list[int], rng: np.random.Generator) -> list[TokenIds]:
    """Passages of the corpus whose starts are spread evenly over it, so that they overlap least."""
    corpus = _corpus(tokenizer)
    starts = rng.integers(len(corpus)) + np.arange(len(lengths)) * len(corpus) // max(1, len(lengths))
    return [
        _with_lead(tokenizer, corpus.take(np.arange(start, start + length), mode="wrap"))
        for start, length in zip(rng.permutation(starts), lengths, strict=True)
    ]


def _natural(
    workload: Workload, tokenizer: Tokenizer, lengths: list[tuple[int, int]], rng: np.random.Generator
) -> Iterator[tuple[TokenIds, TokenIds]]:
    """Each prompt, and its completion: how the passage goes on, or for `edit` the passage set right."""
    lead = len(tokenizer.leading_ids)
    whole = [lead + input_len + output_len for input_len, output_len in lengths]
    texts, prefixes = passages(tokenizer, whole, rng), [tokenizer.leading_ids]
    if workload.prefix_len:
        prefixes = passages(tokenizer, [workload.prefix_len] * workload.prefixes, rng)
        texts = passages(tokenizer, whole, rng)
    for (input_len, output_len), text, prefix in zip(lengths, texts, itertools.cycle(prefixes)):
        passage, own_len = text[lead:], max(0, workload.prefix_len + input_len - len(prefix))
        if workload.dataset == "edit":
            own, reply = _to_correct(tokenizer, passage, own_len, rng), passage
        else:
            own, reply = passage[:own_len], passage[own_len:]
        yield np.concatenate([prefix, own])[: workload.prefix_len + input_len], reply[:output_len]


def _to_correct(tokenizer: Tokenizer, passage: TokenIds, length: int, rng: np.random.Generator) -> TokenIds:
    before, after = _instructions(tokenizer)
    if (room := length - len(before) - len(after)) < 1:
        raise UserError(f"the edit dataset needs an input length of at least {length - room + 8}.")
    is_wrong = rng.random(room) < _WRONG_SHARE
    return np.concatenate(
        [before, np.where(is_wrong, rng.choice(_corpus(tokenizer), room), passage[:room]), after]
    )


@cache
def _instructions(tokenizer: Tokenizer) -> tuple[TokenIds, TokenIds]:
    return tokenizer.encode("This text has some wrong words.\n\n"), tokenizer.encode(
        "\n\nThe same text, corrected:\n\n"
    )


def _text_request(tokenizer: Tokenizer, ids: TokenIds, reply: TokenIds, as_text: bool) -> Request:
    """A passage cut inside a word can be tokenised differently when it is read again."""
    if not as_text:
        return Request(ids, len(ids), len(reply), reply=reply)
    text = tokenizer.decode(ids)
    while tokenizer.count(text) > len(ids) and len(text) > 1:
        text = text[:-1]
    if (missing := len(ids) - tokenizer.count(text)) > 0:
        text += f" {tokenizer.words[0]}" * missing
    return Request(text, tokenizer.count(text), len(reply), reply=reply)


def _with_lead(tokenizer: Tokenizer, ids: TokenIds) -> TokenIds:
    """Servers add nothing to token ids, and some models ramble without their first token."""
    return np.concatenate([tokenizer.leading_ids, ids])[: len(ids)]


@cache
def _corpus(tokenizer: Tokenizer) -> TokenIds:
    return tokenizer.encode(corpus_text())
