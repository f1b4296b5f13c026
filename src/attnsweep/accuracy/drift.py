"""How far a server's predictions lie from the reference's, at each length of prompt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from attnsweep.accuracy.divergence import Floats, Top, least_kl, same_context
from attnsweep.schema.accuracy import Context, Method, Probes, Reply
from attnsweep.stats.intervals import ALPHA, Variance, range_of_mean

METHODS = {"decode": "forced decoding", "prefill": "prefill only", "greedy": "until completions part"}
_NEAR = 5  # a token is near the top if it is among so many
_WIDEST_LOG = 50.0


class Mean(NamedTuple):
    """Over tokens. Those of one prompt share its luck, so the variance is from prompt to prompt."""

    value: float
    variance: Variance | None  # None with one prompt

    @classmethod
    def of(cls, by_prompt: Sequence[Floats]) -> "Mean":
        tokens = sum(map(len, by_prompt))
        mean = sum(float(each.sum()) for each in by_prompt) / tokens
        if len(by_prompt) < 2:
            return cls(mean, None)
        residuals = [float((each - mean).sum()) for each in by_prompt]
        return cls(mean, Variance.of(residuals).times(len(by_prompt) / tokens**2))

    @property
    def margin(self) -> float | None:
        return self.variance.margin(ALPHA / 2) if self.variance else None


class Figure(NamedTuple):
    """With its 95% interval, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Drift:
    prompt_len: int
    workloads: Sequence[str] = ()
    own_prompts: bool = False
    method: Method = "decode"
    prompts: int
    tokens: int
    mean_kl: Mean
    kl_by_prompt: Mapping[int, float] = field(default_factory=dict, compare=False, repr=False)
    p99_kl: float
    same_top: Mean  # the share of steps with the same likeliest token
    loss_increase: Mean | None  # in nats a token
    # The share of steps at which each side's likeliest token is near the other's top. Of greedy
    # completions, which end at their first difference, it is the share of prompts.
    top5_agreement: float
    logprob_distance: float  # of the reference's likeliest token

    @property
    def kl(self) -> Figure:
        """KL is skewed and never negative, so its interval is that of its logarithm."""
        value, margin = self.mean_kl.value, self.mean_kl.margin
        if margin is None:
            return Figure(value)
        reach = math.exp(min(margin / value, _WIDEST_LOG)) if value else 1.0
        return Figure(value, value / reach, value * reach)

    @property
    def top1_agreement(self) -> Figure:
        value, margin = self.same_top.value, self.same_top.margin
        return (
            Figure(value) if margin is None else Figure(value, max(0, value - margin), min(1, value + margin))
        )

    @property
    def perplexity_ratio(self) -> Figure | None:
        if self.loss_increase is None:
            return None
        value, margin = self.loss_increase.value, self.loss_increase.margin
        logs = [value] if margin is None else [value, value - margin, value + margin]
        return Figure(*(math.exp(min(each, _WIDEST_LOG)) for each in logs))


def drifts_further(one: Drift, other: Drift, among: int) -> bool | None:
    """Significantly, prompt by prompt, allowing for every pair `among` so many. None with too few prompts."""
    gaps = [kl - other.kl_by_prompt[at] for at, kl in one.kl_by_prompt.items() if at in other.kl_by_prompt]
    found = range_of_mean(gaps, 1 - ALPHA / math.comb(among, 2))
    return found[0] > 0 if found else None


class _Prompt(NamedTuple):
    kl: Floats
    same_top: Floats
    loss_increase: Floats
    is_near: Floats
    distances: Floats


def drifts(own: Probes, reference: Probes) -> list[Drift]:
    """At each length at which the two had the same prompts."""
    if own.by_ids != reference.by_ids:
        return []
    found = (
        _drift(ours, theirs, own.method)
        for ours in own.contexts
        for theirs in reference.contexts
        if (ours.prompt_len, ours.digest) == (theirs.prompt_len, theirs.digest)
    )
    return [each for each in found if each]


def _drift(own: Context, reference: Context, method: Method) -> Drift | None:
    pairs = enumerate(zip(own.replies, reference.replies, strict=False))
    numbered = {at: found for at, pair in pairs if (found := _compared(*pair))}
    if not (prompts := list(numbered.values())):
        return None
    kl = [each.kl for each in prompts]
    loss: Mean | None = Mean.of([each.loss_increase for each in prompts])
    near = [each.is_near for each in prompts]
    if method == "greedy":  # which chose its own tokens
        near = [each.min(keepdims=True) for each in near]
        known = own.loss is not None and reference.loss is not None
        loss = Mean((own.loss or 0) - (reference.loss or 0), None) if known else None
    return Drift(
        prompt_len=own.prompt_len,
        workloads=own.workloads,
        own_prompts=own.own_prompts,
        method=method,
        prompts=len(prompts),
        tokens=sum(map(len, kl)),
        mean_kl=Mean.of(kl),
        kl_by_prompt={at: float(each.kl.mean()) for at, each in numbered.items()},
        p99_kl=float(np.percentile(np.concatenate(kl), 99)),
        same_top=Mean.of([each.same_top for each in prompts]),
        loss_increase=loss,
        top5_agreement=Mean.of(near).value,
        logprob_distance=Mean.of([each.distances for each in prompts]).value,
    )


def _compared(own: Reply, reference: Reply) -> _Prompt | None:
    count, tops = same_context(own, reference), (Top.of(own), Top.of(reference))
    losses = np.array(reference.logprobs[:count], float) - np.array(own.logprobs[:count], float)
    steps = np.flatnonzero(tops[0].is_known[:count] & tops[1].is_known[:count] & np.isfinite(losses))
    if not len(steps):
        return None
    ours, theirs = (top.at(steps) for top in tops)
    best = theirs.tokens[:, 0]
    own_logprobs = ours.logprob_of(best)
    # 16-bit logits often tie, and then their order means nothing.
    is_tied = (own_logprobs == ours.logprobs[:, 0]) & (ours.tokens == best[:, None]).any(axis=1)
    near = [(a.tokens[:, :_NEAR] == b.tokens[:, :1]).any(axis=1) for a, b in ((ours, theirs), (theirs, ours))]
    return _Prompt(
        kl=least_kl(theirs, ours),
        same_top=is_tied.astype(float),
        loss_increase=losses[steps],
        is_near=(near[0] & near[1]).astype(float),
        distances=np.abs(own_logprobs - theirs.logprobs[:, 0]),
    )
