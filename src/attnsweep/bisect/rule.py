"""When a value counts as slower than a good one, as the same, or as the culprit. Sizes are logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from attnsweep.compare.contrasts import ratio_of
from attnsweep.gate.thresholds import bounds
from attnsweep.results.table import Row
from attnsweep.schema.metrics import higher_is_better
from attnsweep.schema.suite import GateRules
from attnsweep.stats.intervals import ALPHA, LOOKS, Error, Estimate, Variance

Finding = Literal["good", "slow"]

_LEAST_RATIO = 1e-9
_STEP_ALPHA = ALPHA / LOOKS
_RESOLVED_DEVIATIONS = 3.5  # a slowdown of so many times a block's noise shows within a few blocks
_NEARLY_AS_CLEAR = 0.5


@dataclass(frozen=True)
class Slowdown:
    """Of one metric, from a base to a value that took turns with it."""

    metric: str
    ratio: Estimate
    error: Error

    @classmethod
    def between(cls, base: Row, other: Row, metric: str) -> "Slowdown | None":
        """None until two blocks count. Spoiled windows decide nothing."""
        if not (base.unspoiled and other.unspoiled):
            return None
        ratio, values = ratio_of([(base, other)], metric), other.by_block(metric).values()
        if len(values) > 1 and not any(values) and any(base.by_block(metric).values()):
            none = Variance(0.0, 1)  # as is the capacity of a server that never met its limits
            ratio = Estimate(0.0, len(values), 0.0, 0.0, Error(none, none, none))
        return cls(metric, ratio, ratio.error) if ratio and ratio.error else None

    @property
    def size(self) -> float:
        return _worse_by(self.metric, self.ratio.value)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = sorted(_worse_by(self.metric, end or 0.0) for end in (self.ratio.low, self.ratio.high))
        return low, high

    @property
    def noise(self) -> float:
        """The standard deviation of one block's ratio."""
        return math.sqrt(self.error.variance.value * self.ratio.launches)


@dataclass(frozen=True)
class Symptom:
    """A regression that the gate found between the ends of the axis."""

    configuration: str
    point: str
    whole: Slowdown
    threshold: float

    @classmethod
    def of(cls, base: Row, whole: Slowdown, rules: GateRules) -> "Symptom":
        share = bounds(rules, whole.metric, base).threshold
        ratio = 1 - share if higher_is_better(whole.metric) else 1 + share
        return cls(base.cell.name, base.point, whole, _worse_by(whole.metric, ratio))

    @property
    def metric(self) -> str:
        return self.whole.metric

    def cut(self, seen: Slowdown) -> float:
        """A value is bad from here on: the threshold, if noise allows, and at most half of the whole."""
        resolved = _RESOLVED_DEVIATIONS * max(self.whole.noise, seen.noise)
        return min(self.whole.size / 2, max(self.threshold, resolved / 2))

    def of_a_step(self, seen: Slowdown, is_last_look: bool) -> Finding | None:
        """A step only chooses where to look next, so at the last look it takes the likelier side."""
        cut, margin = self.cut(seen), seen.error.variance.margin(_STEP_ALPHA) + seen.error.drift
        if seen.size > cut:
            return "slow" if is_last_look or seen.size > margin else None
        return "good" if is_last_look or seen.size + margin < 2 * cut else None

    def of_neighbours(self, seen: Slowdown, is_last_look: bool) -> Finding | None:
        """Blame needs an interval that excludes no change, and before the last look, small ones too."""
        cut, (low, high) = self.cut(seen), seen.interval
        if seen.size > cut and low > (0 if is_last_look else min(cut, self.threshold)):
            return "slow"
        return "good" if high < cut or is_last_look else None

    def is_partly_elsewhere(self, culprit: Slowdown) -> bool:
        """Whether the culprit clearly leaves a regression's worth of the whole slowdown unexplained."""
        margin = Variance.total([self.whole.error.variance, culprit.error.variance]).margin(ALPHA / 2)
        return self.whole.size - culprit.size > max(self.threshold, margin)


def clearest(symptoms: Sequence[Symptom]) -> Symptom:
    """Or an earlier one that is nearly as clear, since throughput comes first and means most to a reader."""
    scores = [max(each.whole.interval[0], 0.0) / max(each.threshold, _LEAST_RATIO) for each in symptoms]
    least = _NEARLY_AS_CLEAR * max(scores)
    return next(each for each, score in zip(symptoms, scores, strict=True) if score >= least)


def _worse_by(metric: str, ratio: float) -> float:
    return math.log(max(ratio, _LEAST_RATIO)) * (-1 if higher_is_better(metric) else 1)
