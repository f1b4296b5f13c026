"""A workload and a load, turned into the requests to send."""

import functools
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from attnsweep.base.errors import UserError
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.notes import note
from attnsweep.schema.workload import SYNTHETIC, TRACES, Load, Workload
from attnsweep.workloads.arrivals import arrival_times, background_count, ramp_rates
from attnsweep.workloads.conversations.agent import warm_up_conversation
from attnsweep.workloads.conversations.source import Conversations
from attnsweep.workloads.datasets.prompts import sample_file
from attnsweep.workloads.datasets.synthetic import RandomPrompts, sample_synthetic
from attnsweep.workloads.datasets.traces import sample_trace
from attnsweep.workloads.requests import MOST_REQUESTS, Conversation, Request, Sample, check_limit
from attnsweep.workloads.script import Script

# A closed loop that runs for a duration needs its prompts beforehand, so it gets more than it can use.
_POOL_TOKENS_PER_STREAM_S = 1000
_POOL_PROMPT_TOKENS = 20_000_000


def sample_requests(
    workload: Workload,
    load: Load,
    tokenizer: Tokenizer,
    *,
    as_text: bool = True,
    seed: int = 0,
    salt: int = 0,
    typical: bool = False,
) -> Sample:
    """`as_text`, `salt` and `typical` apply to made-up prompts. A file's own text is sent as it is."""
    if workload.conversational and (load.ramp or workload.adapters):
        raise UserError("a ramp and LoRA adapters are for one-turn datasets, not for conversations.")
    if load.replay and workload.dataset not in TRACES:
        raise UserError(f"only a trace can be replayed, and {workload.dataset} has no timestamps.")
    if workload.conversational:
        sample = Conversations(workload, tokenizer, seed, salt).sample(load)
    else:
        as_text = as_text or workload.endpoint == "chat"
        sample = _single_turns(workload, load, tokenizer, as_text, seed, salt, typical)
    timed, untimed = (_with_adapters(workload, each, seed) for each in (sample.requests, sample.background))
    # Behind a replay, the background comes at the trace's mean rate.
    rate = len(timed) / (timed[-1].at_s or 1.0) if load.replay else load.rate
    if load.ramp or not load.replay:
        timed = scheduled(timed, ramp_rates(load, len(timed)) if load.ramp else rate, load.burstiness, seed)
    return Sample(timed, sample.notes, scheduled(untimed, rate, load.burstiness, seed + 1))


def scheduled(
    requests: list[Request], rate: float | NDArray[np.float64] | None, burstiness: float | None, seed: int
) -> list[Request]:
    times = [0.0] * len(requests)
    if rate is not None and requests:
        times = arrival_times(len(requests), rate, burstiness, seed % 2**32)
    return [replace(request, at_s=at_s) for request, at_s in zip(requests, times, strict=True)]


def redrawn(sample: Sample, workload: Workload, load: Load, seed: int | None) -> Sample:
    """The same prompts, with the arrivals and pauses of `seed`, if there is one."""
    if seed is None:
        return sample

    def again(requests: list[Request], seed: int) -> list[Request]:
        paused = [
            replace(each, script=functools.partial(_with_pauses, each, workload, [seed, at]))
            if isinstance(each, Conversation) and workload.pauses_at_random
            else each
            for at, each in enumerate(requests)
        ]
        return scheduled(paused, load.rate, load.burstiness, seed)

    return Sample(again(sample.requests, seed), sample.notes, again(sample.background, seed + 1))


def _with_pauses(whole: Conversation, workload: Workload, seed: list[int]) -> Script:
    """One that is joined part-way keeps the wait that staggers it."""
    script, rng = whole.script(), np.random.default_rng(seed)
    kept, later = script.turns[: script.first_turn + 1], script.turns[script.first_turn + 1 :]
    least_s, most_s = workload.think_time_s or (0.0, 0.0)
    paused = [msgspec.structs.replace(turn, think_s=rng.uniform(least_s, most_s)) for turn in later]
    return msgspec.structs.replace(script, turns=kept + paused)


