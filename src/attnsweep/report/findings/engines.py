"""Whether the attention backends rank alike under two engines."""

from typing import NamedTuple

from attnsweep.compare.effects import Effect, is_of_the_backends, rank_alike
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import Finding
from attnsweep.report.findings.effects import claim, doubts
from attnsweep.report.wording import label_name
from attnsweep.results.table import Results
from attnsweep.stats.intervals import EQUAL_WITHIN, is_slight

_VERDICTS = {
    True: "The backends rank alike in {} and {}.",
    False: "The backends rank differently in {} and {}.",
    None: "These launches can't show whether the backends rank alike in {} and {}.",
}


class Side(NamedTuple):
    name: str  # of its engine
    results: Results
    backends: Effect


def ranking(first: Side, other: Side) -> Finding:
    said = _VERDICTS[rank_alike(first.backends, other.backends)].format(first.name, other.name)
    detail = [f"In {each.name}, {claim(each.results, each.backends)}" for each in (first, other)]
    leads = (lead for each in (first, other) for lead in (*each.backends.wins, *each.backends.losses))
    if any(is_slight(lead.ratio) for lead in leads):
        detail.append(f"A lead of at most {EQUAL_WITHIN:.0%} counts as a tie.")
    caveats = (line for each in (first, other) for line in doubts(each.results, [each.backends]))
    return Finding(said, " ".join(detail), "\n".join(dict.fromkeys(caveats)))


def rankings(analysis: Analysis, first: Effect) -> list[Finding]:
    """Of a run with an engine axis, at the settings of its first finding."""
    alike = (each for each in analysis.effects.every if each.is_like(first))
    other = next((each for each in alike if each.unlike(first.context) == ["engine"]), None)
    if not (other and is_of_the_backends(first)):
        return []
    sides = (
        Side(label_name("engine", each.context["engine"]), analysis.results, each) for each in (first, other)
    )
    return [ranking(*sides)]
