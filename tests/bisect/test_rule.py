import math

import pytest
from chosen import RATE, TTFT, row, times
from simulated import traffic

from attnsweep.bisect.rule import Slowdown, Symptom, clearest
from attnsweep.schema.suite import GateRules

NOISY = (100, 104, 96)


def slower(times_ms, metric=RATE, **fields):
    return Slowdown.between(row("a", (100, 100, 100)), row("b", times_ms, **fields), metric)


def symptom(times_ms, metric=RATE):
    return Symptom.of(row("default"), slower(times_ms, metric), GateRules())


def test_more_is_worse_whichever_way_the_metric_goes():
    for metric in (RATE, TTFT):
        seen = slower(times(1.2), metric)
        assert seen.size == pytest.approx(math.log(1.2), abs=1e-4)
        assert 0 < seen.interval[0] < seen.size < seen.interval[1]
    assert slower(NOISY).noise == pytest.approx(0.04, abs=1e-3)


def test_one_block_and_spoiled_windows_show_nothing():
    assert slower((120,)) is None
    assert slower(times(1.2), spoiled=(0, 1, 2)) is None


def test_a_figure_that_falls_to_zero_is_slow():
    seen = slower(times(1), figures={RATE: [0, 0, 0]})
    assert seen.ratio.value == 0
    assert symptom(times(1.2)).of_neighbours(seen, False) == "slow"


def test_the_cut_is_the_threshold_unless_noise_or_the_whole_slowdown_moves_it():
    calm = slower(times(1))
    assert symptom(times(1.5)).cut(calm) == pytest.approx(-math.log(0.97))
    assert symptom(times(1.5), TTFT).cut(calm) == pytest.approx(math.log(1.1))
    assert symptom(times(1.04)).cut(calm) == pytest.approx(math.log(1.04) / 2, abs=1e-4)
    assert symptom(times(1.5)).cut(slower(NOISY)) == pytest.approx(0.07, abs=1e-3)
    assert symptom(times(1.5, NOISY)).cut(calm) == pytest.approx(0.07, abs=1e-3)


@pytest.mark.parametrize(
    ("times_ms", "step", "last_step", "neighbours", "last_neighbours"),
    [
        (times(1), "good", "good", "good", "good"),
        (times(1.02), "good", "good", "good", "good"),
        (times(1.05), "slow", "slow", "slow", "slow"),
        (NOISY, None, "good", None, "good"),
        (times(1.05, NOISY), None, "slow", None, "good"),
        ((105, 106.5, 103.5), "slow", "slow", None, "slow"),
    ],
)
def test_a_step_takes_a_side_in_the_end_and_blame_needs_proof(
    times_ms, step, last_step, neighbours, last_neighbours
):
    whole, seen = symptom(times(1.05)), slower(times_ms)
    assert [whole.of_a_step(seen, last) for last in (False, True)] == [step, last_step]
    assert [whole.of_neighbours(seen, last) for last in (False, True)] == [neighbours, last_neighbours]


def test_a_huge_slowdown_is_confirmed_once_it_is_surely_over_the_threshold():
    whole, seen = symptom((200, 400, 300)), slower((180, 260, 220))
    assert seen.interval[0] < whole.cut(seen)
    assert whole.of_neighbours(seen, False) == "slow"


def test_a_remainder_must_be_both_large_and_clear():
    whole = symptom(times(1.10))
    assert whole.is_partly_elsewhere(slower(times(1.05)))
    assert not whole.is_partly_elsewhere(slower(times(1.09)))
    assert not whole.is_partly_elsewhere(slower(times(1.05, NOISY)))


def test_the_first_symptom_is_followed_unless_another_is_far_clearer():
    rate = symptom(times(1.1))
    assert clearest([rate, symptom(times(1.5), TTFT)]) is rate
    assert clearest([rate, ttft := symptom(times(3), TTFT)]) is ttft


def test_a_step_allows_a_closed_loops_ttft_what_the_gate_allows_it():
    base = row("a", (100, 100, 100), figures={"median_itl_ms": [20] * 3}, settings=traffic(concurrency=32))
    whole = slower(times(2), TTFT)
    assert Symptom.of(base, whole, GateRules()).cut(whole) == pytest.approx(math.log(1.2))
