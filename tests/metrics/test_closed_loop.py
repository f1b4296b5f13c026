"""A short steady window against a long one, on a server that is simulated step by step."""

import itertools
import random
from array import array

import numpy as np
import pytest
from msgspec.structs import replace

from attnsweep.metrics.figures import window_figures
from attnsweep.metrics.steady import steady_window
from attnsweep.schema.requests import ClientHealth, Measurement, RequestRecord
from attnsweep.schema.workload import Load
from attnsweep.workloads.arrivals import staggered
from attnsweep.workloads.requests import Request

STEP_S, PROMPT_TOKEN_S, CHUNK = 0.0094, 27e-6, 8192  # as on an H100


def closed_loop(slots, timed, lengths, accepts, rng):
    """As the client runs one: staggered first requests, and a window once a successor of theirs answers."""
    now_s, running, sent, waiting, is_full, opened = 0.0, [], [], [], False, None

    def send(prompt, asked):
        record = RequestRecord(index=len(sent), sent_s=now_s, input_tokens=prompt, asked_output_tokens=asked)
        sent.append({"record": record, "unread": prompt, "tokens": 0, "events_s": []})
        waiting.append(sent[-1])

    for request in staggered([Request("", *lengths()) for _ in range(8 * slots)], slots):
        send(request.input_len, request.output_len)
    while opened is None or any(not each["record"].finish_reason for each in sent[opened : opened + timed]):
        room = CHUNK
        while waiting and room:
            read = min(room, waiting[0]["unread"])
            room, waiting[0]["unread"] = room - read, waiting[0]["unread"] - read
            running += [] if waiting[0]["unread"] else [waiting.pop(0)]
        now_s += STEP_S + (CHUNK - room) * PROMPT_TOKEN_S
        is_full = is_full or (slots < len(sent) <= slots * 1.25 and not waiting)
        is_full = is_full or all(each["record"].finish_reason for each in sent[:slots])
        for each in list(running):
            record = each["record"]
            each["tokens"] += 1 + 3 * (rng.random() < accepts / 3)
            each["events_s"].append(now_s)
            if each["tokens"] >= record.asked_output_tokens:
                record.finish_reason, record.output_tokens = "length", record.asked_output_tokens
                running.remove(each)
                opened = len(sent) if opened is None and is_full else opened
                send(*lengths())
    records = [as_seen(each["record"], each["events_s"], now_s) for each in sent]
    own, others = records[opened : opened + timed], records[:opened] + records[opened + timed :]
    return Measurement(records=own, untimed=others, health=ClientHealth(), window_s=(own[0].sent_s, now_s))


def as_seen(record, events_s, cut_s):
    if not events_s:
        return replace(record, ended_s=cut_s + 0.001)
    first_ms, last_ms = ((at_s - record.sent_s) * 1e3 for at_s in (events_s[0], events_s[-1]))
    gaps = array("I", [round((after - before) * 1e6) for before, after in itertools.pairwise(events_s)])
    return replace(record, ttft_ms=first_ms, e2el_ms=last_ms, itl_us=gaps.tobytes(), ended_s=events_s[-1])


def figures(slots, timed, lengths, accepts=0.0, seed=0):
    found = closed_loop(slots, timed, lengths, accepts, random.Random(seed))
    steady = steady_window(found, Load(concurrency=slots, steady=True))
    return window_figures(found.records, found.duration_s, steady=steady)


@pytest.mark.parametrize(("slots", "timed", "prompt"), [(32, 8, 1024), (8, 2, 16384)])
def test_a_first_request_that_was_cut_short_is_not_counted_as_a_whole_one(slots, timed, prompt):
    found = figures(slots, timed, lambda: (prompt, 256))
    assert found["request_throughput"] * 256 == pytest.approx(found["output_throughput"])
    assert found["request_throughput"] == pytest.approx(slots / found["mean_e2el_ms"] * 1e3, rel=0.005)


def test_under_speculation_a_short_window_of_long_prompts_gives_the_throughput_of_a_long_one():
    truth = figures(8, 1000, lambda: (16384, 256), accepts=0.17)
    short = [figures(8, 2, lambda: (16384, 256), accepts=0.17, seed=seed) for seed in range(100)]
    for metric in ("output_throughput", "request_throughput", "total_token_throughput"):
        errors = np.array([each[metric] / truth[metric] - 1 for each in short])
        assert np.abs(errors).max() < 0.015, metric


def test_first_requests_of_many_lengths_leave_the_request_throughput_unbiased():
    def of_many_lengths(timed, seed):
        rng = random.Random(seed)
        found = figures(32, timed, lambda: (1024, 2 + int(rng.lognormvariate(5, 1))))
        return found["output_throughput"] / found["request_throughput"]

    mean_length = 1.5 + np.exp(5.5)
    assert np.mean([of_many_lengths(96, seed) for seed in range(30)]) == pytest.approx(mean_length, rel=0.04)


@pytest.mark.parametrize(("slots", "timed", "prompt"), [(64, 64, 1024), (256, 64, 1024), (32, 8, 16384)])
def test_requests_that_the_ramp_left_in_bunches_give_the_throughput_of_a_long_window(slots, timed, prompt):
    found = closed_loop(slots, timed, lambda: (prompt, 128), 0.0, random.Random(0))
    steady = steady_window(found, Load(concurrency=slots, steady=True))
    truth = figures(slots, 20 * slots, lambda: (prompt, 128))["output_throughput"]
    assert steady.output_tokens / found.duration_s != pytest.approx(truth, rel=0.01)
    balanced = window_figures(found.records, found.duration_s, steady=steady)
    assert balanced["output_throughput"] == pytest.approx(truth, rel=0.005)
