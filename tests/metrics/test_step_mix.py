from array import array

import pytest
from msgspec.structs import replace

from attnsweep.metrics.step_mix import step_mix
from attnsweep.schema.evidence import Counters
from attnsweep.schema.requests import ClientHealth, Measurement, RequestRecord


def reply(sent_ms, first_ms, gaps_ms=(), input_tokens=1000, tokens_per_event=1):
    return RequestRecord(
        index=0,
        sent_s=sent_ms / 1e3,
        ttft_ms=first_ms - sent_ms,
        e2el_ms=first_ms - sent_ms + sum(gaps_ms),
        itl_us=array("I", [round(gap * 1e3) for gap in gaps_ms]).tobytes(),
        input_tokens=input_tokens,
        output_tokens=1 + tokens_per_event * len(gaps_ms),
    )


def mix_of(timed, untimed=(), hit_rate=None, **counters):
    measurement = Measurement(records=timed, untimed=list(untimed), health=ClientHealth())
    return step_mix(measurement, Counters(**counters), prefill_chunk=8192, hit_rate=hit_rate)


@pytest.mark.parametrize("around_ms", [(8, 40, 8), (24, 24, 8), (45, 3, 8), (45, 3, 5)])
@pytest.mark.parametrize("early_ms", [-0.3, 0.3])
def test_a_prompts_cost_leaves_the_decode_step_alone_however_it_is_spread(around_ms, early_ms):
    first_ms = 100 + 80 + sum(around_ms[:2])
    other = reply(175, first_ms + early_ms)
    mix = mix_of([reply(60, 100, [*[8] * 10, *around_ms, *[8] * 10])], [other])
    assert (mix.steps, mix.mixed_steps, mix.prompt_tokens) == (23, 1, 1000)
    assert mix.decode_ms == pytest.approx(8)
    assert mix.total_ms == pytest.approx(160 + sum(around_ms))


@pytest.mark.parametrize("after_ms", [(8, 8), (5, 7)])
def test_late_and_early_events_round_a_closed_loops_next_prompt_leave_the_decode_step_alone(after_ms):
    # As on an H100: the step that ends another reply comes 0.8 ms late, and its slot sends again at once.
    cycle_ms = [8, 8.8, 7.2, 8, 41 - sum(after_ms), *after_ms, 8]
    starts_ms = [100 + number * sum(cycle_ms) for number in range(4)]
    others = [reply(at + sum(cycle_ms[:2]) + 0.5, at + sum(cycle_ms[:5])) for at in starts_ms]
    mix = mix_of([reply(60, 100, cycle_ms * 4)], others)
    assert (mix.mixed_steps, mix.decode_ms) == (4, pytest.approx(8))


def test_prompts_share_a_step_and_a_long_one_takes_several():
    timed = [reply(0, 100, [8, 8, 60, 8, 8, 8, 300, 300, 20, 8, 8])]
    others = [reply(110, 176), reply(111, 176.1), reply(195, 820, input_tokens=16384)]
    mix = mix_of(timed, others)
    assert (mix.mixed_steps, mix.prompt_tokens) == (4, 18384)


def test_a_prompt_in_a_replys_own_first_step_or_after_its_last_does_not_delay_it():
    mix = mix_of([reply(0, 100, [8] * 10)], [reply(1, 100.2), reply(181, 210)])
    assert (mix.mixed_steps, mix.prompt_tokens) == (0, 0)
    assert mix_of([reply(0, 100, [0, 8, 8])]).mixed_steps == 0


def test_cached_tokens_are_not_read():
    mix = mix_of([reply(0, 100, [8, 20, 8, 8, 8])], [reply(105, 128)], cache_hit_tokens=1500)
    assert mix.prompt_tokens == 250


def test_an_event_of_two_tokens_is_one_step_only_with_drafts():
    timed = [reply(0, 100, [8] * 10, tokens_per_event=2)]
    assert (mix_of(timed, drafts=10).steps, mix_of(timed).steps) == (10, 20)


def test_no_decode_step_is_timed_while_a_prompt_always_waits():
    assert mix_of([reply(0, 100, [30] * 10)], [reply(50, 500)]).decode_ms is None
    assert mix_of([reply(0, 100)]) is None


def test_the_histories_that_a_ramp_read_do_not_count_against_the_timed_turns():
    timed, history, turn = (
        reply(5000, 5100, [8, 8, 60, 8]),
        reply(0, 900, input_tokens=30000),
        reply(5110, 5176),
    )
    mix = mix_of([timed], [history, turn], hit_rate=0.95, cache_hit_tokens=1900)
    assert mix.prompt_tokens == pytest.approx(50)


def test_a_step_holds_the_replies_that_ran_beside_the_timed_one():
    beside, earlier = reply(0, 140, [8] * 9, input_tokens=4995), reply(0, 50, [8] * 5, input_tokens=77777)
    mix = mix_of([reply(0, 100, [8] * 10, input_tokens=1000)], [beside, earlier])
    assert (mix.running, mix.context_tokens) == pytest.approx((1.5, 1005.5 + 5000 / 2))


def batch(start_ms, step_ms, contexts):
    """Turns that run together for 10 steps, with these contexts half-way through."""
    replies = [reply(start_ms, start_ms + 1, [step_ms] * 9, each - 5) for each in contexts]
    return [replace(each, turn=1) for each in replies]


def test_the_typical_batch_is_a_real_one_whose_steps_were_of_the_mean_length():
    even, uneven, crowded = [30000, 30000], [8000, 52000], [6000, 6000, 48000]
    mix = mix_of([*batch(0, 6, even), *batch(1000, 13, uneven), *batch(2000, 18, crowded)])
    assert (mix.typical_contexts, round(mix.decode_ms)) == (uneven, 13)


def test_where_every_step_is_as_long_the_typical_batch_is_of_the_mean_size():
    sizes = ([1000], [1000] * 4, [1000] * 6, [9000] * 4, [3000] * 4)
    mix = mix_of([each for at, contexts in enumerate(sizes) for each in batch(1000 * at, 20, contexts)])
    assert mix.typical_contexts == [3000] * 4
