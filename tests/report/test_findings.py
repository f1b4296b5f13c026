"""A finding names the right side, by the right amount, and claims no more than its intervals allow."""

from dataclasses import replace

import chosen
import msgspec
import pytest
from chosen import times
from frozen import RUNS
from predictions import about, forced, verdict
from simulated import traffic

from attnsweep.accuracy.outputs import OutputVerdict
from attnsweep.report.analysis import analyse
from attnsweep.report.findings.choice import choice, quoted_ttft
from attnsweep.report.findings.opening import findings
from attnsweep.report.findings.title import run_title
from attnsweep.report.wording import gain, gain_range, point_names
from attnsweep.results.sources import open_results
from attnsweep.schema.notes import note
from attnsweep.stats.intervals import Estimate

NOISY = (70, 100, 140)


def at(load, labels, times_ms, **fields):
    """`times_ms` may be one factor on the time that a calm server takes."""
    times_ms = times(times_ms) if isinstance(times_ms, int | float) else times_ms
    fields = {"point": f"w/c{load}", "settings": traffic(concurrency=load)} | fields
    return chosen.row(labels, times_ms, **fields)


def backend(name, kv_cache="fp8", **more):
    return {"attention": name, "kv_cache": kv_cache, **more}


def two_backends(by_load, order=("flash_attn", "flashinfer")):
    """From each load's times for FlashAttention and FlashInfer."""
    rows = [
        at(load, backend(name), both[name == "flashinfer"])
        for load, both in by_load.items()
        for name in order
    ]
    return chosen.table(*rows)


def found(run):
    return findings(analyse(run))


@pytest.mark.parametrize("order", [("flash_attn", "flashinfer"), ("flashinfer", "flash_attn")])
@pytest.mark.parametrize(
    ("by_load", "claim"),
    [
        ({8: (1.1, 1)}, "FlashInfer is 10.0% faster than FlashAttention (95% CI"),
        ({8: (1, 1.25)}, "FlashAttention is 25% faster than FlashInfer (95% CI"),
        (
            {1: (1.02, 1), 8: (1.1, 1)},
            "FlashInfer is 2.0% to 10.0% faster than FlashAttention, at both loads.",
        ),
        ({1: (1.5, 1), 8: (3, 1)}, "FlashInfer is 1.50× to 3.00× faster than FlashAttention, at both loads."),
        ({1: (1, 1), 8: (1.1, 1)}, "FlashInfer is 10.0% faster than FlashAttention at concurrency 8 (95% CI"),
        (
            {1: (1, 1), 8: (1.1, 1), 32: (1.05, 1)},
            "FlashInfer is 5.0% to 10.0% faster than FlashAttention, at 2 of 3 loads.",
        ),
        ({1: (1.02, 1), 8: (1, 1.01)}, "the difference is small: FlashInfer is 2.0% faster at"),
        ({1: (1.02, 1), 8: (1, 1.01), 32: (NOISY, 1)}, "FlashAttention is 1.0% faster at"),
        ({1: (1.1, 1), 8: (1, 1.01)}, "FlashInfer is 10.0% faster at"),
        ({8: (1, 1)}, "FlashInfer and FlashAttention are equal within 1%."),
        ({8: (NOISY, 1.05)}, "there is no significant difference between FlashAttention and FlashInfer."),
        ({8: ([200], [100])}, "one launch of each can't show whether FlashInfer is faster than"),
    ],
)
def test_the_first_finding_is_the_backends_under_fp8(by_load, claim, order):
    assert found(two_backends(by_load, order))[0].claim.startswith(f"With an FP8 cache, {claim}")


def test_a_lead_that_changes_with_the_load_gives_both_sides():
    claim = found(two_backends({1: (1, 1.2), 8: (1.1, 1)}))[0].claim
    assert "FlashInfer is 10.0% faster at concurrency 8" in claim
    assert "FlashAttention is 20% faster at concurrency 1" in claim


def test_at_a_set_pace_the_side_with_the_lower_latency_is_the_faster():
    rows = [
        at(8, backend(name), 1, settings=traffic(rate=5), figures={"median_e2el_ms": times(slower)})
        for name, slower in (("flash_attn", 1), ("flashinfer", 1.1))
    ]
    analysis = analyse(chosen.table(*rows))
    assert "FlashAttention is 10.0% faster end to end than FlashInfer" in findings(analysis)[0].claim
    assert "It is 10.0% faster end to end" in choice(analysis.results, analysis.answers[0]).detail


