"""How figures, ratios and points are put into words."""

import math

from attnsweep.analysis.compare import Comparison
from attnsweep.analysis.intervals import Estimate
from attnsweep.analysis.results import Row
from attnsweep.suite.model import cell_name

NOTHING = "–"


def figure(value: float | None) -> str:
    """Three significant digits, and more only to the left of the point."""
    if value is None:
        return NOTHING
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0}f}"


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.high is None:
        return figure(estimate.value if estimate else None)
    spread = estimate.high / estimate.value - 1
    if spread >= 0.5:  # too lopsided for a ±
        return f"{figure(estimate.value)} ({figure(estimate.low)} to {figure(estimate.high)})"
    return f"{figure(estimate.value)} ±{spread:.{1 if spread < 0.1 else 0}%}"


def ratio(comparison: Comparison, metric: str) -> str:
    if (estimate := comparison.ratios.get(metric)) is None:
        return NOTHING
    if estimate.low is None:
        return f"{estimate.value:.3f}× (no interval)"
    return f"{estimate.value:.3f}× ({estimate.low:.3f} to {estimate.high:.3f}) {comparison.verdict(metric)}"


def context(labels: dict[str, str] | None) -> str:
    return "on average" if labels is None else cell_name(labels) if labels else NOTHING


def lengths(value: object) -> str:
    return f"{value[0]}-{value[1]}" if isinstance(value, tuple) else "" if value is None else str(value)


def describe_point(row: Row) -> str:
    settings, parts = row.settings, []
    if dataset := settings.get("dataset"):
        parts.append({"random": "random tokens", "text": "natural text"}.get(dataset, dataset))
    if settings.get("prefix_len"):
        parts.append(f"a shared prefix of {settings['prefix_len']}")
    parts += [
        f"{lengths(settings[key])} {word}"
        for key, word in (("input_len", "in"), ("output_len", "out"))
        if settings.get(key)
    ]
    if settings.get("rate"):
        parts.append(f"{settings['rate']:g} requests/s")
    if settings.get("concurrency"):
        capped = settings.get("rate") or settings.get("replay")
        parts.append(f"{'at most ' if capped else ''}{settings['concurrency']} at once")
    if settings.get("duration_s"):
        parts.append(f"for {settings['duration_s']:g} s")
    elif settings.get("requests"):
        parts.append(f"{settings['requests']} requests")
    return ", ".join(parts)
