"""How one kind of step differs between two servers, and what that is mostly made of."""

from collections import defaultdict
from dataclasses import dataclass

from attnsweep.profiling.phases import Phases, TypicalStep
from attnsweep.schema.profile import CATEGORIES, PHASES, Category, Phase
from attnsweep.stats.intervals import Estimate

_ALIKE_SHARE = 0.01  # of the step
_LEAST_CAUSE_SHARE = 0.3


@dataclass(frozen=True)
class KernelChange:
    name: str
    category: Category
    base_us: float
    other_us: float

    @property
    def grew_us(self) -> float:
        return self.other_us - self.base_us


@dataclass(frozen=True, kw_only=True)
class StepGap:
    """The other's step minus the base's."""

    phase: Phase
    base_ms: float
    gap_ms: float
    parts_ms: dict[Category, float]
    kernels: list[KernelChange]  # the one that grew most first
    waits_on_host: bool = False  # on either side; if not, idle time lies between a graph's kernels
    range_ms: tuple[float, float] | None = None  # the gap's interval, over paired launches
    is_mean: bool = False  # whether it is over both kinds of step
    more_passes: int = 0  # through the model: 1 if only the other prefills alone, and -1 if only the base

    @property
    def alike(self) -> bool:
        return abs(self.gap_ms) <= _ALIKE_SHARE * self.base_ms

    @property
    def unclear(self) -> bool:
        """The launches show neither a gap nor that the steps are alike."""
        if self.range_ms is None:
            return False
        low, high = self.range_ms
        return low <= 0 <= high and max(-low, high) > _ALIKE_SHARE * self.base_ms

    @property
    def cause(self) -> Category | None:
        """The category that moved furthest the way of the gap, if that is a good part of it."""
        if self.alike or self.unclear:
            return None
        furthest = max(self.parts_ms, key=self.share)
        return furthest if self.share(furthest) >= _LEAST_CAUSE_SHARE else None

    @property
    def cause_ms(self) -> float:
        return self.parts_ms[self.cause] if self.cause else 0.0

    @property
    def unexplained_ms(self) -> float:
        return self.gap_ms - sum(self.parts_ms.values())

    def share(self, category: Category) -> float:
        return self.parts_ms[category] / self.gap_ms

    @property
    def is_from_passes(self) -> bool:
        """Each pass reads all the weights, so a further one shows as matmul, whichever kernels run."""
        return self.cause == "matmul" and self.cause_ms * self.more_passes > 0

    @property
    def kernels_of_cause(self) -> list[KernelChange]:
        return [kernel for kernel in self.kernels if kernel.category == self.cause]


def trace_gaps(base: Phases, other: Phases) -> list[StepGap]:
    """Between two profiles as they stand, with no unprofiled window to hold them against."""
    return [
        StepGap(
            phase=phase,
            base_ms=base[phase].length_us / 1e3,
            gap_ms=(other[phase].length_us - base[phase].length_us) / 1e3,
            parts_ms={each: (other[phase].us[each] - base[phase].us[each]) / 1e3 for each in CATEGORIES},
            kernels=_kernel_changes(base[phase], other[phase]),
            waits_on_host=base[phase].waits_on_host or other[phase].waits_on_host,
        )
        for phase in PHASES
        if phase in base and phase in other
    ]


def like_gaps(base: Phases, other: Phases) -> list[StepGap]:
    """Of the steps that are of one size in both."""
    return [gap for gap in trace_gaps(base, other) if base[gap.phase].is_as_large_as(other[gap.phase])]


def range_of(ratio: Estimate | None, base_ms: float) -> tuple[float, float] | None:
    """A gap's interval, from that of the other's time over the base's."""
    if not (ratio and ratio.low and ratio.high):
        return None
    return (ratio.low - 1) * base_ms, (ratio.high - 1) * base_ms


def _kernel_changes(base: TypicalStep, other: TypicalStep) -> list[KernelChange]:
    us: defaultdict[tuple[str, Category], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, step in enumerate((base, other)):
        for kernel in step.kernels:
            us[kernel.name, kernel.category][side] = kernel.us_per_step
    changes = [KernelChange(name, category, *times_us) for (name, category), times_us in us.items()]
    return sorted(changes, key=lambda change: -change.grew_us)
