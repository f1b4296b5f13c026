from pathlib import Path

import numpy as np
import pytest
from chat_server import chatting
from msgspec.structs import replace

from attnsweep.client.measure import Client
from attnsweep.client.pipes import ClientOptions
from attnsweep.client.target import Target
from attnsweep.engines.vllm import profiler
from attnsweep.metrics.conversations import conversation_figures
from attnsweep.profiling.load import profile_load
from attnsweep.schema.evidence import Counters
from attnsweep.schema.launch import Trial, Window
from attnsweep.schema.profile import StepMix
from attnsweep.schema.requests import ClientHealth, Measurement, RequestRecord
from attnsweep.schema.suite import Point, Setup
from attnsweep.schema.workload import Load, Workload
from attnsweep.workloads.requests import Request, Sample
from attnsweep.workloads.sample import sample_requests

MIX = StepMix(replies=2, tokens=510, steps=510, total_ms=5100, mixed_steps=0, prompt_tokens=0, decode_ms=10)


def plan(load, input_len=1024, as_text=False, trials=()):
    prompt = "ab " * input_len if as_text else np.arange(input_len, dtype=np.int32)
    requests = [Request(prompt, input_len, 256, at / (load.rate or np.inf)) for at in range(200)]
    point = Point(name="p", workload_name="w", workload=Workload(), load=load)
    window = Window(point="p", duration_s=1, client=ClientHealth(), step_mix=MIX, trials=list(trials))
    sample = Sample(requests, background=requests if load.steady else [])
    return profile_load(point, sample, window, [RequestRecord(index=0, e2el_ms=2600)], 8192, tokenizer=None)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_steady_profile_begins_with_the_context_of_steady_state(as_text):
    first = plan(Load(concurrency=32, steady=True), as_text=as_text).requests[:32]
    assert np.mean([len(each.prompt) for each in first]) == (1024 + 128) * (3 if as_text else 1)
    assert [each.output_len for each in first] == list(range(252, 0, -8))


@pytest.mark.parametrize(("slots", "input_len", "ramp"), [(1, 1024, 1), (32, 1024, 5), (8, 16384, 17)])
def test_the_first_prompts_are_skipped_and_a_later_one_is_profiled(slots, input_len, ramp):
    planned = plan(Load(concurrency=slots, steady=True), input_len)
    ends_at = sorted(ramp + each.output_len for each in planned.requests[:slots])
    assert planned.skipped_steps > ramp
    assert any(planned.skipped_steps < at < planned.skipped_steps + planned.steps - 4 for at in ends_at)


def test_a_wave_is_profiled_from_its_start():
    planned = plan(Load(concurrency=8), 16384)
    assert (planned.skipped_steps, planned.steps, planned.requests[0].output_len) == (0, 56, 256)


def test_an_open_loop_is_profiled_once_a_reply_has_ended_and_a_search_at_its_capacity():
    planned = plan(Load(rate=10))
    assert (planned.skipped_steps, planned.most_s, len(planned.requests)) == (255, 11, 111)
    trials = [Trial(rate=4, requests=9, missed=[]), Trial(rate=8, requests=9, missed=["p99_ttft_ms"])]
    assert plan(Load(duration_s=5), trials=trials).load.rate == 4


def planned_conversations(words, hit_rate):
    """For a window whose prompts had 1,200 tokens on average, and at most 1,800."""
    workload = Workload(
        dataset="agent", system_len=(300, 300), turns=(9, 9), input_len=(200, 200), output_len=(9, 9)
    )
    point = Point(name="p", workload_name="w", workload=workload, load=Load(concurrency=8, requests=2))
    timed = [
        RequestRecord(index=0, turn=1, turns=9, input_tokens=n, cached_tokens=round(n * hit_rate))
        for n in (600, 1800)
    ]
    found = conversation_figures(Measurement(records=timed, health=ClientHealth()), Counters())
    mix = replace(MIX, typical_contexts=[500, 950, 1050, 1700])
    window = Window(point="p", duration_s=1, client=ClientHealth(), step_mix=mix, conversations=found)
    return workload, profile_load(
        point, sample_requests(workload, point.load, words), window, timed, 512, words
    )


@pytest.mark.parametrize(("hit_rate", "read_len", "ramp"), [(0.9, 120, 7), (0.25, 725, 5)])
def test_conversations_are_profiled_as_the_windows_typical_batch_and_one_mean_turn(
    words, hit_rate, read_len, ramp
):
    workload, planned = planned_conversations(words, hit_rate)
    with chatting(page=1) as (server, url):
        Client(Target(base_url=url), "m", words, ClientOptions()).measure(
            workload, planned.load, planned.requests
        )
    # Requests that are sent together arrive in any order, so each is known by what it asks.
    opening, *running, later = sorted(
        server.seen, key=lambda each: (len(each.messages), each.body["max_completion_tokens"])
    )
    lengths = [
        sum(len(message["content"].split()) for message in each.messages) for each in (*running, later)
    ]
    assert (sorted(lengths[:-1]), lengths[-1]) == ([500, 950, 1700], 1050)
    assert lengths[-1] - later.hits == pytest.approx(
        read_len, abs=2
    )  # 725 is all but the opening and its reply
    assert sorted(each.hits for each in (*running, opening)) == [0, 300, 300, 300]
    assert planned.skipped_steps == ramp + 4
    assert 4 < opening.body["max_completion_tokens"] < planned.steps
    assert all(each.body["max_completion_tokens"] > planned.skipped_steps + planned.steps for each in running)


def test_an_old_vllm_or_the_users_own_profiler_is_left_alone():
    assert "this is 0.26.0" in profiler.obstacle(Setup(model="m"), {"vllm": "0.26.0"})
    assert "its own" in profiler.obstacle(
        Setup(model="m", args=profiler.equipment(Path("mine"), are_kept=False)[0]), {"vllm": "0.35.0"}
    )
    recent = ({"vllm": "0.35.1rc1.dev4"}, {"vllm": "1.0.0"}, {})
    assert [profiler.obstacle(Setup(model="m"), versions) for versions in recent] == [None] * 3
