"""How two servers' steps differ, in sentences that name the kernels."""

from collections.abc import Sequence

from attnsweep.profiling.attribution import TokenGap, Ungraphed
from attnsweep.profiling.causes import Cause, beyond_steps, is_pooled
from attnsweep.profiling.step_gaps import StepGap
from attnsweep.report.wording import cause_name
from attnsweep.schema.profile import Category, Phase

PHASE_TITLES: dict[Phase, str] = {"decode": "decode", "mixed": "prefill"}
ALL_SHARE, MOST_SHARE = 0.9, 0.5
_OFFSET_SHARE = 1.5
_STAND_IN_SHARE = 0.05  # of the other kernel's time, below which it is not doing the same work


def ms(value: float) -> str:
    """Without its sign."""
    size = round(abs(value), 2)
    return f"{size:,.{0 if size >= 10 else 1 if size >= 1 else 2}f} ms"


def more_or_less(gap_ms: float) -> str:
    return f"{ms(gap_ms)} {'more' if gap_ms > 0 else 'less'}"


def each_step(step: StepGap) -> str:
    return "the average step" if step.is_mean else f"each {PHASE_TITLES[step.phase]} step"


def step_cause(step: StepGap) -> str:
    if step.cause and step.cause != "idle":
        return cause_name(step.cause)
    return "CPU overhead" if step.waits_on_host else "idle time between kernels"


def steps_sentences(name: str, steps: Sequence[StepGap]) -> str:
    return " ".join(
        f"{'It' if at else name} {_predicate(step, each_step(step))}." for at, step in enumerate(steps)
    )


def _predicate(step: StepGap, which: str) -> str:
    if step.range_ms and step.unclear:
        low, high = map(more_or_less, step.range_ms)
        return f"shows no significant difference in {which} (95% CI {low} to {high})"
    if step.alike:
        return f"takes the same time for {which}, within 1%"
    return f"takes {more_or_less(step.gap_ms)} for {which}, {made_of(step, kernel_behind(step))}"


def made_of(step: StepGap, kernel: str = "") -> str:
    """Of a step that differs."""
    if (cause := step.cause) is None:
        return "with no single cause in the profiles"
    share, named = step.share(cause), step_cause(step) + (kernel and f" ({kernel})")
    if share > _OFFSET_SHARE:
        return f"which is {more_or_less(step.cause_ms)} {named}, partly offset elsewhere"
    amount = "all" if share >= ALL_SHARE else "most" if share > MOST_SHARE else ms(step.cause_ms)
    return f"{amount} of it {named}"


def kernel_behind(step: StepGap) -> str:
    """A further pass, a kernel that stands in another's place, or one that is most of the cause by itself."""
    if step.is_from_passes:
        return _passes(step)
    if not (kernels := step.kernels_of_cause):
        return ""
    grew, shrank = kernels[0], kernels[-1]
    smaller, larger = sorted((grew.other_us, shrank.base_us))
    if not grew.base_us and not shrank.other_us and smaller > _STAND_IN_SHARE * larger:
        return f"{grew.name} in place of {shrank.name}"
    moved = grew if step.gap_ms > 0 else shrank
    return moved.name if moved.grew_us / 1e3 / step.cause_ms > MOST_SHARE else ""


def _passes(step: StepGap) -> str:
    how = (
        "as two passes through the model, not one"
        if step.more_passes > 0
        else "as one pass through the model, not two"
    )
    return f"running prefill and decode {how}"


def cause_clause(cause: Cause, gap: TokenGap) -> str:
    """What follows the name of the gap's other side. It names no kernel."""
    if cause.kind == "steps":
        first, *rest = cause.steps
        where = each_step(first)
        others = "".join(f" and {more_or_less(step.cause_ms)} in {each_step(step)}" for step in rest)
        why = f", from {_passes(first)}" * first.is_from_passes
        return f"spends {more_or_less(first.cause_ms)} on {step_cause(first)} in {where}{others}{why}"
    effect = f"which {'costs' if cause.token_ms > 0 else 'saves'} {ms(cause.token_ms)} per token"
    if cause.kind == "mix":
        return f"waits {'more' if cause.token_ms > 0 else 'less'} for other requests' prefills, {effect}"
    before, after = (1 / each.steps for each in gap.times)
    return f"gives each request {after:.2f} tokens per step instead of {before:.2f}, {effect}"


def gap_sentences(gap: TokenGap, name: str) -> str:
    """All that the profiles say of one gap. `name` is what to call its other side."""
    steps = [gap.mean_step] if is_pooled(gap) else gap.steps
    parts = [
        steps_sentences(name, steps),
        why_pooled(gap),
        *(f"{'It' if steps else name} {cause_clause(each, gap)}." for each in beyond_steps(gap)),
        *(graphs_advice([each]) for each in gap.ungraphed),
        doubts(gap),
    ]
    return " ".join(filter(None, parts))


def why_pooled(gap: TokenGap) -> str:
    if not gap.is_timed_by_kind:
        return "Prefills came too often to time decode steps on their own."
    return "The launches do not show whether decode or prefill steps differ." if is_pooled(gap) else ""


def doubts(gap: TokenGap) -> str:
    """One sentence, if any."""
    unexplained = (
        f"the profiles do not account for this gap ({gap.unexplained_ms:+.2f} ms per token is unexplained, "
        f"of {gap.measured_ms:+.2f} ms)"
    )
    turned = "on another machine the gap in time per token went the other way"
    said = ", and ".join([unexplained] * (not gap.is_explained) + [turned] * gap.turns_elsewhere)
    return said and f"{said[0].upper()}{said[1:]}."


def graphs_advice(found: Sequence[Ungraphed]) -> str:
    """For steps of one phase, under one limit."""
    steps, largest = f"{PHASE_TITLES[found[0].phase]} steps", max(found, key=lambda each: each.tokens)
    if not (limit := largest.limit):
        return f"The slower {steps} run without full CUDA graphs. The cuda_graphs axis measures that cost."
    sizes = " to ".join(dict.fromkeys(f"{n:,}" for n in (min(each.tokens for each in found), largest.tokens)))
    return (
        f"The slower {steps} have {sizes} tokens, and the largest CUDA graph holds {limit.tokens:,}. To test "
        f"whether larger graphs help, add the axis {limit.setting}: [{limit.tokens}, {largest.size_to_try}]."
    )


def growth_clause(step: StepGap) -> str:
    kernels = ", ".join(
        f"{each.name} from {each.base_us:,.0f} to {each.other_us:,.0f} µs"
        if each.base_us
        else f"{each.name}, which is new, takes {each.other_us:,.0f} µs"
        for each in step.kernels
    )
    cause = f"{step_cause(step)} grew by {ms(step.cause_ms)}"
    clause = f"{each_step(step)} is {ms(step.gap_ms)} longer, and {cause}"
    return f"{clause} ({kernels})" if kernels else clause


def moved_clause(step: StepGap, category: Category) -> str:
    by_ms = step.parts_ms[category]
    return f"{cause_name(category)} {'grew' if by_ms > 0 else 'shrank'} by {ms(by_ms)} in {each_step(step)}"
