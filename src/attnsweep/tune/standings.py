"""Where a tuning stands: which cells are out, which still contend, and which leads.

The choice rests on the screening and the race. Of the confirming launches it sees only whether they broke,
so their figures owe nothing to the luck that made a cell the leader.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import geometric_mean
from typing import NamedTuple

from attnsweep.results.status import RANKED
from attnsweep.results.table import Results, Row
from attnsweep.schema.suite import Suite

BAR_SHARE = 0.88  # of the best screened capacity. A cell that can't hold this is dropped after one trial
ROUNDS = 3
_DOUBTFUL_BAR_SHARE = 0.95
_RACE_MARGIN = 0.08  # how far a cell may trail after one round. It narrows as the rounds add up
_FEWEST_CONTENDERS, _MOST_CONTENDERS, _CELLS_PER_CONTENDER = 3, 10, 5


class Offer(NamedTuple):
    """Of one replica."""

    capacity_rps: float
    gpus: int

    def times(self, factor: float) -> "Offer":
        return Offer(self.capacity_rps * factor, self.gpus)


@dataclass(frozen=True)
class Goal:
    """The lowest cost is the fewest GPUs that meet the demand, and then the most capacity for each GPU."""

    lowest_cost: bool = True  # or else the most capacity of one replica
    demand_rps: float | None = None

    def replicas(self, capacity_rps: float) -> int | None:
        return math.ceil(self.demand_rps / capacity_rps) if self.demand_rps else None

    def worth(self, offer: Offer) -> tuple[int, float]:
        """The greater, the better."""
        if not self.lowest_cost:
            return 0, offer.capacity_rps
        return -(self.replicas(offer.capacity_rps) or 0) * offer.gpus, offer.capacity_rps / offer.gpus

    def cost_the_same(self, offers: Iterable[Offer]) -> bool:
        """Whether all need as many GPUs for the demand, even if each capacity is off by a race's margin."""
        errors = (1 - _RACE_MARGIN, 1 + _RACE_MARGIN)
        fleets = {self.worth(each.times(error))[0] for each in offers for error in errors}
        return bool(self.lowest_cost and self.demand_rps) and len(fleets) == 1

    def rate_to_match(self, rival: Offer, gpus: int) -> float:
        """The capacity, perhaps infinite, past which a replica of so many GPUs beats the rival."""
        if not self.lowest_cost:
            return rival.capacity_rps
        as_efficient = rival.capacity_rps / rival.gpus * gpus
        if not self.demand_rps:
            return as_efficient
        fleet = -self.worth(rival)[0]
        with_fewer, with_as_many = (
            self.demand_rps / replicas if replicas else math.inf
            for replicas in ((fleet - 1) // gpus, fleet // gpus)
        )
        return min(with_fewer, max(with_as_many, as_efficient))

    def advantage(self, offer: Offer, rival: Offer) -> float:
        """Above 1 if the offer is worth more."""
        return offer.capacity_rps / self.rate_to_match(rival, offer.gpus)


@dataclass(frozen=True, kw_only=True)
class Tried:
    """One cell's launches in one stage."""

    status: str = "ok"
    capacities: dict[int, float] = field(default_factory=dict)  # by block; 0 where no rate was held
    dropped_at: float | None = None  # the bar that its last search missed
    offered_rps: float | None = None  # the highest rate that its last search held
    gpus: int = 1
    spent_s: float = 0.0
    overhead_s: float = 0.0  # of a launch, around its trials
    trial_s: float = 0.0
    row: Row | None = None

    @property
    def rates(self) -> list[float]:
        return [rate for _, rate in sorted(self.capacities.items())]


Stage = Mapping[str, Tried]  # by cell


def shared_blocks(stage: Stage, cells: Sequence[str]) -> list[int]:
    """A block is of one machine, so in these the cells compare, wherever the tuning was resumed."""
    made = [set(stage.get(cell, Tried()).capacities) for cell in cells]
    return sorted(set.intersection(*made)) if made else []


def _places(cells: int) -> list[int]:
    """The most cells that each round of the race takes."""
    first = min(max(math.ceil(cells / _CELLS_PER_CONTENDER), _FEWEST_CONTENDERS), _MOST_CONTENDERS, cells)
    return [max(2, math.ceil(first / 2**done)) for done in range(ROUNDS)]


def most_race_launches(cells: int) -> int:
    return sum(_places(cells))


@dataclass(frozen=True)
class Standings:
    suite: Suite
    asked_gpus: Mapping[str, int]
    screening: Stage
    race: Stage
    confirming: Mapping[str, Stage]  # by the cell that was to be confirmed
    results: Mapping[str, Results] = field(default_factory=dict)  # by the folder of each stage

    @cached_property
    def goal(self) -> Goal:
        return Goal(self.suite.goal == "cost", self.suite.points[0].demand)

    @property
    def baseline(self) -> str:
        return self.suite.cells[0].name

    def stages(self, cell: str) -> list[Tried]:
        return [
            stage[cell] for stage in (self.screening, self.race, *self.confirming.values()) if cell in stage
        ]

    def gpus(self, cell: str) -> int:
        return max([self.asked_gpus[cell], *(tried.gpus for tried in self.stages(cell))])

    @cached_property
    def spent_gpu_s(self) -> float:
        return sum(tried.spent_s * self.gpus(cell) for cell in self.asked_gpus for tried in self.stages(cell))

    def fault(self, cell: str) -> str | None:
        return next((tried.status for tried in self.stages(cell) if tried.status not in RANKED), None)

    @cached_property
    def sound(self) -> dict[str, Offer]:
        """The screened capacity of each cell that has not broken, and has always held some rate since."""
        return {
            cell: Offer(tried.rates[-1], self.gpus(cell))
            for cell, tried in self.screening.items()
            if tried.rates and tried.rates[-1] and not self.fault(cell)
            if all(all(later.rates) for later in self.stages(cell)[1:])
        }

    @cached_property
    def best_screened(self) -> str | None:
        return max(self.sound, key=lambda cell: self.goal.worth(self.sound[cell]), default=None)

    def bar(self, cell: str, share: float = BAR_SHARE) -> float:
        """The rate that the cell must hold in the screening. It is 0 until some cell has held one."""
        if self.best_screened is None:
            return 0.0
        return self.goal.rate_to_match(self.sound[self.best_screened].times(share), self.gpus(cell))

    @cached_property
    def unscreened(self) -> list[str]:
        """With those that were dropped by the bar of a cell that has since broken."""

        def is_open(cell: str) -> bool:
            if (tried := self.screening.get(cell)) is None:
                return self.bar(cell) < math.inf
            return not self.fault(cell) and (tried.dropped_at or 0) > self.bar(cell, _DOUBTFUL_BAR_SHARE)

        return [cell.name for cell in self.suite.cells if is_open(cell.name)]

    @cached_property
    def contenders(self) -> tuple[list[str], int]:
        """Those still in the race, the leader first, and the rounds that they have all finished."""
        places = _places(len(self.suite.cells))
        cells = self._near_the_best(self.sound, 1 - BAR_SHARE)[: places[0]]
        for done in range(ROUNDS):
            blocks = shared_blocks(self.race, cells)[: done + 1]
            if len(cells) < 2 or len(blocks) <= done:
                return cells, done
            rates = {cell: [self.race[cell].capacities[block] for block in blocks] for cell in cells}
            offers = {cell: Offer(geometric_mean(rates[cell]), self.gpus(cell)) for cell in cells}
            near = self._near_the_best(offers, _RACE_MARGIN / math.sqrt(done + 1))
            cells = near[: places[min(done + 1, ROUNDS - 1)]]
            has_more = len(shared_blocks(self.race, cells)) > done + 1
            if not has_more and self.goal.cost_the_same(offers[cell] for cell in cells):
                return cells[:1], done + 1
        return cells, ROUNDS

    @property
    def leader(self) -> str | None:
        return next(iter(self.contenders[0]), None)

    def raced(self, cell: str) -> list[float]:
        return self.race[cell].rates if cell in self.race else []

    def expected(self, cell: str) -> Offer:
        """Of a sound cell in full trials. Short ones give other figures, so the race calibrates them."""
        if rates := self.raced(cell):
            return Offer(geometric_mean(rates), self.gpus(cell))
        ratios = [
            rate / offer.capacity_rps for name, offer in self.sound.items() for rate in self.raced(name)
        ]
        return self.sound[cell].times(geometric_mean(ratios or [1.0]))

    def likely_rate(self, cell: str) -> float:
        """Where a search with full trials starts.

        A short trial ends with requests still queued, so it completes less than a full one, and holds more.
        """
        completed, offered = self.expected(cell).capacity_rps, self.screening[cell].offered_rps
        return geometric_mean([completed, offered]) if offered and not self.raced(cell) else completed

    def _near_the_best(self, offers: Mapping[str, Offer], margin: float) -> list[str]:
        ranked = sorted(offers, key=lambda cell: self.goal.worth(offers[cell]), reverse=True)
        return [c for c in ranked if self.goal.advantage(offers[c], offers[ranked[0]].times(1 - margin)) >= 1]
