"""A workload and a load, turned into the requests to send."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attnsweep.errors import UserError
from attnsweep.workloads.arrivals import arrival_times
from attnsweep.workloads.prompts import sample_prompts, sample_sharegpt
from attnsweep.workloads.spec import MOST_REQUESTS, SYNTHETIC, TRACES, Load, Request, Sample, Workload
from attnsweep.workloads.synthetic import RandomPrompts, sample_synthetic
from attnsweep.workloads.tokenizer import Tokenizer
from attnsweep.workloads.traces import sample_trace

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
) -> Sample:
    """`as_text` and `salt` apply to prompts that are made up; a file's own text is sent as it is."""
    count = _count(workload, load)
    if count is not None and count > MOST_REQUESTS:
        raise UserError(f"that is {count:,} requests, and the limit is {MOST_REQUESTS:,}.")
    as_text = as_text or workload.endpoint == "chat"
    if load.replay and workload.dataset not in TRACES:
        raise UserError(f"only a trace can be replayed, and {workload.dataset} has no timestamps.")
    if workload.dataset in SYNTHETIC:
        if count is None:
            raise UserError(f"the {workload.dataset} dataset needs a number of requests or a duration.")
        sample = sample_synthetic(workload, count, tokenizer, as_text=as_text, seed=seed, salt=salt)
    elif workload.path is None:
        raise UserError(f"the {workload.dataset} dataset needs the path of a file.")
    elif workload.dataset in TRACES:
        prompts = RandomPrompts(tokenizer, as_text)
        sample = sample_trace(workload, Path(workload.path), load, count, prompts, seed, salt)
    else:
        read = sample_sharegpt if workload.dataset == "sharegpt" else sample_prompts
        sample = read(workload, Path(workload.path), count, tokenizer, seed)
    if load.replay:
        return sample
    count = len(sample.requests)
    times = arrival_times(count, load.rate, load.burstiness, seed) if load.rate else [0.0] * count
    return Sample(
        [replace(r, at_s=at_s) for r, at_s in zip(sample.requests, times, strict=True)], sample.notes
    )


def warm_up_requests(
    timed: list[Request], count: int, tokenizer: Tokenizer, *, as_text: bool = True, seed: int = 0
) -> list[Request]:
    """Other prompts with the lengths of the timed ones, so that no cache holds a timed prompt."""
    if not count:
        return []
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
        due = max(1, round(load.rate * load.duration_s))
        return min(due, load.requests or due)
    if load.concurrency is None:
        raise UserError("a duration needs a concurrency or a rate.")
    if load.requests or workload.input_len is None or workload.output_len is None:
        return load.requests
    per_stream = load.duration_s * _POOL_TOKENS_PER_STREAM_S / workload.output_len[0] + 1
    affordable = _POOL_PROMPT_TOKENS // (workload.input_len[1] + workload.prefix_len)
    return max(load.concurrency, min(int(load.concurrency * per_stream), affordable, 200_000))
