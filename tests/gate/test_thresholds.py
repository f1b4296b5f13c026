"""What the gate holds by default, and how the rules move that."""

import pytest
from chosen import RATE, TTFT, row, table, times
from simulated import traffic

from attnsweep.gate.judge import gate
from attnsweep.gate.thresholds import bounds, gated_metrics, looks, named_metrics, thresholds
from attnsweep.schema.metrics import HEADLINE, LATENCY_METRICS
from attnsweep.schema.suite import GateRules

TPOT, TAIL = "median_tpot_ms", "p99_ttft_ms"


def measuring(requests=100, tokens=10_000, metrics=LATENCY_METRICS):
    counts = {"completed": [requests] * 3, "total_output_tokens": [tokens] * 3}
    return row(figures=dict.fromkeys(metrics, times(1)) | counts)


def tails(base, other=None, **rules):
    return [each for each in gated_metrics(GateRules(**rules), base, other or base) if each not in HEADLINE]


def test_each_metric_has_bounds_that_suit_its_noise():
    usual = {
        (0.03, 0.05): [RATE, TPOT, "median_e2el_ms"],
        (0.03, 0.10): ["median_itl_ms", "capacity_rps"],
        (0.10, 0.30): [TTFT, "mean_ttft_ms"],
        (0.10, 0.25): ["p99_tpot_ms", "p90_tpot_ms"],
        (0.25, 2.00): [TAIL, "p95_itl_ms"],
    }
    for expected, metrics in usual.items():
        assert {bounds(GateRules(), metric) for metric in metrics} == {expected}


def test_a_threshold_that_is_set_brings_a_tolerance_with_room_above_it():
    for threshold, tolerance in ((0.01, 0.03), (0.06, 0.1)):
        for metric in (RATE, TTFT, "capacity_rps"):
            assert bounds(GateRules(threshold=threshold), metric) == pytest.approx((threshold, tolerance))
        assert bounds(GateRules(thresholds={TAIL: threshold}), TAIL) == pytest.approx((threshold, tolerance))
    assert bounds(GateRules(given=["threshold"]), TTFT) == pytest.approx((0.03, 0.05))
    assert bounds(GateRules(threshold=0.01, thresholds={RATE: 0.2}, tolerance=0.7), RATE) == (0.2, 0.7)


def test_what_is_set_for_all_metrics_never_tightens_a_tail_that_nobody_named():
    assert bounds(GateRules(threshold=0.01), TAIL) == (0.25, 2)
    assert bounds(GateRules(threshold=0.3), TAIL) == (0.3, 2)
    assert bounds(GateRules(threshold=0.3), "p99_tpot_ms") == pytest.approx((0.3, 0.5))
    assert bounds(GateRules(threshold=0.01, metrics=[TAIL]), TAIL) == (0.01, 0.03)
    tight, loose = GateRules(tolerance=0.04), GateRules(tolerance=3)
    assert [bounds(tight, each).tolerance for each in (RATE, "median_itl_ms", TTFT, TAIL)] == [
        0.04,
        0.04,
        0.3,
        2,
    ]
    assert {bounds(loose, each).tolerance for each in (RATE, TTFT, TAIL)} == {3}


@pytest.mark.parametrize(
    ("samples", "name"), [(0, "p90"), (19, "p90"), (20, "p95"), (99, "p95"), (100, "p99")]
)
def test_the_tail_is_the_highest_percentile_that_the_samples_support(samples, name):
    assert tails(measuring(samples)) == [f"{name}_ttft_ms", f"{name}_tpot_ms", "p99_itl_ms"]
    assert tails(measuring(200, 200 + samples)) == [TAIL, "p99_tpot_ms", f"{name}_itl_ms"]


def test_a_tail_that_one_side_lacks_gives_way_to_the_nearest_that_both_have():
    only_high = measuring(8, metrics=["p95_ttft_ms", TAIL])
    assert tails(only_high, measuring(8)) == tails(measuring(8), only_high) == ["p95_ttft_ms"]
    assert tails(measuring(), measuring(metrics=["p90_ttft_ms", "p95_ttft_ms"])) == ["p95_ttft_ms"]
    assert tails(row()) == []


