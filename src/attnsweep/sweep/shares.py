"""Dealing a sweep's launches out to several GPUs.

Cells that differ only on the main axis always share a GPU. A block is cut along other axes only to keep
the GPUs busy. A cell meets another GPU in each block, so what differs between GPUs shows in the intervals.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from attnsweep.base.groups import grouped
from attnsweep.schema.suite import Cell
from attnsweep.sweep.order import PlannedLaunch, labels_on

# Of the time without it. Once any ratio is across GPUs, the intervals have paid most of the price.
_WORTH_CUTTING, _WORTH_ANOTHER_CUT = 0.8, 0.97
_ENOUGH_PIECES = 3  # for each seat

Share = list[PlannedLaunch]
Cost = Callable[[Sequence[PlannedLaunch]], float]


class _Piece(NamedTuple):
    block: int | None
    cells: tuple[str | None, ...]  # their labels on the axes that are cut
    places: list[int]  # of its launches, among all


def deal(
    launches: Sequence[PlannedLaunch],
    apart: Sequence[str],
    seats: int,
    cost_s: Cost,
    begun: Iterable[tuple[int, Cell, int]] = (),
) -> list[Share]:
    """A share for each seat. `apart` may be cut. `begun` has earlier launches' blocks, cells and seats."""
    taken: dict[object, int] = {(block, labels_on(cell, apart)): seat for block, cell, seat in begun}
    held = [taken.get((each.block, labels_on(each.cell, apart))) for each in launches]
    tables: list[_Table] = []
    for cuts in range(len(apart) + 1):
        pieces = grouped(
            (
                (each.block, (each.cell.name,) if each.block is None else labels_on(each.cell, apart[:cuts])),
                at,
            )
            for at, each in enumerate(launches)
            if held[at] is None
        )
        tables.append(_Table(launches, held, seats, cost_s))
        tables[-1].deal([_Piece(*key, places) for key, places in pieces.items()])
        if len(pieces) >= _ENOUGH_PIECES * seats:
            break
    (whole, *cut), least_s = tables, min(max(each.busy_s) for each in tables)
    if least_s >= _WORTH_CUTTING * max(whole.busy_s):
        return whole.shares
    return next(each for each in cut if least_s >= _WORTH_ANOTHER_CUT * max(each.busy_s)).shares


class _Table:
    def __init__(
        self, launches: Sequence[PlannedLaunch], held: list[int | None], seats: int, cost_s: Cost
    ) -> None:
        """`held` has the seat of each launch that must go to one."""
        self._launches, self._cost_s = launches, cost_s
        self._held = [[at for at, own in enumerate(held) if own == seat] for seat in range(seats)]
        self._hands: list[list[_Piece]] = [[] for _ in range(seats)]
        self.busy_s = list(map(cost_s, self.shares))

    @property
    def shares(self) -> list[Share]:
        return list(itertools.starmap(self._share, enumerate(self._hands)))

    def _share(self, seat: int, hand: list[_Piece]) -> Share:
        places = itertools.chain(self._held[seat], *(piece.places for piece in hand))
        return [self._launches[at] for at in sorted(places)]

    def deal(self, pieces: list[_Piece]) -> None:
        """The longest first, to the least busy of the seats that have had its cells least often."""
        seats = len(self._hands)
        for piece in sorted(
            pieces, key=lambda each: -self._cost_s([self._launches[at] for at in each.places])
        ):
            # A later round has one block, so there its number turns the seats.
            order = [(seat + (piece.block or 0)) % seats for seat in range(seats)]
            seat = min(order, key=lambda each: (_met(self._hands[each], piece), self.busy_s[each]))
            self._hands[seat].append(piece)
            self.busy_s[seat] = self._cost_s(self._share(seat, self._hands[seat]))
        while len(pieces) <= 2 * _ENOUGH_PIECES * seats and self._relieve_the_busiest():
            pass

    def _relieve_the_busiest(self) -> bool:
        """By an exchange of two pieces that brings neither to a seat that has its cells."""
        ours = self.busy_s.index(max(self.busy_s))
        for theirs, hand in enumerate(self._hands):
            for given, taken in itertools.product(self._hands[ours], hand):
                kept, left = [e for e in self._hands[ours] if e != given], [e for e in hand if e != taken]
                if theirs == ours or _met(kept, taken) or _met(left, given):
                    continue
                hands = {ours: [*kept, taken], theirs: [*left, given]}
                costs_s = {seat: self._cost_s(self._share(seat, own)) for seat, own in hands.items()}
                if max(costs_s.values()) < self.busy_s[ours]:
                    for seat, own in hands.items():
                        self._hands[seat], self.busy_s[seat] = own, costs_s[seat]
                    return True
        return False


def _met(hand: list[_Piece], piece: _Piece) -> int:
    return sum(each.cells == piece.cells for each in hand)
