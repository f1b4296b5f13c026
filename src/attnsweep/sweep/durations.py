"""A guess at how long a point takes to measure or to profile, on a server of a given pace."""

import itertools
import math
from statistics import fmean

from attnsweep.accuracy.probes import SAMPLED_PROMPT_LEN
from attnsweep.accuracy.prompts import Length
from attnsweep.accuracy.scoring import USUAL_AT_ONCE
from attnsweep.engines.parts import Pace
from attnsweep.measuring.inputs import PROBE_PROMPT_LEN
from attnsweep.schema.suite import Checks, Point
from attnsweep.schema.workload import Load
from attnsweep.workloads.arrivals import starters, starts_steady
from attnsweep.workloads.requests import Conversation, Request

USUAL_TRIALS, AIMED_TRIALS = 9, 4  # of a search, and of one that starts near its answer
_USUAL_LIVE = 16
_SHEET_LEN = 48  # about the tokens that repeat the facts of one prompt
_BUSY_SLOWDOWN = 3  # of a reply near the capacity, against one that has the server to itself


def point_s(pace: Pace, point: Point, warm_up: list[Request], requests: list[Request], trials: int) -> float:
    load = point.load
    if conversations := [each for each in requests if isinstance(each, Conversation)]:
        return _conversations_s(pace, point, conversations)
    warm_up_s = _closed_loop_s(pace, load, warm_up, point.warmups)
    if load.paced or point.limits_ms:
        # A steady one's ramp lasts for two replies.
        edges_s = _closed_loop_s(pace, load, requests, 1) * (3 if load.steady else 1)
        if point.limits_ms:
            return warm_up_s + trials * ((load.duration_s or 0) + _BUSY_SLOWDOWN * edges_s)
        return warm_up_s + requests[-1].at_s + edges_s
    if not load.steady:
        return warm_up_s + (load.duration_s or _closed_loop_s(pace, load, requests, len(requests)))
    slots = load.concurrency or 1
    wave_s = _closed_loop_s(pace, load, requests, slots)
    # It begins by reading a prompt for each slot, and its last request is sent one wave before its end.
    like = list(itertools.islice(itertools.cycle(requests), slots))
    first_reply = starters(like, slots)[0].output_len / fmean(each.output_len for each in like)
    ramp_s = slots * _prefill_s(pace, requests) + wave_s * (first_reply + (not starts_steady(requests)))
    return warm_up_s + ramp_s + (load.duration_s or wave_s * (len(requests) - 1) / slots) + wave_s


def check_s(pace: Pace, checks: Checks, lengths: list[Length], streams: int, *, floor: bool) -> float:
    """Without any tasks, whose size only their harness knows."""

    def asking_s(count: int, input_len: int, output_len: int) -> float:
        load = Load(concurrency=max(streams, USUAL_AT_ONCE))
        return _closed_loop_s(pace, load, [Request("", input_len, output_len)], count)

    drift_s = sum(asking_s(each.count(checks), each.prompt_len, checks.output_len) for each in lengths)
    if floor:
        return drift_s
    retrieval_s = asking_s(
        checks.retrieval_prompts, max(lengths[-1].prompt_len, PROBE_PROMPT_LEN), _SHEET_LEN
    )
    return drift_s + retrieval_s + asking_s(checks.sampled_prompts, SAMPLED_PROMPT_LEN, checks.sampled_len)


def profile_s(pace: Pace, point: Point, requests: list[Request]) -> float:
    streams = float(point.load.concurrency or 1)
    if point.workload.conversational:  # about half are in a pause, and the rest half-way through
        streams, requests = streams / 2, [Request("", each.input_len // 2, 1) for each in requests]
    return pace.trace_s + streams * _prefill_s(pace, requests)


def _conversations_s(pace: Pace, point: Point, like: list[Conversation]) -> float:
    """Supposing that none is evicted. A turn meets about half of the longest context."""
    load, turns = point.load, fmean(each.turns for each in like)
    live, context = load.concurrency or _USUAL_LIVE, round(fmean(each.input_len for each in like) / 2)
    turn = [Request("", context, round(fmean(each.reply_tokens for each in like) / turns))]
    histories_s = live * _prefill_s(pace, turn)
    # A turn reads only what is new in its prompt.
    round_s = _closed_loop_s(pace, Load(concurrency=live), turn, live) - histories_s * (1 - 2 / turns)
    round_s += fmean(each.think_s for each in like) / turns
    waves = (load.requests or len(like)) / live
    timed_s = (
        like[-1].at_s or load.duration_s or turns * round_s * (waves if load.steady else math.ceil(waves))
    )
    edges_s = histories_s + 3 * round_s if load.steady else turns * round_s * load.paced
    return (timed_s + edges_s) * (USUAL_TRIALS if point.limits_ms else 1)


def _closed_loop_s(pace: Pace, load: Load, like: list[Request], count: int) -> float:
    if not count:
        return 0.0
    streams = min(load.concurrency or count, count)
    input_len, output_len = fmean(r.input_len for r in like), fmean(r.output_len for r in like)
    step_s = pace.step_s + streams * (pace.step_s_per_stream + input_len * pace.step_s_per_cached_token)
    step_s += pace.experts_s * (1 - (1 - pace.expert_share) ** streams)
    steps = math.ceil(count / streams) * output_len / pace.tokens_per_step
    return steps * step_s + count * _prefill_s(pace, like)


def _prefill_s(pace: Pace, like: list[Request]) -> float:
    input_len = fmean(request.input_len for request in like)
    return input_len * (pace.prefill_s_per_token + input_len * pace.prefill_s_per_token_pair)
