"""The status of a launch, and what a reader is told about it."""

from collections.abc import Iterable

from attnsweep.analysis.capacity import search_notes
from attnsweep.engines.verify import Finding
from attnsweep.store.records import Launch, Status, Window

RANKED = ("ok", "degraded")
_WORST_FIRST: tuple[Status, ...] = ("failed", "incorrect", "mismatch", "unsupported", "degraded", "ok")
_MOST_ACCEPTANCE_ERROR = 0.1
_MOST_FAILED_SHARE = 0.1


def worst(statuses: Iterable[str]) -> Status:
    present = set(statuses)
    return next((status for status in _WORST_FIRST if status in present), "ok")


def launch_status(launch: Launch) -> Status:
    if launch.failure:
        return "unsupported" if launch.failure.unsupported else "failed"
    findings = [*launch.findings, *(f for window in launch.windows for f in window_findings(launch, window))]
    return worst(finding.severity for finding in findings)


def losses_status(failed: float, completed: float) -> Status:
    """The requests that survive are an easier load than the one asked for, so many losses void a figure."""
    return (
        "ok"
        if not failed
        else "degraded"
        if failed <= _MOST_FAILED_SHARE * (failed + completed)
        else "failed"
    )


def window_findings(launch: Launch, window: Window) -> list[Finding]:
    findings = [Finding("note", "window", note) for note in (*window.notes, *search_notes(window.trials))]
    if window.spoiled:
        findings.append(
            Finding("note", "window", f"Spoiled, even when measured again: {'; '.join(window.spoiled)}.")
        )
    if window.counters.preemptions:
        findings.append(
            Finding(
                "note", "window", "The server preempted requests: the KV cache is too small for this load."
            )
        )
    # A busy card sits at its power cap by design; the other reasons mean that something is wrong.
    if slowed := [reason for reason in (window.gpu.throttled if window.gpu else {}) if reason != "power cap"]:
        findings.append(Finding("note", "window", f"The GPU's clock was throttled: {', '.join(slowed)}."))
    return findings + _speculation_findings(launch, window)


def _speculation_findings(launch: Launch, window: Window) -> list[Finding]:
    if launch.asked.get("speculation", "off") == "off" or launch.failure:
        return []
    counters = window.counters
    if counters.draft_tokens is None:
        return [Finding("unverified", "drafting", "Unverified: the server did not say whether it drafted.")]
    if not counters.draft_tokens:
        message = "Speculation was on, but drafted nothing. N-grams need text that repeats: `dataset: text`."
        return [Finding("degraded", "drafting", message)]
    wanted, got = launch.acceptance_length, counters.acceptance_length
    if wanted and got and abs(got / wanted - 1) > _MOST_ACCEPTANCE_ERROR:
        return [
            Finding(
                "degraded", "drafting", f"The acceptance length was set to {wanted:g}, and was {got:.1f}."
            )
        ]
    return []
