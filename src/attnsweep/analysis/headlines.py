"""One answer for each workload, with the few rivals that show what its settings are worth."""

from dataclasses import dataclass

from attnsweep.analysis.answers import Answer, Rival
from attnsweep.analysis.intervals import Estimate
from attnsweep.analysis.metrics import higher_is_better
from attnsweep.analysis.results import Row


@dataclass(frozen=True)
class Headline:
    answer: Answer  # at the workload's heaviest load
    led_by_others: list[Answer]  # at the workload's loads where that leader is not among the best

    @property
    def telling(self) -> list[Rival]:
        """The closest rival, and those that differ from the leader in one setting."""
        own = self.answer.leader.cell.labels.items()
        rivals = self.answer.rivals
        return [*rivals[:1], *(each for each in rivals[1:] if len(each.row.cell.labels.items() - own) == 1)]

    def lead_over(self, rival: Rival) -> Estimate:
        """Above 1 where the leader is better, whichever way the metric runs."""
        return rival.ratio if higher_is_better(self.answer.metric) else inverse(rival.ratio)


def headlines(answers: list[Answer]) -> list[Headline]:
    by_workload: dict[str, list[Answer]] = {}
    for answer in answers:
        by_workload.setdefault(answer.leader.workload, []).append(answer)
    found = []
    for own in by_workload.values():
        heaviest = max(own, key=lambda answer: load_order(answer.leader))
        name = heaviest.leader.cell.name
        found.append(Headline(heaviest, [each for each in own if name not in _best(each)]))
    return found


def load_order(row: Row) -> tuple[float, int]:
    return row.settings.load.rate or 0, row.settings.load.concurrency or 0


def inverse(each: Estimate, scale: float = 1.0) -> Estimate:
    """An interval that reaches 0 has no inverse."""
    if not (each.low and each.high and each.low > 0):
        return Estimate(scale / each.value, each.launches)
    return Estimate(scale / each.value, each.launches, scale / each.high, scale / each.low)


def _best(answer: Answer) -> list[str]:
    tied = [rival.row for rival in answer.rivals if rival.ratio.low is not None and not rival.beaten]
    return [row.cell.name for row in (answer.leader, *tied)]