def test_metrics_that_are_chosen_replace_the_tails_and_one_with_a_threshold_joins_them():
    assert tails(measuring(), metrics=[TTFT]) == tails(measuring(), given=["metrics"]) == []
    rules = GateRules(thresholds={"mean_e2el_ms": 0.5, TTFT: 0.2})
    assert thresholds(rules, measuring(metrics=[TAIL])) == (
        dict.fromkeys(HEADLINE, 0.03) | {TTFT: 0.2, TAIL: 0.25, "mean_e2el_ms": 0.5}
    )
    assert named_metrics(rules) == ["mean_e2el_ms", TTFT]
    assert named_metrics(GateRules(metrics=[RATE, TTFT], thresholds={TTFT: 1})) == [RATE, TTFT]


def test_a_gate_looks_three_times_and_by_default_goes_on_to_nine_launches():
    assert [looks(launches, GateRules()) for launches in (1, 3, 4)] == [[1, 5, 9], [3, 6, 9], [4, 8, 12]]
    assert [looks(3, GateRules(most_launches=most)) for most in (2, 4, 20)] == [
        [3, 3, 3],
        [3, 3, 4],
        [3, 11, 20],
    ]


@pytest.mark.parametrize(("metric", "worst"), [(RATE, 0.95), (TPOT, 1.05)])
def test_a_pass_rules_out_five_percent_in_throughput_and_tpot(metric, worst):
    def outcome(reach):
        """The candidate is as fast on average, and its one-sided 95% interval reaches this far."""
        step = reach ** (3**0.5 / 2.92)
        sides = (table(row(figures={metric: each})) for each in ([1] * 3, [1 / step, 1, step]))
        return next(each.outcome for each in gate(*sides, GateRules()).checks if each.metric == metric)

    assert [outcome(worst**share) for share in (0.99, 1.01)] == ["pass", "inconclusive"]


@pytest.mark.parametrize(
    ("ttft_ms", "load", "rules", "outcome"),
    [
        (46.8, {"concurrency": 32}, {}, "pass"),
        (54.0, {"concurrency": 32}, {}, "regression"),
        (46.8, {"concurrency": 32}, {"thresholds": {TTFT: 0.1}}, "regression"),
        (46.8, {"concurrency": 32, "rate": 10}, {}, "regression"),
        (46.8, {"concurrency": 1}, {}, "regression"),
    ],
)
def test_first_tokens_that_miss_one_step_of_a_closed_loop_are_no_regression(ttft_ms, load, rules, outcome):
    """One build gave 40.5 and 46.8 ms on an H100, each within 2% over three launches."""
    steps = {"median_itl_ms": times(0.073)}
    sides = (
        table(row("a", times(ms / 100), figures=steps, settings=traffic(**load))) for ms in (40.5, ttft_ms)
    )
    checks = gate(*sides, GateRules(metrics=[TTFT], **rules)).checks
    assert [check.outcome for check in checks] == [outcome]
    assert (getattr(checks[0].detail, "code", None) == "within_one_step") == (outcome == "pass")


@pytest.mark.parametrize(
    ("rate", "rules", "is_held"),
    [
        (5, {}, True),
        (20, {}, False),
        (20, {"metrics": ["median_itl_ms"]}, True),
        (20, {"thresholds": {"median_itl_ms": 0.03}}, True),
    ],
)
def test_a_median_itl_among_many_prefills_is_held_only_on_request(rate, rules, is_held):
    """On an H100, a server that was 20% faster had a median ITL of 20.6 ms against 13.0."""
    calm, busy = (row(figures={"request_throughput": [n] * 3, "mean_itl_ms": [25] * 3}) for n in (5, rate))
    for sides in ((calm, busy), (busy, calm)):
        assert ("median_itl_ms" in gated_metrics(GateRules(**rules), *sides)) == is_held
