"""The course of a bisection: the ends, the steps between them, and the confirmation.

It follows from the saved launches alone. So it goes on wherever it was stopped, and a report retraces it.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from attnsweep.base.errors import ExitCode
from attnsweep.bisect.plan import Comparison, Kind, Plan
from attnsweep.bisect.rule import Slowdown, Symptom, clearest
from attnsweep.bisect.steps import Evidence, StalledError, Step, Wanted, measure
from attnsweep.gate.judge import gate
from attnsweep.gate.verdict import Verdict
from attnsweep.stats.bracket import Bracket

Outcome = Literal["found", "not slower", "too noisy", "unconfirmed", "broken ends", "stalled", "unfinished"]
_T = TypeVar("_T")
_Asking = Generator[Wanted, None, _T]

_INWARD = (0, 1, 3, 7)  # how far from an end a value that works is looked for
_MOST_CONFIRMATIONS = 4


@dataclass
class Search:
    plan: Plan
    evidence: Evidence
    outcome: Outcome = "unfinished"
    steps: list[Step] = field(default_factory=list)
    ends: Step | None = None  # once both work
    verdict: Verdict | None = None  # the gate's, on them
    symptoms: list[Symptom] = field(default_factory=list)
    followed: Symptom | None = None
    bracket: tuple[str, str] | None = None  # the last good value and the first bad one, so far
    stall: str = ""

    @property
    def skipped(self) -> dict[str, str]:
        """Why each value was."""
        return {value: why for step in self.steps if step.skips for value, why in step.faults.items()}

    @property
    def between(self) -> list[str]:
        """The values inside the bracket."""
        if not self.bracket:
            return []
        good, bad = (self.plan.places[each] for each in self.bracket)
        return self.plan.values[good + 1 : bad]

    @property
    def confirmation(self) -> Step | None:
        return self.steps[-1] if self.outcome == "found" else None

    @property
    def exit_code(self) -> ExitCode:
        if self.outcome in ("broken ends", "stalled"):
            return ExitCode.FAILED
        return ExitCode.FINE if self.outcome == "found" else ExitCode.INCONCLUSIVE

    def run(self) -> _Asking[None]:
        """Yields each time that the evidence lacks something, and reads it again when resumed."""
        try:
            yield from self._compare_the_ends()
            if self.ends and self.followed:
                self.outcome = yield from self._narrow(self.ends.comparison, self.followed)
        except StalledError as error:
            self.outcome, self.stall = "stalled", str(error)

    def _compare_the_ends(self) -> _Asking[None]:
        values, tries = self.plan.values, [0, 0]
        while max(tries) < len(_INWARD):
            first, last = _INWARD[tries[0]], len(values) - 1 - _INWARD[tries[1]]
            if first >= last or not self.plan.cells(ends := Comparison("ends", values[first], values[last])):
                break
            self.steps.append(step := Step(ends))
            yield from measure(step, self.plan, self.evidence, (), self._judge_the_ends)
            if not step.faults:
                return
            tries = [tries[0] + (ends.base in step.faults), tries[1] + (ends.value in step.faults)]
        self.outcome = "broken ends"

    def _judge_the_ends(self, is_last_look: bool) -> bool:
        """By the gate. But its pass allows a slowdown up to the tolerance, which is worth finding too."""
        plan, step = self.plan, self.steps[-1]
        rules = plan.sweep(step.comparison, 1).gate
        sides = step.sides(plan.axis)
        verdict = gate(*sides, rules, interleaved=True, most_launches=rules.most_launches)
        rows = [{(row.cell.name, row.point): row for row in each.rows} for each in sides]
        measured = [
            (check.outcome, Symptom.of(rows[0][key], whole, rules))
            for check in verdict.checks
            for key in [(check.cell, check.point)]
            if check.change is not None
            and (whole := Slowdown.between(rows[0][key], rows[1][key], check.metric))
        ]
        symptoms = [each for outcome, each in measured if outcome == "regression"]
        is_open = verdict.launches_needed or any(each.whole.size > each.threshold for _, each in measured)
        if (is_open or not measured) and not symptoms and not is_last_look:
            return False
        self.ends, self.verdict, self.symptoms = step, verdict, symptoms
        if symptoms:
            self.followed = clearest(symptoms)
            step.seen, step.finding = self.followed.whole, "slow"
        elif measured and not is_open:
            self.outcome, step.finding = "not slower", "good"
        else:
            self.outcome = "too noisy"
        return True

    def _narrow(self, ends: Comparison, symptom: Symptom) -> _Asking[Outcome]:
        """If fresh launches don't bear a bracket out, one of its ends may have been misjudged."""
        values = self.plan.values_of(symptom.configuration)
        findings = {values.index(ends.base): "good", values.index(ends.value): "slow"}
        settled = set(findings)
        refuted: set[tuple[str, str]] = set()
        while True:
            good, bad = ([at for at in findings if findings[at] == each] for each in ("good", "slow"))
            bracket = Bracket.of(good, bad)
            edges = [int(each or 0) for each in bracket]
            self.bracket = values[edges[0]], values[edges[1]]
            kind: Kind = "step"
            if (at := bracket.next_around([values.index(v) for v in self.skipped if v in values])) is None:
                if self.bracket not in refuted:
                    if len(refuted) == _MOST_CONFIRMATIONS:
                        return "unconfirmed"
                    if (yield from self._compare("confirm", *self.bracket, symptom)).finding == "slow":
                        return "found"
                    refuted.add(self.bracket)
                if not (doubted := [each for each in edges if each not in settled]):
                    return "unconfirmed"
                kind, at = "recheck", doubted[0]
                settled.add(at)
            if finding := (yield from self._compare(kind, ends.base, values[at], symptom)).finding:
                findings[at] = finding

    def _compare(self, kind: Kind, base: str, value: str, symptom: Symptom) -> _Asking[Step]:
        self.steps.append(step := Step(Comparison(kind, base, value, symptom.configuration), symptom))
        rule = symptom.of_neighbours if kind == "confirm" else symptom.of_a_step

        def decide(is_last_look: bool) -> bool:
            step.seen = step.slowdown(self.plan.axis, symptom)
            is_soon = kind == "recheck" and step.results and step.results.asked_launches == self.plan.looks[0]
            step.finding = (
                rule(step.seen, is_last_look) if step.seen and (is_last_look or not is_soon) else None
            )
            return step.finding is not None

        yield from measure(
            step, self.plan, self.evidence, [base] if kind == "step" else [base, value], decide
        )
        return step


def retraced(plan: Plan, evidence: Evidence) -> Search:
    """As far as the evidence goes."""
    search = Search(plan, evidence)
    next(search.run(), None)
    return search
