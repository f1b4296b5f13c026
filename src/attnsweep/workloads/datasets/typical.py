"""Choosing a few passages that repeat themselves as much as the whole text does.

N-gram speculation gains by that repetition, so one passage taken by chance could reverse its verdict.
"""

from collections.abc import Sequence

import numpy as np

from attnsweep.models.tokenizer import TokenIds

Passage = tuple[TokenIds, TokenIds]  # a prompt and its completion
_LOOKED_UP, _DRAFTED = (2, 3, 4), 3  # tokens, as with `speculation: ngram`


def typical_first(passages: Sequence[Passage], count: int) -> list[Passage]:
    """Each of the first `count` brings their mean number of steps as near as it can to that of all."""
    steps = np.array([ngram_steps(*each) for each in passages])
    surplus, rest = steps - steps.mean(), list(range(len(passages)))
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(rest.pop(int(np.abs(surplus[rest] + surplus[chosen].sum()).argmin())))
    return [passages[at] for at in (*chosen, *rest)]


def ngram_steps(prompt: TokenIds, completion: TokenIds) -> int:
    """That decode the completion, if each drafts what last followed the longest match of the text's end."""
    text = "".join(map(chr, np.concatenate([prompt, completion]).tolist()))  # for the speed of rfind
    known, steps = len(prompt) + 1, 0
    while known < len(text):
        draft = ""
        for length in _LOOKED_UP:
            if (at := text.rfind(text[max(0, known - length) : known], 0, known - 1)) < 0:
                break
            draft = text[at + length : min(known, at + length + _DRAFTED)]
        while not text.startswith(draft, known):
            draft = draft[:-1]
        known += 1 + len(draft)
        steps += 1
    return steps
