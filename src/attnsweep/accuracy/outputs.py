"""The verdict on a cell's output, from all that its launches and its reference's have stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from attnsweep.accuracy.drift import Drift, drifts
from attnsweep.accuracy.faults import far_off, own_faults, samples
from attnsweep.accuracy.flips import Flips, flips
from attnsweep.schema.accuracy import Probes
from attnsweep.schema.notes import Note, note
from attnsweep.schema.suite import Checks

OVER_MAX_KL, MAYBE_OVER_MAX_KL = "over max_kl", "maybe over max_kl"
_BARS = {
    "over_max_kl": OVER_MAX_KL,
    "maybe_over_max_kl": MAYBE_OVER_MAX_KL,
    "retrieval_lost": "worse at retrieval",
    "task_lost": "worse at a task",
}


@dataclass(frozen=True, kw_only=True)
class OutputVerdict:
    verdict: Literal["passed", "reference", "inaccurate", "incorrect", "not checked"]
    reasons: list[Note] = field(default_factory=list)
    max_kl: float = Checks().max_kl
    drift: list[Drift] = field(default_factory=list)  # the reference's own is the floor, or else none at all
    floor: list[Drift] = field(default_factory=list)  # of a second launch of the reference
    flips: list[Flips] = field(default_factory=list)
    script: Probes | None = field(default=None, compare=False, repr=False)  # the reference's
    sample: str | None = None  # of an incorrect cell's text
    reference_sample: str | None = None

    @property
    def bars(self) -> list[str]:
        """Why it is never recommended, though it works."""
        return list(dict.fromkeys(_BARS[each.code] for each in self.reasons if each.code in _BARS))

    @property
    def is_barred_in_doubt(self) -> bool:
        """Its mean KL is over the limit, but by no more than the choice of prompts may account for."""
        return self.bars == [MAYBE_OVER_MAX_KL]

    @property
    def worst(self) -> Drift | None:
        return max(self.drift, key=lambda each: each.kl.value, default=None)

    def at(self, workload: str) -> Drift | None:
        """Up to format 3, the lengths were not those of the workloads, and the longest stands for all."""
        unnamed = [each for each in self.drift if not each.workloads]
        return next(
            (each for each in self.drift if workload in each.workloads), unnamed[-1] if unnamed else None
        )


def judge_output(own: Sequence[Probes], reference: Sequence[Probes], checks: Checks) -> OutputVerdict:
    """Each has the probes of its cell's launches, in order. For the reference cell, they are one object."""
    is_reference = own is reference
    probes = next((each for each in reversed(own) if each.wrote), own[-1] if own else None)
    if probes is None or probes.skipped:
        why = probes.skipped if probes else None
        why = why or note("never_probed" if checks.enabled else "checks_off")
        return OutputVerdict(verdict="not checked", reasons=[why])
    script, floor = _script_and_floor(probes, reference, checks)
    standard = None if is_reference else script
    drift = drifts(probes, standard) if standard else []
    flipped = flips(probes, script) if script else []
    faults = own_faults(probes, standard, checks) + [
        each for found in drift for each in far_off(found, checks)
    ]
    if faults:
        sample, reference_sample = samples(probes, standard, checks)
        return OutputVerdict(
            verdict="incorrect",
            reasons=faults,
            max_kl=checks.max_kl,
            drift=drift,
            floor=floor,
            flips=flipped,
            sample=sample,
            reference_sample=reference_sample,
        )
    reasons = _shortfalls(drift, flipped, checks)
    if not (is_reference or reasons or (script and drift and len(drift) >= len(script.contexts))):
        return OutputVerdict(
            verdict="not checked", reasons=[note("unlike_tokens" if script else "no_reference")]
        )
    return OutputVerdict(
        verdict="reference" if is_reference else "inaccurate" if reasons else "passed",
        reasons=reasons,
        max_kl=checks.max_kl,
        drift=(floor or drifts(probes, probes)) if is_reference else drift,
        floor=floor,
        flips=flipped,
        script=script,
    )


def _script_and_floor(
    own: Probes, reference: Sequence[Probes], checks: Checks
) -> tuple[Probes | None, list[Drift]]:
    """The completions that `own` was held against, if they are sound, and their own server's second drift."""
    alike = [each for each in reference if each.script == own.script and each.contexts and not each.skipped]
    script = next((each for each in alike if each.wrote or each.script is None), None)
    if script is None or own_faults(script, None, checks):
        return None, []
    again = next((each for each in alike if each is not script), None)
    return script, drifts(again, script) if again else []


def _over_the_limit(drift: Sequence[Drift], max_kl: float) -> list[Note]:
    """Of the worst length, among those that are significantly over it if any is."""

    def is_clear(each: Drift) -> bool:
        return each.kl.low is None or each.kl.low > max_kl

    if not (over := [each for each in drift if each.kl.value > max_kl]):
        return []
    worst = max(over, key=lambda each: (is_clear(each), each.kl.value))
    code = "over_max_kl" if is_clear(worst) else "maybe_over_max_kl"
    return [note(code, length=worst.prompt_len, found=worst.kl.value, allowed=max_kl)]


def _shortfalls(drift: Sequence[Drift], flipped: Sequence[Flips], checks: Checks) -> list[Note]:
    found = _over_the_limit(drift, checks.max_kl)
    for each in (each for each in flipped if each.is_clear_loss):
        counts = {"lost": each.lost, "gained": each.gained, "total": each.questions}
        found.append(
            Note("task_lost", each.task, {**counts})
            if each.task
            else Note("retrieval_lost", "", {**counts, "length": each.prompt_len or 0})
        )
    return found
