"""Which metrics the gate holds, how much worse each may get, and how long it measures."""

import re
from typing import NamedTuple

from attnsweep.results.table import Row
from attnsweep.schema.metrics import HEADLINE
from attnsweep.schema.suite import GateRules
from attnsweep.stats.intervals import LOOKS, USEFUL_LAUNCHES


class Bounds(NamedTuple):
    threshold: float  # a regression is at least this large
    tolerance: float  # a pass rules out this much


_TAIL = r"p\d+_\w+"
# The first that matches. Each suits what unchanged launches differ by, which docs/benchmarks.md gives.
_USUAL = {
    r"p\d+_tpot_ms": Bounds(0.10, 0.25),
    _TAIL: Bounds(0.25, 2.00),
    r"\w+_ttft_ms": Bounds(0.10, 0.30),
    r"\w+_itl_ms|capacity_\w+": Bounds(0.03, 0.10),
    r".*": Bounds(0.03, 0.05),
}
_TOLERANCE_OVER_THRESHOLD, _LEAST_ROOM = 5 / 3, 0.02
_FEWEST_SAMPLES = {"p99": 100, "p95": 20, "p90": 0}


def named_metrics(rules: GateRules) -> list[str]:
    """Those that the user asked for by name."""
    return list(dict.fromkeys([*(rules.metrics if _chooses_metrics(rules) else []), *rules.thresholds]))


def gated_metrics(rules: GateRules, base: Row, other: Row) -> list[str]:
    metrics = rules.metrics if _chooses_metrics(rules) else [*_headline(base, other), *_tails(base, other)]
    return base.comparable(list(dict.fromkeys([*metrics, *rules.thresholds])))


def thresholds(rules: GateRules, row: Row) -> dict[str, float]:
    return {metric: bounds(rules, metric, row).threshold for metric in gated_metrics(rules, row, row)}


def bounds(rules: GateRules, metric: str, base: Row | None = None) -> Bounds:
    usual = next(each for pattern, each in _USUAL.items() if re.fullmatch(pattern, metric))
    is_overall = "threshold" in rules.given or rules.threshold != GateRules().threshold
    is_unasked_tail = re.fullmatch(_TAIL, metric) and metric not in rules.metrics
    if metric in rules.thresholds or (is_overall and not is_unasked_tail):
        threshold = rules.thresholds.get(metric, rules.threshold)
        return Bounds(threshold, rules.tolerance or _room(threshold))
    if usual.threshold <= GateRules().threshold:
        return Bounds(usual.threshold, rules.tolerance or usual.tolerance)
    # What is set for all metrics can loosen the bounds of a noisy one, and never tightens them.
    threshold = max(usual.threshold, rules.threshold, _one_step(base, metric) if base else 0)
    return Bounds(threshold, max(usual.tolerance, rules.tolerance or _room(threshold)))


def _one_step(row: Row, metric: str) -> float:
    """As a share of TTFT, which in a closed loop can jump by a decode step in every launch of a run."""
    if "_ttft_" not in metric or not row.settings.load.is_concurrent_loop:
        return 0
    step_ms, ttft_ms = row.mean("median_itl_ms"), row.mean(metric)
    return step_ms / ttft_ms if step_ms and ttft_ms else 0


def _room(threshold: float) -> float:
    return max(threshold * _TOLERANCE_OVER_THRESHOLD, threshold + _LEAST_ROOM)


def looks(launches: int, rules: GateRules) -> list[int]:
    """The launches a side after which an interleaved gate asks whether it can decide."""
    most = max(launches, rules.most_launches or LOOKS * max(launches, USEFUL_LAUNCHES))
    return [launches + (most - launches) * look // (LOOKS - 1) for look in range(LOOKS)]


def _chooses_metrics(rules: GateRules) -> bool:
    return "metrics" in rules.given or rules.metrics != list(HEADLINE)


def _headline(base: Row, other: Row) -> list[str]:
    """Among many prefills the median ITL can rise as a server gets faster."""
    is_erratic = base.is_crowded_with_prefills or other.is_crowded_with_prefills
    return [metric for metric in HEADLINE if not (is_erratic and metric == "median_itl_ms")]


def _tails(base: Row, other: Row) -> list[str]:
    """For each latency, the highest percentile that a window has the samples for."""
    requests, tokens = (base.mean(name) or 0 for name in ("completed", "total_output_tokens"))
    found = []
    for latency, samples in {"ttft": requests, "tpot": requests, "itl": tokens - requests}.items():
        supported = [f"{name}_{latency}_ms" for name, fewest in _FEWEST_SAMPLES.items() if samples >= fewest]
        recorded = [f"{name}_{latency}_ms" for name in reversed(_FEWEST_SAMPLES)]  # by another tool
        found += [
            metric for metric in (*supported, *recorded) if base.by_block(metric) and other.by_block(metric)
        ][:1]
    return found
