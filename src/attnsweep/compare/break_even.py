"""The acceptance length at which speculation is exactly as fast as none.

A request spends a share of its time in decode steps, and that time is inversely proportional to the tokens
that a step gives. The rest, which is prefill and queueing, stays as it was measured. Like
an acceptance length, the result counts only the steps that draft.
"""

import math
from dataclasses import dataclass
from statistics import fmean

from attnsweep.compare.contrasts import ratio_of
from attnsweep.results.comparability import unlike
from attnsweep.results.table import Results, Row
from attnsweep.schema.metrics import higher_is_better
from attnsweep.stats.intervals import Estimate, inverse

_DRAFTING = ("draft_tokens_per_step", "acceptance_length", "acceptance_rate")
_EVENTS_ARE_STEPS = 0.9  # if an event holds this share of a step's tokens


@dataclass(frozen=True)
class BreakEven:
    row: Row
    metric: str
    speedup: Estimate  # over the same cell without speculation
    drafting: float  # the share of its steps that drafted
    had: float  # its own acceptance length
    length: Estimate  # infinite where no acceptance would do

    @property
    def is_reachable(self) -> bool:
        speculation = self.row.cell.setup and self.row.cell.setup.speculation
        return (
            self.length.value <= speculation.tokens + 1 if speculation else math.isfinite(self.length.value)
        )


def break_evens(results: Results) -> list[BreakEven]:
    return [found for row in results.rows if (found := break_even(results, row))]


def break_even(results: Results, row: Row) -> BreakEven | None:
    plain = _without_speculation(results, row)
    per_step, drafting = row.mean("tokens_per_step"), _drafting_share(row)
    if not (plain and per_step and drafting and (shares := _decoding_shares(row, plain, per_step))):
        return None
    metric = "median_e2el_ms" if row.paced else "output_throughput"
    metric = row.settings.capacity_metric if row.settings.limits_ms else metric
    if not (ratio := ratio_of([(plain, row)], metric)):
        return None
    speedup = ratio if higher_is_better(metric) else inverse(ratio)

    def length(tokens_per_step: float) -> float:
        return 1 + max(0.0, tokens_per_step - 1) / drafting

    def needed(times: float, share: float) -> float:
        left = times - 1 + share  # for decoding, of the time that a request takes without speculation
        return length(per_step * share / left) if left > 0 else math.inf

    low = speedup.high and min(needed(speedup.high, share) for share in shares)
    high = speedup.low and max(needed(speedup.low, share) for share in shares)
    found = Estimate(needed(speedup.value, fmean(shares)), speedup.launches, low, high)
    return BreakEven(row, metric, speedup, drafting, length(per_step), found)


def _without_speculation(results: Results, row: Row) -> Row | None:
    """The cell that differs from it on one axis, which is then the one that turns speculation on."""
    if not (row.cell.speculates and row.ranked and row.unspoiled):
        return None
    own = row.cell.labels.items()
    for other in results.at(row.point):
        is_twin = not other.cell.speculates and len(other.cell.labels.items() - own) == 1
        if is_twin and other.ranked and other.unspoiled and not unlike(other, row):
            return other
    return None


def _drafting_share(row: Row) -> float:
    """Of the steps. Where a server counts only draft tokens, every draft is taken to be a whole one."""
    per_step, length, rate = (row.mean(name) or 0.0 for name in _DRAFTING)
    speculation = row.cell.setup and row.cell.setup.speculation
    per_draft = (length - 1) / rate if length and rate else speculation.tokens if speculation else per_step
    return min(1.0, per_step / per_draft) if per_step else 0.0


def _decoding_shares(row: Row, plain: Row, tokens_per_step: float) -> tuple[float, ...]:
    """Of a request's time: the share that its decode steps took, or else the least and the most.

    Where they could not be timed apart from prompts, the cell without speculation shows what prompts cost.
    Speculation makes them no cheaper, and no dearer than in proportion to TTFT. Nor are its steps shorter.
    """
    whole_ms, own_ms = row.mean("mean_e2el_ms"), _after_first_token_ms(row)
    if not (whole_ms and own_ms):
        return ()
    if steps_ms := _decode_steps_ms(row, tokens_per_step):
        return (steps_ms / whole_ms,)
    if not (plain_steps_ms := _decode_steps_ms(plain, 1.0)):
        return ()

    def times(metric: str) -> float:
        return (row.mean(metric) or 0.0) / (plain.mean(metric) or math.inf)

    held_up = (1 - plain_steps_ms / _after_first_token_ms(plain)) * times("output_throughput")
    most_ms = own_ms * (1 - held_up)
    least_ms = max(own_ms * (1 - held_up * times("mean_ttft_ms")), plain_steps_ms / tokens_per_step)
    return (min(least_ms, most_ms) / whole_ms, most_ms / whole_ms) if most_ms > 0 else ()


def _after_first_token_ms(row: Row) -> float:
    whole_ms, first_ms = row.mean("mean_e2el_ms"), row.mean("mean_ttft_ms")
    return whole_ms - first_ms if whole_ms and first_ms else 0.0


def _decode_steps_ms(row: Row, tokens_per_step: float) -> float | None:
    """What a request's steps would take with no prompt in them. None if too few such steps were seen."""
    per_event, after_ms = row.mean("tokens_per_event") or 1.0, _after_first_token_ms(row)
    if not after_ms or per_event < _EVENTS_ARE_STEPS * tokens_per_step:  # its tokens came one by one
        return None
    gaps = row.total("total_output_tokens") / row.total("completed") / per_event - 1
    clear_ms = [each.step_mix.decode_ms for each in row.counted if each.step_mix and each.step_mix.decode_ms]
    usual_ms = None if row.is_crowded_with_prefills else row.mean("median_itl_ms")
    gap_ms = fmean(clear_ms) if clear_ms else usual_ms
    return gap_ms and min(after_ms, gap_ms * gaps)