def _with_adapters(workload: Workload, requests: list[Request], seed: int) -> list[Request]:
    if not (adapters := workload.adapters):
        return requests
    rng, count = np.random.default_rng([seed, 5]), len(requests)
    picks = range(count) if workload.adapters_in_turn else rng.integers(len(adapters), size=count)
    return [
        replace(request, body=(request.body or {}) | {"model": adapters[pick % len(adapters)]})
        for request, pick in zip(requests, picks, strict=True)
    ]


def _single_turns(
    workload: Workload, load: Load, tokenizer: Tokenizer, as_text: bool, seed: int, salt: int, typical: bool
) -> Sample:
    """The background's tokens count in the throughput, so it is of the same data where there is enough.

    It never repeats a timed prompt, which would put that into the server's cache.
    """

    def draw(workload: Workload, count: int | None) -> Sample:
        if workload.dataset in SYNTHETIC:
            if count is None:
                raise UserError(f"the {workload.dataset} dataset needs a number of requests or a duration.")
            chosen = typical * (_count(workload, load) or 0)
            return sample_synthetic(
                workload, count, tokenizer, as_text=as_text, seed=seed, salt=salt, typical=chosen
            )
        if workload.path is None:
            raise UserError(f"the {workload.dataset} dataset needs the path of a file.")
        if workload.dataset in TRACES:
            prompts = RandomPrompts(tokenizer, as_text)
            return sample_trace(workload, Path(workload.path), load, count, prompts, seed, salt)
        return sample_file(workload, Path(workload.path), count, tokenizer, seed)

    count = _count(workload, load)
    check_limit(count or 0, MOST_REQUESTS, "requests")
    if not load.steady:
        return draw(workload, count)
    if not (load.concurrency or load.paced):
        raise UserError("a steady load needs a concurrency or a rate.")
    extra = background_count(workload, load)
    if count and not load.replay:
        both = draw(msgspec.structs.replace(workload, repeat=False), count + extra)
        if len(both.requests) == count + extra:
            return Sample(both.requests[:count], both.notes, both.requests[count:])
    timed, own_seed = draw(workload, count), (salt + 1 << 32) + seed  # one that no warm-up has
    made_up = warm_up_requests(timed.requests, extra, tokenizer, as_text=as_text, seed=own_seed)
    return Sample(
        timed.requests, [*timed.notes, note("no_rows_to_spare", Path(workload.path or "").name)], made_up
    )


def warm_up_requests(
    timed: list[Request], count: int, tokenizer: Tokenizer, *, as_text: bool = True, seed: int = 0
) -> list[Request]:
    """Other prompts with the lengths of the timed ones, so that no cache holds a timed prompt."""
    if not count:
        return []
    if like := [each for each in timed if isinstance(each, Conversation)]:
        return [warm_up_conversation(like[n % len(like)], tokenizer, [seed, n, 9]) for n in range(count)]
    prompts = RandomPrompts(tokenizer, as_text)
    rng = np.random.default_rng([seed, 0, 4])
    longest = max(timed, key=lambda request: request.input_len)
    shapes = [longest, *(timed[i % len(timed)] for i in range(count - 1))]
    return [prompts.request(prompts.draw(rng, shape.input_len), shape.output_len) for shape in shapes]


def _count(workload: Workload, load: Load) -> int | None:
    """How many requests to make. None is all that a file has."""
    if load.duration_s is None or load.replay:
        return load.requests
    if load.rate:
        mean_rate = 1 / float(np.mean(1 / ramp_rates(load, 1000))) if load.ramp else load.rate
        due = max(1, round(mean_rate * load.duration_s))
        return min(due, load.requests or due)
    if load.concurrency is None:
        raise UserError("a duration needs a concurrency or a rate.")
    if load.requests or workload.input_len is None or workload.output_len is None:
        return load.requests
    per_stream = load.duration_s * _POOL_TOKENS_PER_STREAM_S / workload.output_len[0] + 1
    affordable = _POOL_PROMPT_TOKENS // (workload.input_len[1] + workload.prefix_len)
    return max(load.concurrency, min(int(load.concurrency * per_stream), affordable, 200_000))
