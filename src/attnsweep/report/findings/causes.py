"""Why one side of a finding is ahead: for lack of KV cache, or by what the profiles show."""

from attnsweep.base.text import counted
from attnsweep.compare.effects import Effect, Gain
from attnsweep.profiling.attribution import TokenGap
from attnsweep.profiling.causes import main_cause
from attnsweep.report.analysis import Analysis
from attnsweep.report.findings.phrases import opening, place, sides
from attnsweep.report.findings.steps import ALL_SHARE, MOST_SHARE, cause_clause, made_of, more_or_less

_EVICTS_BY = 0.1  # of all prompt tokens


def cause(analysis: Analysis, effect: Effect) -> str:
    """Of the largest significant difference that has a known cause."""
    gaps = {id(pair): gap for pair, gap in analysis.token_gaps}
    wins = sorted([*effect.wins, *effect.losses], key=lambda each: -each.ratio.value)
    profiled = [(found, gap) for found in wins if (gap := gaps.get(id(found.pair)))]

    def located(found: Gain, said: str) -> str:
        if len(wins) == 1:
            return opening(said)
        # Where one side has all the wins, the largest has just been named.
        is_named = found is wins[0] and not (effect.wins and effect.losses)
        return f"There, {said}" if is_named else opening(f"{place(analysis.results, found.other)}, {said}")

    for found in wins:
        gap = gaps.get(id(found.pair))
        if why := _lack_of_cache(found) or (gap and _from_profiles(found, gap)):
            return located(found, f"the {why}.")
    for found, gap in profiled:
        if partly := _shorter_step(found, gap):
            return located(found, partly)
    return "The profiles do not show why." if profiled else ""


def _lack_of_cache(found: Gain) -> str:
    ahead, behind = sides(found)
    more, less = (row.mean("hit_rate") for row in (found.other, found.base))
    expected = found.base.mean("expected_hit_rate")
    if more and expected and less is not None and min(more, expected) - less > _EVICTS_BY:
        return (
            f"cause is eviction: the prefix cache's hit rate is {less:.0%} for {behind}, and {more:.0%} "
            f"for {ahead}"
        )
    if (preempted := found.base.mean("preemptions")) and found.other.mean("preemptions") == 0:
        times = counted(max(1, round(preempted)), "preemption")
        return f"likely cause is that {behind} runs out of KV cache, with {times} in a measurement"
    return ""


def _is_ahead(found: Gain, gap: TokenGap) -> bool:
    return gap.other.cell.name == found.other.cell.name


def _from_profiles(found: Gain, gap: TokenGap) -> str:
    is_ahead = _is_ahead(found, gap)
    return profiled_cause(gap, sides(found)[not is_ahead], is_ahead=is_ahead)


def _shorter_step(found: Gain, gap: TokenGap) -> str:
    """What is left to say where TPOT is too noisy to be explained, as on a saturated server."""
    step, is_ahead = gap.mean_step, _is_ahead(found, gap)
    if not (step.range_ms and step.cause) or (step.gap_ms < 0) != is_ahead or gap.turns_elsewhere:
        return ""
    name = sides(found)[not is_ahead]
    said = f"{name} takes {more_or_less(step.gap_ms)} for the average step, {made_of(step)}"
    return said + ("." if gap.is_explained else ", though the profiles do not account for the whole gap.")


def profiled_cause(gap: TokenGap, name: str, *, is_ahead: bool) -> str:
    """`name` is the gap's other side. Profiles explain TPOT, so they say nothing where that disagrees."""
    main = main_cause(gap)
    if not main or not gap.is_explained or gap.turns_elsewhere or (gap.measured_ms < 0) != is_ahead:
        return ""
    share = main.token_ms / gap.measured_ms
    how = "cause" if share >= ALL_SHARE else "main cause" if share > MOST_SHARE else "largest cause"
    return f"{how} is that {name} {cause_clause(main, gap)}"