def test_results_with_no_throughput_are_compared_by_their_tpot():
    rows = [
        at(8, backend(name), [None] * 3, figures={"median_tpot_ms": times(slower)})
        for name, slower in (("flash_attn", 1), ("flashinfer", 1.1))
    ]
    assert "FlashAttention is 10.0% faster per output token" in found(chosen.table(*rows))[0].claim


def test_any_fp8_format_counts_as_fp8():
    rows = [
        at(8, backend(name, cache), 1)
        for cache in ("bf16", "fp8_e5m2")
        for name in ("flash_attn", "flashinfer")
    ]
    assert found(chosen.table(*rows))[0].claim.startswith("With an fp8_e5m2 cache")


def test_the_backends_come_under_fp8_even_where_bf16_wins_and_the_other_cache_is_said():
    slower = {("flash_attn", "bf16"): 1, ("flashinfer", "bf16"): 1.04}
    slower |= {("flash_attn", "fp8"): 1.32, ("flashinfer", "fp8"): 1.2}
    first, cache, _ = found(chosen.table(*(at(8, backend(*each), ms) for each, ms in slower.items())))
    assert first.claim.startswith("With an FP8 cache, FlashInfer is 10.0% faster than FlashAttention")
    assert first.claim.endswith("With a bf16 cache, FlashAttention is ahead.")
    assert "With a bf16 cache, FlashAttention is 4.0% faster" in first.detail
    assert cache.claim.startswith("With FlashAttention, the bf16 cache is 32% faster than the FP8 cache")


def test_the_interval_of_a_tie_names_its_cache_again_after_the_other_cache_was_said():
    slower = {("flash_attn", "bf16"): 1, ("flashinfer", "bf16"): 1.04}
    slower |= {("flash_attn", "fp8"): (120.1, 119.9, 120.03), ("flashinfer", "fp8"): (119.9, 120.1, 120)}
    first = found(chosen.table(*(at(8, backend(*each), ms) for each, ms in slower.items())))[0]
    assert first.claim.endswith("equal within 1%. With a bf16 cache, FlashAttention is ahead.")
    assert first.detail.startswith("With an FP8 cache, FlashInfer measured less than 0.1% faster (95% CI")


def test_a_claim_names_the_setting_that_it_depends_on():
    slower = {("flash_attn", "on"): 1.1, ("flashinfer", "on"): 1}
    slower |= {("flash_attn", "off"): 2, ("flashinfer", "off"): 2.2}
    rows = (at(8, backend(name, cuda_graphs=graphs), ms) for (name, graphs), ms in slower.items())
    claim = found(chosen.table(*rows))[0].claim
    assert claim.startswith("With an FP8 cache and CUDA graphs, FlashInfer is 10.0% faster")
    assert claim.endswith("With no CUDA graphs, FlashAttention is ahead.")


def test_flashinfer_is_held_first_against_the_faster_flashattention():
    slower = {"flash_attn3": 1.1, "flash_attn4": 1, "flashinfer": 1.05}
    first = found(chosen.table(*(at(8, backend(name), ms) for name, ms in slower.items())))[0]
    assert "FlashAttention 4 is 5.0% faster than FlashInfer" in first.claim
    assert "FlashInfer is 4.8% faster than FlashAttention 3" in first.detail


def test_doubt_about_other_cells_does_not_cloud_the_backends():
    slower = {("flash_attn", "on"): 1.1, ("flashinfer", "on"): 1}
    slower |= {("flash_attn", "off"): (60, 130, 400), ("flashinfer", "off"): (400, 60, 130)}
    rows = (at(8, backend(name, cuda_graphs=graphs), ms) for (name, graphs), ms in slower.items())
    analysis = analyse(chosen.table(*rows))
    assert "FlashInfer is 10.0% faster than FlashAttention (95% CI" in findings(analysis)[0].claim
    assert "not significantly ahead of every rival" in choice(analysis.results, analysis.answers[0]).claim


def test_eviction_is_named_as_the_cause_beside_its_figure():
    def cache(name, slower, hits):
        figures = {"hit_rate": [hits] * 3, "expected_hit_rate": [0.94] * 3}
        return at(24, {"kv_cache": name}, slower, figures=figures)

    detail = found(chosen.table(cache("bf16", 5, 0.25), cache("fp8", 1, 0.94)))[0].detail
    assert "eviction: the prefix cache's hit rate is 25% for the bf16 cache, and 94% for the FP8" in detail
    assert "eviction" not in found(chosen.table(cache("bf16", 5, 0.93), cache("fp8", 1, 0.94)))[0].detail


