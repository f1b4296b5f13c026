"""Estimates with their intervals, the variances behind them, and what stopping early costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from scipy.special import stdtrit

ALPHA = 0.05
CONFIDENCE = 1 - ALPHA
# A rule that stops once the answer is clear looks at the data up to three times, and the looks share the 5%.
LOOKS = 3
SEQUENTIAL_CONFIDENCE = 1 - ALPHA / LOOKS
EQUAL_WITHIN = 0.01
USEFUL_LAUNCHES = 3
_WIDEST_LOG = 50.0

Finding = Literal["significant", "equal", "undecided"]


class Variance(NamedTuple):
    value: float
    df: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Variance":
        """Of two values or more. That of `statistics` works in fractions, and is slow."""
        return cls(math.dist(values, [fmean(values)] * len(values)) ** 2 / (len(values) - 1), len(values) - 1)

    @classmethod
    def total(cls, parts: Sequence["Variance"]) -> "Variance":
        """Of a sum of independent parts, with Satterthwaite's degrees of freedom."""
        value, weight = sum(each.value for each in parts), sum(each.value**2 / each.df for each in parts)
        return cls(value, value**2 / weight if weight else min(each.df for each in parts))

    def times(self, factor: float) -> "Variance":
        return Variance(self.value * factor, self.df)

    def margin(self, alpha: float) -> float:
        """What an estimate with this variance exceeds the truth by, with the chance `alpha`."""
        return float(stdtrit(self.df, 1 - alpha)) * math.sqrt(self.value)


class Error(NamedTuple):
    """Of an estimate's logarithm."""

    variance: Variance
    own: Variance  # the part that is this cell's own luck
    shared: Variance  # the part that its whole pool had
    drift: float = 0.0  # the most that the order of the launches may account for


@dataclass(frozen=True)
class Estimate:
    value: float
    launches: int
    low: float | None = None  # None with one launch, whose noise can't be known
    high: float | None = None
    error: Error | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_log(cls, log: float, launches: int, error: Error | None, confidence: float) -> "Estimate":
        if error is None:
            return cls(math.exp(log), launches)
        half = min(error.variance.margin((1 - confidence) / 2) + error.drift, _WIDEST_LOG)
        return cls(math.exp(log), launches, math.exp(log - half), math.exp(log + half), error)

    @property
    def finding(self) -> Finding:
        """Of a ratio: whether it differs from 1, lies within `EQUAL_WITHIN` of 1, or could be either."""
        if self.low is None or self.high is None:
            return "undecided"
        if not self.low <= 1 <= self.high:
            return "significant"
        return "equal" if max(self.high, 1 / self.low) <= 1 + EQUAL_WITHIN else "undecided"


def is_slight(ratio: Estimate) -> bool:
    """Whether the lead is too small to count, even if it is significant."""
    return abs(ratio.value - 1) <= EQUAL_WITHIN


def inverse(each: Estimate, scale: float = 1.0) -> Estimate:
    """An interval that reaches 0 has no inverse."""
    if not (each.low and each.high and each.low > 0):
        return Estimate(scale / each.value, each.launches)
    return Estimate(scale / each.value, each.launches, scale / each.high, scale / each.low)


def range_of_mean(values: Sequence[float], confidence: float = CONFIDENCE) -> tuple[float, float] | None:
    """For paired differences, which may have either sign. None with one launch."""
    if len(values) < 2:
        return None
    half = Variance.of(values).times(1 / len(values)).margin((1 - confidence) / 2)
    return fmean(values) - half, fmean(values) + half
