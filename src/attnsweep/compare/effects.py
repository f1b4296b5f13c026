"""What changing one setting is worth at each load, with the other settings held."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import Comparison, Comparisons, ratio_of
from attnsweep.compare.winners import Answer, deciding_metric, headlines
from attnsweep.results.table import SIMULATED, CellResult, Results, Row
from attnsweep.results.titles import flash_attn_version
from attnsweep.schema.evidence import FLASH_ATTN
from attnsweep.schema.metrics import higher_is_better
from attnsweep.stats.intervals import Estimate, inverse, is_slight

_PLAIN = ("off", "bf16", "f16", "auto")
_FURTHEST_REVERSAL = 2  # in settings changed
_ORDER = {"attention": 0, "kv_cache": 1}


@dataclass(frozen=True)
class Gain:
    """Of `other` over `base`, at one point."""

    pair: Comparison
    base: Row
    other: Row
    metric: str
    ratio: Estimate  # above 1 where `other` is better, whichever way the metric runs

    @classmethod
    def of(cls, pair: Comparison, metric: str) -> "Gain | None":
        if not (ratio := pair.ratios.get(metric) or ratio_of(pair.rows, metric)):
            return None
        return cls(pair, *pair.rows[0], metric, ratio if higher_is_better(metric) else inverse(ratio))

    @property
    def is_won(self) -> bool:
        return self.ratio.finding == "significant" and self.ratio.value > 1

    def turned(self) -> "Gain":
        return Gain(self.pair, self.other, self.base, self.metric, inverse(self.ratio))


@dataclass(frozen=True)
class Effect:
    """Of one cell over another that differs from it on one axis."""

    gains: list[Gain]  # one for each point

    @property
    def axis(self) -> str:
        return self.gains[0].pair.contrast.axis

    @property
    def labels(self) -> tuple[str, str]:
        """The base's and the other's."""
        first = self.gains[0]
        return first.base.cell.labels[self.axis], first.other.cell.labels[self.axis]

    @property
    def context(self) -> dict[str, str]:
        return self.gains[0].pair.context or {}

    @property
    def wins(self) -> list[Gain]:
        """The significant ones, from the smallest to the largest."""
        return sorted((each for each in self.gains if each.is_won), key=lambda each: each.ratio.value)

    @property
    def losses(self) -> list[Gain]:
        """As the base's wins."""
        return self.turned().wins

    @property
    def size(self) -> float:
        """The largest significant difference either way, as a logarithm."""
        return max((math.log(each.ratio.value) for each in (*self.wins, *self.losses)), default=0.0)

    def turned(self) -> "Effect":
        return Effect([each.turned() for each in self.gains])

    def leading(self) -> "Effect":
        """Turned so that its other side is the one that wins more often, or else measured better."""

        def score(each: Effect) -> tuple[int, int]:
            return len(each.wins), sum(one.ratio.value > 1 for one in each.gains)

        return max(self, self.turned(), key=score)

    @property
    def rests_on_simulation(self) -> bool:
        """Whether a simulated acceptance decides it. One that both sides share does not."""
        cells = self.gains[0].base.cell, self.gains[0].other.cell
        return self.axis == "speculation" and any(cell.acceptance == SIMULATED for cell in cells)

    def is_like(self, other: "Effect") -> bool:
        """Whether the two are between the same values of one axis."""
        return (self.axis, self.labels) == (other.axis, other.labels)

    def unlike(self, labels: Mapping[str, str]) -> list[str]:
        """The axes on which its context differs from those settings."""
        return [axis for axis, label in self.context.items() if labels.get(axis) != label]


@dataclass(frozen=True)
class Effects:
    every: list[Effect]  # with FlashAttention, or the plain value of an axis, as the base
    start: CellResult | None  # the best cell, or the fastest where none may be named
    # For each axis, those that change `start` least. The backends come first, and under FP8 if it ran.
    by_axis: list[list[Effect]]


def effects_of(results: Results, compared: Comparisons, answers: list[Answer]) -> Effects:
    """An unfinished run has none, since it names no winner."""
    if results.unfinished or not (start := _start(results, answers)):
        return Effects([], None, [])
    every = [
        each.turned() if _is_plain(each.labels[1]) > _is_plain(each.labels[0]) else each
        for each in _every(compared)
    ]
    by_axis = [_nearest(own, start) for own in grouped((each.axis, each) for each in every).values()]
    by_axis.sort(key=lambda own: (_ORDER.get(own[0].axis, len(_ORDER)), -own[0].size))
    return Effects(every, start, by_axis)


