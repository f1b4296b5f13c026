"""The break-even length, held against a simulated server that is run again at that length."""

import math
from dataclasses import replace
from statistics import fmean, median

import numpy as np
import pytest
from chosen import row, table

from attnsweep.compare.break_even import break_evens
from attnsweep.report.analysis import caveats
from attnsweep.schema.profile import StepMix

TOKENS, PLAIN_STEP_MS = 256, 8.0


def served(slots, prefill_ms, step_ms, acceptance):
    """Figures of a closed loop under continuous batching. A new request's prefill holds up a whole step."""
    rng, now, done, gaps = np.random.default_rng(0), 0.0, [], []
    given, began, first = np.linspace(0, TOKENS, slots, endpoint=False), np.zeros(slots), np.zeros(slots)
    while len(done) < 24 * slots:
        new = given == 0
        gaps.append(step_ms + prefill_ms * new.sum())
        now += gaps[-1]
        first[new] = now
        given += np.where(new, 1, 1 + rng.binomial(3, (acceptance - 1) / 3, slots))
        for at in np.flatnonzero(given >= TOKENS):
            done.append((first[at] - began[at], now - began[at]))
            given[at], began[at] = 0, now
    first_ms, whole_ms = (fmean(each) for each in zip(*done[slots:], strict=True))
    figures = {"mean_ttft_ms": first_ms, "mean_e2el_ms": whole_ms, "median_itl_ms": median(gaps)}
    figures |= {"output_throughput": slots * TOKENS / whole_ms * 1e3, "total_output_tokens": 100 * TOKENS}
    figures |= {"request_throughput": slots / whole_ms * 1e3, "mean_itl_ms": fmean(gaps)}
    return figures | {
        "tokens_per_step": acceptance,
        "tokens_per_event": acceptance,
        "draft_tokens_per_step": 3,
    }


def thrice(figures):
    return {key: [value] * 3 for key, value in figures.items()}


def found(plain, drafting, wobble=(1, 1, 1), step_ms=None):
    """`step_ms` is that of the drafting steps that were timed far from any prefill."""

    def of(name, figures, wobble):
        launches = thrice(figures)
        launches["output_throughput"] = [figures["output_throughput"] * each for each in wobble]
        return row({"speculation": name}, cell={"asked": {"speculation": name}}, figures=launches)

    own = of("ngram", drafting, wobble)
    if step_ms:
        unused = dict.fromkeys(["replies", "tokens", "steps", "total_ms", "mixed_steps", "prompt_tokens"], 1)
        mix = StepMix(decode_ms=step_ms, **unused)
        own = replace(own, observations=[replace(each, step_mix=mix) for each in own.observations])
    (only,) = break_evens(table(of("off", plain, (1, 1, 1)), own))
    return only


@pytest.mark.parametrize("measured_at", [1.1, 2.8])
@pytest.mark.parametrize(
    ("slots", "prefill_ms", "cost"), [(1, 25, 1.2), (32, 25, 1.6), (8, 500, 1.4), (64, 25, 1.4)]
)
def test_a_server_at_its_break_even_length_is_as_fast_as_one_without_speculation(
    slots, prefill_ms, cost, measured_at
):
    plain, step_ms = served(slots, prefill_ms, PLAIN_STEP_MS, 1), cost * PLAIN_STEP_MS
    length = found(plain, served(slots, prefill_ms, step_ms, measured_at), step_ms=step_ms).length.value
    again = served(slots, prefill_ms, step_ms, length)
    assert again["output_throughput"] == pytest.approx(plain["output_throughput"], rel=0.02)


def test_a_median_gap_that_holds_a_prefill_is_not_taken_for_a_decode_step():
    plain, drafting = served(64, 25, 8, 1), served(64, 25, 12, 3.2)
    assert drafting["median_itl_ms"] == 12 + 25
    length = found(plain, drafting).length
    assert 1.1 < length.low < length.value < length.high == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(("acceptance", "is_said"), [(1, False), (3.2, True)])
def test_a_report_warns_of_a_median_gap_that_may_hold_a_prefill(acceptance, is_said):
    results = table(row(figures=thrice(served(64, 25, 8, acceptance))))
    assert ("crowded_with_prefills" in {each.code for each in caveats(results)}) == is_said


def test_there_is_none_where_neither_side_has_steps_without_a_prefill():
    rows = [
        row({"speculation": name}, cell={"asked": {"speculation": name}}, figures=thrice(figures))
        for name, figures in {"off": served(200, 25, 8, 1), "ngram": served(200, 25, 12, 2)}.items()
    ]
    assert not break_evens(table(*rows))


def test_the_interval_follows_that_of_the_speedup():
    plain, drafting = served(1, 25, 8, 1), served(1, 25, 12, 2)
    calm, noisy = (found(plain, drafting, (1 - by, 1, 1 + by)).length for by in (0.001, 0.03))
    assert noisy.low < calm.low < calm.value < calm.high < noisy.high
    assert calm.value == pytest.approx(1.5, rel=0.02)


def test_steps_that_draft_nothing_do_not_lower_it():
    """One step in four drafts, takes 12 ms in place of 8, and gives 2 tokens."""
    drafting = served(1, 25, 9, 1.25) | {"draft_tokens_per_step": 0.75}
    sparse = found(served(1, 25, 8, 1), drafting | {"acceptance_length": 2, "acceptance_rate": 1 / 3})
    assert (sparse.had, sparse.length.value) == pytest.approx((2, 1.5), rel=0.04)


def test_no_length_makes_up_for_a_prefill_that_is_slower_than_the_whole_request_was():
    never = found(served(1, 25, 1, 1), served(1, 500, 1, 2))
    assert (never.length.value, never.is_reachable) == (math.inf, False)


def test_a_cell_is_held_only_against_the_same_cell_without_speculation():
    figures = thrice(served(1, 25, 8, 2))
    rows = [
        row({"backend": backend, "speculation": name}, cell={"asked": {"speculation": name}}, figures=figures)
        for backend, name in (("a", "off"), ("a", "ngram"), ("b", "ngram"))
    ]
    assert [each.row.cell.name for each in break_evens(table(*rows))] == ["a/ngram"]