def test_a_real_run_has_three_findings_and_the_profiles_cause():
    results = open_results(RUNS / "moe")
    first, latency, accuracy = found(results)
    assert "FlashInfer spends 0.23 ms less on attention in each decode step" in first.detail
    assert "with FlashAttention 3 the median TPOT is 5.0% higher" in latency.claim
    assert accuracy.claim.startswith("What FP8 costs in accuracy was not measured")
    assert run_title(results) == "FlashAttention 3 vs FlashInfer with an FP8 cache on qwen3-30b-a3b"


def test_a_gap_that_the_profiles_leave_open_is_given_its_shorter_step_and_no_cause():
    analysis = analyse(open_results(RUNS / "moe"))

    def detail(**step):
        gaps = [
            (pair, replace(gap, mix_ms=1.0, mean_step=replace(gap.mean_step, **step)))
            for pair, gap in analysis.token_gaps
        ]
        return findings(replace(analysis, token_gaps=gaps))[0].detail

    assert "ms less for the average step, all of it attention, though the profiles do not" in detail()
    assert "cause" not in detail()
    noisy = [(pair, replace(gap, range_ms=(-1.0, 1.0))) for pair, gap in analysis.token_gaps]
    assert "average step, all of it attention. " in findings(replace(analysis, token_gaps=noisy))[0].detail
    assert detail(range_ms=(-1.0, 1.0)).startswith("The profiles do not show why.")


def test_measured_accuracy_is_a_finding_with_its_interval():
    _, accuracy, _ = found(open_results(RUNS.parent / "format-4" / "turns"))
    assert "a q8_0 cache measured within the limit" in accuracy.claim
    assert "is 0.0026 (95% CI 0.0001 to 0.0750)" in accuracy.claim
    assert "0.022, which lies inside that interval." in accuracy.detail
    assert accuracy.detail.endswith("The reference's KV cache was f16.")


def drifting(**by_backend):
    """From the KL after each long prompt. Short ones have half of it."""
    outputs = {name: verdict(forced([kl / 2 for kl in kls], kls)) for name, kls in by_backend.items()}
    rows = (
        at(load, backend(name), 1, cell={"output": output})
        for load in (1, 8)
        for name, output in outputs.items()
    )
    return found(chosen.table(*rows))


def test_backends_drift_is_compared_prompt_by_prompt():
    usual = [0.002, 0.02, 0.004, 0.016, 0.008, 0.01]  # which differ far more than the backends do
    higher = [kl + more for kl, more in zip(usual, about(0.002), strict=True)]
    _, paired, _ = drifting(flash_attn=usual, flashinfer=higher)
    assert "after 1,024 tokens is 0.0100 under FlashAttention and 0.0120 under FlashInfer" in paired.claim
    assert "significantly higher under FlashInfer than under FlashAttention." in paired.detail
    assert "After 512 tokens, the KL divergence is 0.0050 to 0.0060." in paired.detail
    _, shuffled, _ = drifting(flash_attn=usual, flashinfer=sorted(higher))
    assert "do not differ significantly" in shuffled.detail


def test_a_mean_that_may_be_over_the_limit_by_chance_is_not_called_too_inaccurate():
    speed, accuracy, _ = drifting(flash_attn=about(0.017), flashinfer=about(0.0222, spread=0.4))
    assert "FlashInfer is not shown to be accurate enough to recommend" in accuracy.detail
    assert speed.caveat == "FlashInfer is maybe over max_kl."
    assert (
        "FlashInfer is too inaccurate" in drifting(flash_attn=about(0.017), flashinfer=about(0.03))[1].detail
    )


def test_loads_at_which_neither_side_wins_are_named():
    run = two_backends({1: (1, 1), 8: (1, 1), 32: (1, 1), 256: (1.1, 1)})
    assert "equal within 1% at concurrency 1, 8 and 32." in found(run)[0].detail


def test_a_simulated_speed_up_says_so_and_a_caveat_is_said_once():
    def cell(name, speculation, slower):
        simulated = {
            "asked": {"speculation": speculation},
            "acceptance_length": 2.26 * (speculation != "off"),
        }
        two = times(slower)[:2]
        return at(8, backend(name, speculation=speculation), two, cell=simulated)

    slower = {"flash_attn": 1.1, "flashinfer": 1}
    rows = [
        cell(name, how, ms / (1 + (how != "off"))) for name, ms in slower.items() for how in ("off", "ngram")
    ]
    said = found(chosen.table(*rows))
    assert said[1].claim.startswith(
        "With FlashInfer, at a simulated acceptance length of 2.26, n-gram speculation is 2.00×"
    )
    assert sum("only 2 launches" in each.caveat for each in said) == 1