def _start(results: Results, answers: list[Answer]) -> CellResult | None:
    if found := headlines(answers):
        return found[0].answer.leader.cell
    ranked = [row for row in results.rows if row.ranked]
    rows = [row for row in ranked if row.point == ranked[0].point]
    return max(rows, key=lambda row: row.mean("output_throughput") or 0.0).cell if rows else None


def _every(compared: Comparisons) -> list[Effect]:
    gains: list[Gain] = []
    for pair in compared.pairs:
        wanted = deciding_metric(pair.rows[0][0]), "median_tpot_ms"
        gains += islice(filter(None, (Gain.of(pair, metric) for metric in wanted)), 1)
    by_cells = grouped(((each.base.cell.name, each.other.cell.name), each) for each in gains)
    return list(map(Effect, by_cells.values()))


def _is_plain(label: str) -> bool:
    return label in _PLAIN or label.startswith(FLASH_ATTN)


def _nearest(effects: list[Effect], start: CellResult) -> list[Effect]:
    """For each two values of one axis, the effect whose context is most like that of `start`."""

    def of_each(among: Iterable[Effect], ran: Callable[[Effect], object] = lambda _: None) -> list[Effect]:
        by_values = grouped(((each.labels, ran(each)), each) for each in among)
        return [min(own, key=lambda each: len(each.unlike(start.labels))) for own in by_values.values()]

    if backends := list(filter(is_of_the_backends, effects)):
        # FlashInfer is held first against the version of FlashAttention that does best.
        under_fp8 = list(filter(is_under_fp8, backends))
        found = of_each(under_fp8 or backends, lambda each: flash_attn_version(each.gains[0].base.cell))
        found.sort(key=lambda each: fmean(one.ratio.value for one in each.gains))
        return [own[0] for own in grouped((each.labels, each) for each in found).values()]
    # The engines are held against each other under each backend, and first where they are closest.
    axis = effects[0].axis
    found = of_each(effects, lambda each: axis == "engine" and each.context.get("attention"))
    label = start.labels[axis]
    found = [each for each in found if label in each.labels] or found
    return sorted(
        found, key=lambda each: (not _is_plain(each.labels[0]), each.rests_on_simulation, each.size)
    )


def reversing(effect: Effect, among: Iterable[Effect]) -> list[Effect]:
    """For each side that wins nowhere in `effect`, the nearest of `among` in which it does.

    If each side wins somewhere, those one setting away in which one side wins everywhere.
    """
    alike, found = [each for each in among if each.is_like(effect)], []
    if effect.wins and effect.losses:
        near = (each for each in alike if len(each.unlike(effect.context)) == 1)
        return [each for each in near if len(each.gains) in (len(each.wins), len(each.losses))]
    for winning in ([each for each in alike if each.wins], [each for each in alike if each.losses]):
        by_distance = grouped((len(each.unlike(effect.context)), each) for each in winning)
        if 0 < (nearest := min(by_distance, default=0)) <= _FURTHEST_REVERSAL:
            found += [each for each in by_distance[nearest] if each not in found]
    return found


def rank_alike(one: Effect, other: Effect) -> bool | None:
    """Whether the same side wins, or neither does, at each point that both have. None if that is unsure."""
    theirs = {each.base.point: each.ratio for each in other.gains}
    pairs = [(each.ratio, theirs[each.base.point]) for each in one.gains if each.base.point in theirs]
    found = {_rank_alike(*pair) for pair in pairs}
    return False if False in found else True if found == {True} else None


def _rank_alike(one: Estimate, other: Estimate) -> bool | None:
    if not (one.low and one.high and other.low and other.high) or None in (_winner(one), _winner(other)):
        return None
    if _winner(one) == _winner(other):
        return True
    return False if one.high < other.low or other.high < one.low else None


def _winner(ratio: Estimate) -> int | None:
    """1 for the other side, -1 for the base, and 0 where any lead is too small to count."""
    if ratio.finding == "equal" or (ratio.finding == "significant" and is_slight(ratio)):
        return 0
    return None if ratio.finding != "significant" else 1 if ratio.value > 1 else -1


def is_of_the_backends(effect: Effect) -> bool:
    base, other = effect.labels
    return effect.axis == "attention" and base.startswith(FLASH_ATTN) and other == "flashinfer"


def is_fp8(cache: str) -> bool:
    return cache.startswith("fp8")


def is_under_fp8(effect: Effect) -> bool:
    return is_fp8(effect.context.get("kv_cache", ""))
