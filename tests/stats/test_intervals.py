"""Intervals, against scipy's own tests, and the widest of them."""

import random
from dataclasses import replace

import numpy as np
import pytest
import simulated
from chosen import RATE, TTFT, geometric_mean, row, table, times, unpaired_ratio
from scipy import stats

from attnsweep.compare.precision import foremost, still_deciding, too_wide
from attnsweep.schema.suite import Precision
from attnsweep.stats.intervals import Error, Estimate, Variance, inverse, range_of_mean
from attnsweep.stats.ratios import Sample, ratio

NOISY = (100, 110, 95)


def bounds(estimate):
    return estimate.low, estimate.high


def test_a_means_interval_is_students_on_the_logarithms():
    for values, level in (([0.5, 0.8], 0.95), (NOISY, 0.98)):
        found, expected = geometric_mean(values, level), stats.ttest_1samp(np.log(values), 0)
        assert (found.value, found.launches) == (pytest.approx(stats.gmean(values)), len(values))
        assert bounds(found) == pytest.approx(np.exp(expected.confidence_interval(level)))


def test_an_unpaired_ratios_interval_is_welchs():
    values, base = [0.5, 0.55], [0.9, 1.0, 1.2, 1.1]
    found = unpaired_ratio(values, base, 0.98)
    expected = stats.ttest_ind(np.log(values), np.log(base), equal_var=False).confidence_interval(0.98)
    assert (found.value, found.launches) == (pytest.approx(stats.gmean(values) / stats.gmean(base)), 2)
    assert bounds(found) == pytest.approx(np.exp(expected))


def test_a_ratio_of_means_has_the_delta_methods_interval():
    values, base = np.array([0.5, 0, 0.7]), np.array([0.3, 0.5, 0.7])
    found = ratio([(Sample.of(base), Sample.of(each)) for each in (values, 4 * values)], 0.98)
    half = stats.t.ppf(0.99, 2) * stats.sem(values / values.mean() - base / base.mean())
    assert (found.value, found.launches) == (pytest.approx(1.6), 3)
    assert bounds(found) == pytest.approx(1.6 * np.exp([-half, half]))
    assert ratio([(Sample.of(base), Sample.of(0 * values))]) is None


def test_one_launch_or_a_figure_of_zero_gives_no_interval():
    assert geometric_mean([2]) == unpaired_ratio([4], [1, 4]) == Estimate(pytest.approx(2), 1)
    assert geometric_mean([0, 3]) == Estimate(1.5, 2)
    assert geometric_mean([]) is None
    for sides in (([], [1, 2]), ([1, 2], []), ([0, 0], [1, 2]), ([1, 2], [0, 0])):
        assert unpaired_ratio(*sides) is None
    assert unpaired_ratio([0, 1], [1, 2]).value == pytest.approx(1 / 3)


def test_no_noise_and_wild_noise_both_give_finite_intervals():
    assert bounds(unpaired_ratio([2, 2], [1, 1])) == pytest.approx((2, 2))
    assert 1e9 < geometric_mean([1e-40, 1e40]).high < 1e30


def test_a_ratio_is_significant_equal_within_a_hundredth_or_undecided():
    found = {
        "significant": [(1.001, 2), (0.5, 0.999), (1.001, 1.002)],
        "equal": [(1, 1.01), (1 / 1.0099, 1), (1, 1)],
        "undecided": [(1, 1.0101), (1 / 1.0101, 1), (None, None), (1.1, None), (None, 0.9)],
    }
    for finding, intervals in found.items():
        assert {Estimate(1, 3, *each).finding for each in intervals} == {finding}


def test_variances_add_with_satterthwaites_degrees_of_freedom():
    a, b = [1, 2, 4], [1, 5, 9, 20]
    assert Variance.of(a) == pytest.approx((np.var(a, ddof=1), 2))
    total = Variance.total([Variance.of(each).times(1 / len(each)) for each in (a, b)])
    assert total == pytest.approx(
        (stats.sem(a) ** 2 + stats.sem(b) ** 2, stats.ttest_ind(a, b, equal_var=False).df)
    )
    assert Variance.total([Variance(0, 5), Variance(0, 2)]) == (0, 2)


def test_drift_widens_an_interval_on_both_sides():
    variance = Variance(0.04, 7)
    error, half = Error(variance, variance, variance, 0.1), 0.2 * stats.t.ppf(0.95, 7) + 0.1
    found = Estimate.from_log(1, 3, error, 0.9)
    assert (found.value, *bounds(found)) == pytest.approx(np.exp([1, 1 - half, 1 + half]))
    assert (found.launches, found.error) == (3, error)


def test_an_inverse_swaps_the_ends_unless_one_is_missing_or_not_positive():
    assert inverse(Estimate(2, 3, 0.5, 4)) == Estimate(0.5, 3, 0.25, 2)
    assert inverse(Estimate(2, 3, 0.5, 4), 8) == Estimate(4, 3, 2, 16)
    for ends in ((None, None), (0, 4), (-1, 4), (1, None)):
        assert inverse(Estimate(2, 3, *ends), 8) == Estimate(4, 3)


def test_differences_of_either_sign_have_students_interval():
    assert range_of_mean([-1, 2], 0.9) == pytest.approx(
        stats.ttest_1samp([-1, 2], 0).confidence_interval(0.9)
    )
    assert range_of_mean([1]) is None


def test_precision_is_that_of_the_widest_ratio_between_the_chosen_cells():
    wild = (10, 100, 1000)
    rows = [row("a", NOISY), row("b", times(2, NOISY)), row("c"), row("d", wild)]
    run = replace(table(*rows), rows=rows)  # without pools
    asked = Precision(width=0.01, metrics=[TTFT])
    assert too_wide(run, asked, "ab") == []
    own = geometric_mean([a / c for a, c in zip(NOISY, times(1), strict=True)])
    wide = too_wide(run, asked, "abc")
    assert {each.cells for each in wide} == {("a", "c"), ("b", "c")}
    assert (wide[0].width, wide[0].metric, wide[0].point) == (
        pytest.approx(own.high / own.value - 1),
        TTFT,
        "p",
    )
    assert too_wide(run, Precision(width=0.21, metrics=[TTFT]), "abc") == []


def test_a_ratio_far_from_one_needs_no_narrower_interval_to_decide():
    rows = [row("a", NOISY), row("b", times(5, NOISY)), row("c")]
    wide = still_deciding(replace(table(*rows), rows=rows), Precision(metrics=[TTFT]), "abc")
    assert [each.cells for each in wide] == [("a", "c")]


def test_further_windows_are_for_rivals_and_for_the_best_cell():
    axes = {"attention": ["a", "b"], "kv_cache": ["x", "y"]}
    run = simulated.results(
        random.Random(0), axes=axes, worse=lambda cell, _: 0.0 if cell.name == "a/x" else 0.2, noise=0.05
    )
    wide = too_wide(run, Precision(), [cell.name for cell in run.cells])
    left_out = {each.cells for each in wide} - {each.cells for each in foremost(run, wide, ["kv_cache"])}
    assert left_out == {("b/x", "b/y")}


def test_with_nothing_to_compare_precision_is_that_of_the_cells_own_figures():
    own, asked = geometric_mean(NOISY), Precision(metrics=[RATE])
    run = table(row("a", NOISY), row("b", (10, 100, 1000), status="incorrect"))
    (wide,) = too_wide(run, asked, "ab")
    assert (wide.cells, wide.width) == (("a",), pytest.approx(own.high / own.value - 1))
    assert too_wide(table(row("a", [100])), asked, "a") == []