def test_a_claim_of_speed_says_if_that_side_is_too_inaccurate():
    lossy = OutputVerdict(verdict="inaccurate", reasons=[note("over_max_kl", length=8, found=1, allowed=0.1)])
    run = chosen.table(
        at(8, {"kv_cache": "bf16"}, 1.3), at(8, {"kv_cache": "fp8"}, 1, cell={"output": lossy})
    )
    assert found(run)[0].claim.endswith("But the FP8 cache is too inaccurate to recommend.")


def test_an_unfinished_run_has_no_findings():
    assert found(replace(two_backends({8: (1.1, 1)}), unfinished=note("see_the_notes"))) == []


def test_a_setting_that_is_off_is_named_last():
    rows = (
        at(8, {"speculation": "off", "cuda_graphs": "on"}, 1),
        at(8, {"speculation": "on", "cuda_graphs": "off"}, 2),
    )
    analysis = analyse(chosen.table(*rows))
    claim = choice(analysis.results, analysis.answers[0]).claim
    assert claim.endswith("use the configuration with CUDA graphs and no speculation.")


def test_a_users_label_keeps_its_case():
    run = chosen.table(at(8, "old", 1.1), at(8, "new", 1))
    assert found(run)[0].claim.startswith("new is 10.0% faster than old")
    assert run_title(run) == "old vs new on m"


def test_points_that_words_would_confuse_keep_their_names():
    rows = [at(8, "a", 1, point=point) for point in ("w/in128", "w/in512")]
    assert point_names(chosen.table(*rows, at(1, "a", 1))) == {
        "w/in128": "w/in128",
        "w/in512": "w/in512",
        "w/c1": "w, concurrency 1",
    }


@pytest.mark.parametrize(
    ("ratio", "said"),
    [
        ((1.028, 1.007, 1.049), "2.8% faster (95% CI 0.7 to 4.9%)"),
        ((1.24, 1.137, 1.35), "24% faster (95% CI 14 to 35%)"),
        ((1.02, 1.0003, 1.04), "2.0% faster (95% CI 0.03 to 4.0%)"),
        ((1.3, 0.998, 1.7), "30% faster (95% CI -0.2 to 70%)"),
        ((4.85, 4.6, 5.1), "4.85× faster (95% CI 4.60 to 5.10×)"),
    ],
)
def test_rounding_never_hides_the_side_on_which_an_interval_ends(ratio, said):
    assert gain(Estimate(ratio[0], 3, *ratio[1:])) == said


def test_a_range_has_one_unit():
    assert [gain_range(1.05, most) for most in (1.05, 1.5, 2.5)] == ["5.0%", "5.0% to 50%", "1.05× to 2.50×"]


def test_a_small_lead_each_way_does_not_hide_the_settings_under_which_one_side_leads_at_every_load():
    flashinfer_takes = {
        ("on", "off"): (0.98, 1.03),
        ("off", "off"): (0.6, 0.8),
        ("on", "ngram"): (1.07, 1.11),
        ("off", "ngram"): (0.7, 0.9),
    }
    rows = [
        at(load, backend(name, cuda_graphs=graphs, speculation=method), slower * share)
        for (graphs, method), shares in flashinfer_takes.items()
        for slower in [(1 if graphs == "on" else 3) * (1 if method == "off" else 1.2)]
        for load, own in zip((1, 8), shares, strict=True)
        for name, share in (("flash_attn", 1), ("flashinfer", own))
    ]
    claim = found(chosen.table(*rows))[0].claim
    assert claim.startswith("With an FP8 cache, CUDA graphs and no speculation, ")
    assert claim.endswith(
        "With no CUDA graphs, FlashInfer is ahead. With n-gram speculation, FlashAttention is ahead."
    )


def test_the_two_ends_of_a_gain_have_one_unit():
    assert "goes from 1.50× (95% CI 1." in found(two_backends({1: (1.5, 1), 8: (3, 1)}))[0].detail


@pytest.mark.parametrize(
    ("requests", "limits", "quoted"),
    [(100, {}, "p99"), (8, {}, "median"), (8, {"p99_ttft_ms": 500}, "p99")],
)
def test_a_p99_is_quoted_only_from_enough_requests_or_for_an_slo(requests, limits, quoted):
    row = at(8, {}, 1, settings=msgspec.structs.replace(traffic(concurrency=8), limits_ms=limits))
    for each in row.observations:
        each.figures["completed"] = requests
    assert quoted_ttft(row) == f"{quoted}_ttft_ms"
