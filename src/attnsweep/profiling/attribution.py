"""The measured gap in time per token between two cells, split into its causes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import msgspec

from attnsweep.compare.contrasts import Comparison
from attnsweep.engines.known import ENGINES, engine_of
from attnsweep.profiling.phases import phases
from attnsweep.profiling.step_gaps import StepGap, range_of, trace_gaps
from attnsweep.profiling.token_time import TokenTime, token_time
from attnsweep.results.table import CellResult, Observation, Results, Row
from attnsweep.schema.metrics import CAPACITIES
from attnsweep.schema.profile import CATEGORIES, Category, GraphLimit, Phase, StepMix
from attnsweep.stats.intervals import range_of_mean
from attnsweep.stats.ratios import Sample, mean

_GAP_SHARE, _TOKEN_SHARE = 0.1, 0.01  # the most that may be left unexplained: either will do
_LEAD_SHARE = 0.05  # of a step: a smaller loss is not worth a sweep
_GRAPH_SIZE_STEP = 64
_MOST_TIMED_OVER_PROFILED = 1.25


@dataclass(frozen=True, kw_only=True)
class Ungraphed:
    """The steps in which a cell loses time to the host, and which ran with no whole CUDA graph."""

    phase: Phase
    tokens: int
    limit: GraphLimit | None  # that they exceed; None if the cell has no full graphs at any size

    @property
    def size_to_try(self) -> int:
        return math.ceil(self.tokens / _GRAPH_SIZE_STEP) * _GRAPH_SIZE_STEP


@dataclass(frozen=True)
class TokenGap:
    """Milliseconds a token, the other's minus the base's."""

    base: Row
    other: Row
    times: tuple[TokenTime, TokenTime]
    steps: list[StepGap]
    # Over both kinds, had the two cells the same mix of them. Its phase and its kernels are those of the kind
    # that makes more of the gap.
    mean_step: StepGap
    parts_ms: dict[Phase, dict[Category, float]]
    mix_ms: float  # from reading more prompts for each token, or reading them in more steps
    accepted_ms: float  # from the tokens that each step gives
    range_ms: tuple[float, float] | None = None  # the measured gap's interval

    @property
    def measured_ms(self) -> float:
        return self.times[1].token_ms - self.times[0].token_ms

    @property
    def unexplained_ms(self) -> float:
        steps_ms = sum(sum(parts.values()) for parts in self.parts_ms.values())
        return self.measured_ms - steps_ms - self.mix_ms - self.accepted_ms

    @property
    def is_timed_by_kind(self) -> bool:
        """If not, only the mean step is known, and its idle time is split as it is in the profile."""
        return all(each.decode_ms for each in self.times)

    @property
    def is_explained(self) -> bool:
        allowed_ms = max(_GAP_SHARE * abs(self.measured_ms), _TOKEN_SHARE * self.times[0].token_ms)
        return abs(self.unexplained_ms) <= allowed_ms

    @property
    def ungraphed(self) -> list[Ungraphed]:
        found = (_ungraphed(step, self.other if step.gap_ms > 0 else self.base) for step in self.steps)
        return list(filter(None, found))

    @property
    def turns_elsewhere(self) -> bool:
        """Whether a pair of launches on another machine put the two cells in the opposite order."""
        base, other = (row.by_block("mean_tpot_ms") for row in (self.base, self.other))
        elsewhere = (base.keys() & other.keys()) - {each.block for each in _beside_its_profile(self.base)}
        gaps_ms = [other[block] - base[block] for block in elsewhere]
        least_ms = _TOKEN_SHARE * self.times[0].token_ms
        notable = [each for each in gaps_ms if min(abs(each), abs(self.measured_ms)) > least_ms]
        return any(each * self.measured_ms < 0 for each in notable)


def explained_pairs(pairs: Sequence[Comparison]) -> list[tuple[Comparison, TokenGap]]:
    """A search leaves each cell at its own rate, so its times per token do not compare."""
    timed = [pair for pair in pairs if pair.ratios.keys().isdisjoint(CAPACITIES)]
    return [(pair, gap) for pair in timed if (gap := gap_between(*pair.rows[0]))]


def as_explained(results: Results, pairs: Sequence[Comparison]) -> Results:
    """With only the rows of `pairs`, and the launches and machines that their gaps are from."""
    shown = [row for each in pairs for pair in each.rows for row in pair]
    rows = [replace(row, observations=_beside_its_profile(row)) for row in shown]
    used = {each.machine for row in rows for each in row.observations}
    machines = [each for each in results.machines if each.id in used]
    labels = {each for row in rows for each in row.cell.labels.items()}
    axes = {
        axis: [each for each in values if (axis, each) in labels] for axis, values in results.axes.items()
    }
    return replace(results, rows=rows, machines=machines, axes=axes)


def gap_between(base: Row, other: Row, *, paired: bool = True) -> TokenGap | None:
    """None unless both have a profile that fits their windows. `paired` rows ran in the same blocks."""
    mixes = [_mixes(row) for row in (base, other)]
    if paired:
        mixes = [{block: each[block] for block in mixes[0].keys() & mixes[1].keys()} for each in mixes]
    if not (base.profile and other.profile and all(mixes)) or misfit_ms(base) or misfit_ms(other):
        return None
    first, second = phases(base.profile.ranks), phases(other.profile.ranks)
    # A kind of step that only one profile caught explains nothing.
    first, second = ({p: each[p] for p in first if p in second} for each in (first, second))
    if not (profiled := trace_gaps(first, second)):
        return None
    more = prefills_alone(other.cell) - prefills_alone(base.cell)
    profiled = [replace(each, more_passes=more) if each.phase == "mixed" else each for each in profiled]
    before, after = _timed_alike(mixes)
    a, b = token_time(first, list(before.values())), token_time(second, list(after.values()))
    gap = _split(base, other, a, b, profiled)
    if not paired:
        return gap
    blocks = [
        _split(base, other, token_time(first, [before[n]]), token_time(second, [after[n]]), profiled)
        for n in before
    ]

    def with_range(step: StepGap, of_blocks: list[StepGap]) -> StepGap:
        return replace(step, range_ms=range_of_mean([each.gap_ms for each in of_blocks], base.confidence))

    steps = [step for block in blocks for step in block.steps]
    ratio = mean(Sample.of([after[n].token_ms / before[n].token_ms for n in before]), base.confidence)
    return replace(
        gap,
        steps=[with_range(step, [each for each in steps if each.phase == step.phase]) for step in gap.steps],
        mean_step=with_range(gap.mean_step, [block.mean_step for block in blocks]),
        range_ms=range_of(ratio, a.token_ms),
    )


def misfit_ms(row: Row) -> tuple[float, float] | None:
    """A decode step's timed and profiled lengths, if they are too far apart to be of the same steps.

    The profiler only slows a server. So either the client's gaps are not the GPU's steps, as when the process
    that sends tokens falls behind, or the profile caught lighter steps than the window had.
    """
    decode = phases(row.profile.ranks).get("decode") if row.profile else None
    timed = [mix.decode_ms for mix in _mixes(row).values() if mix.decode_ms]
    if not (decode and timed):
        return None
    timed_ms, profiled_ms = fmean(timed), decode.length_us / 1e3
    return (timed_ms, profiled_ms) if timed_ms > _MOST_TIMED_OVER_PROFILED * profiled_ms else None


def prefills_alone(cell: CellResult) -> bool:
    setup = cell.setup
    return bool(setup and setup.engine in ENGINES and engine_of(setup).sizing.prefills_alone(setup))


def _mixes(row: Row) -> dict[int, StepMix]:
    return {each.block: each.step_mix for each in _beside_its_profile(row) if each.step_mix}


def _beside_its_profile(row: Row) -> list[Observation]:
    """A profile says nothing of how long a step waits on another host."""
    return [each for each in row.unspoiled if row.profiled_on in (None, each.machine)]


def _timed_alike(sides: list[dict[int, StepMix]]) -> list[dict[int, StepMix]]:
    """Where only some windows had decode steps to time, those steps are from lulls, and do not pair."""
    if all(mix.decode_ms for side in sides for mix in side.values()):
        return sides
    return [{n: msgspec.structs.replace(mix, decode_ms=None) for n, mix in side.items()} for side in sides]


def _split(base: Row, other: Row, a: TokenTime, b: TokenTime, profiled: list[StepGap]) -> TokenGap:
    """The profiled gaps give the kernels, and the timed windows every length."""
    prompt_token_ms = fmean(sum(each.prompt_token_ms.values()) for each in (a, b))
    idle_ms = fmean([a.prompt_idle_ms, b.prompt_idle_ms])
    mix_ms = (b.prompt_tokens - a.prompt_tokens) * prompt_token_ms + (b.mixed_steps - a.mixed_steps) * idle_ms
    accepted_ms = (b.steps - a.steps) * fmean(sum(each.decode_parts_ms.values()) for each in (a, b))
    steps, parts_ms = _by_step(a, b, profiled)
    count = fmean([a.steps, b.steps])
    mean_step = replace(
        max(profiled, key=lambda gap: abs(sum(parts_ms[gap.phase].values()))),
        is_mean=True,
        base_ms=a.token_ms / a.steps,
        gap_ms=(b.token_ms - a.token_ms - mix_ms - accepted_ms) / count,
        parts_ms={each: sum(parts[each] for parts in parts_ms.values()) / count for each in CATEGORIES},
    )
    return TokenGap(base, other, (a, b), steps, mean_step, parts_ms, mix_ms, accepted_ms)


def _by_step(
    a: TokenTime, b: TokenTime, profiled: list[StepGap]
) -> tuple[list[StepGap], dict[Phase, dict[Category, float]]]:
    """Each kind of step's gap, and that gap times how many such steps a token takes in the two on average."""
    mixed_steps = fmean([a.mixed_steps, b.mixed_steps])
    size = fmean([a.prompt_tokens, b.prompt_tokens]) / mixed_steps if mixed_steps else 0.0
    counts: dict[Phase, float] = {"decode": fmean([a.steps, b.steps]) - mixed_steps, "mixed": mixed_steps}
    sides = {
        "decode": [(each.decode_ms, each.decode_parts_ms) for each in (a, b)],
        "mixed": [(each.mixed_length_ms(size), each.mixed_parts_ms(size)) for each in (a, b)],
    }
    steps, per_token_ms = [], {}
    for gap in profiled:
        (base_ms, before), (other_ms, after) = sides[gap.phase]
        parts_ms = {category: after[category] - before[category] for category in CATEGORIES}
        per_token_ms[gap.phase] = {category: each * counts[gap.phase] for category, each in parts_ms.items()}
        if base_ms and other_ms:
            steps.append(replace(gap, base_ms=base_ms, gap_ms=other_ms - base_ms, parts_ms=parts_ms))
    return steps, per_token_ms


def _ungraphed(step: StepGap, slower: Row) -> Ungraphed | None:
    if step.cause != "idle" or not step.waits_on_host:
        return None
    if abs(step.gap_ms) < _LEAD_SHARE * step.base_ms or not slower.profile:
        return None
    tokens, limit = round(phases(slower.profile.ranks)[step.phase].tokens), slower.profile.graph_limit
    if limit and tokens > limit.tokens:
        return Ungraphed(phase=step.phase, tokens=tokens, limit=limit)
    if step.phase == "decode" and slower.cell.effective.get("cuda_graphs", "full") != "full":
        return Ungraphed(phase=step.phase, tokens=tokens, limit=None)
    return None
