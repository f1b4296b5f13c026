"""The findings that a run opens with."""

from collections.abc import Sequence
from dataclasses import replace

from attnsweep.compare.effects import Effect, Gain, is_of_the_backends, reversing
from attnsweep.report.analysis import Analysis
from attnsweep.report.document import Finding
from attnsweep.report.findings.accuracy import accuracy_finding, measured_drifts, not_recommended
from attnsweep.report.findings.causes import cause
from attnsweep.report.findings.effects import claim, doubts, exceptions, figures, reversal
from attnsweep.report.findings.engines import rankings
from attnsweep.report.findings.phrases import having, held_by_both, opening, place, sides
from attnsweep.report.findings.speculation import breaking_even
from attnsweep.report.wording import gain, varied
from attnsweep.results.table import CellResult, Results
from attnsweep.results.titles import title
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.notes import sentences
from attnsweep.stats.intervals import EQUAL_WITHIN

_FEWEST, _MOST = 3, 5
_MOST_FURTHER = 3  # of the values of one axis, and of the settings that turn a result round
_MUCH_LATER = 1.1
_LATENCIES = ("median_tpot_ms", "median_ttft_ms")


def findings(analysis: Analysis) -> list[Finding]:
    """The backends under FP8, what each other axis is worth, and the cost in accuracy."""
    results, start, chosen = analysis.results, analysis.effects.start, analysis.effects.by_axis
    if not start:
        return []
    accuracy = accuracy_finding(results, start)
    engines = rankings(analysis, chosen[0][0]) if chosen else []
    found = [_finding(analysis, own, start) for own in chosen[: _MOST - len(accuracy) - len(engines)]]
    found[1:1] = engines
    latency = _latency(results, chosen[0][0]) if chosen and len(found) + len(accuracy) < _FEWEST else []
    last = [*accuracy, *latency] if measured_drifts(results) else [*latency, *accuracy]
    return _each_caveat_once([*found, *last])


def findings_on(analysis: Analysis, axes: Sequence[str]) -> list[Finding]:
    start, chosen = analysis.effects.start, analysis.effects.by_axis
    return _each_caveat_once(
        [_finding(analysis, own, start) for own in chosen if start and own[0].axis in axes]
    )


def _finding(analysis: Analysis, own: Sequence[Effect], start: CellResult) -> Finding:
    results, (first, *further) = analysis.results, own[: 1 + _MOST_FURTHER]
    turning = reversing(first, (each for each in analysis.effects.every if not each.rests_on_simulation))
    turning = sorted(turning, key=lambda each: -each.size)[:_MOST_FURTHER]
    turned_by = [axis for axis in first.context if any(axis in e.unlike(first.context) for e in turning)]
    said, *detail = _claims(results, first, start, turned_by)
    if not first.rests_on_simulation:
        context = held_by_both(first.gains[0], turned_by)
        detail = [*figures(results, first, cause(analysis, first), context), *detail]
        detail += _later_first_token(results, first)
        said = " ".join([said, *exceptions(first, turning)])
        detail += [reversal(results, first, each, turning) for each in turning]
    for effect in further:
        detail += _claims(results, effect, start)[: 1 if effect.rests_on_simulation else None]
    caveats = doubts(results, [first, *further, *turning])
    pair = {title(first.gains[0].base.cell), title(first.gains[0].other.cell)}
    changed = (each.figures for each in analysis.caveats if each.code == "host_changed_speed")
    if any({each["slower"], each["faster"]} == pair for each in changed):
        caveats.append("The host's CPU seems to have changed speed between two of these launches.")
    if any(each.rests_on_simulation for each in (first, *further)):
        caveats += sentences(each for each in analysis.caveats if each.code == "set_acceptance")
    return Finding(said, " ".join(filter(None, detail)), "\n".join(caveats))


def _claims(results: Results, effect: Effect, start: CellResult, depends_on: Sequence[str] = ()) -> list[str]:
    """The first names the settings that it depends on, and those in which it departs from `start`."""
    named = {*effect.unlike(start.labels), *depends_on, *["kv_cache", "engine"] * is_of_the_backends(effect)}
    # Each backend has its own kernels for these.
    if effect.axis in ("kv_cache", "speculation", "engine") and "attention" in varied(results):
        named.add("attention")
    axes = [axis for axis in effect.context if axis in named]
    said = [claim(results, effect)]
    if barred := next((each for each in (*effect.wins, *effect.losses) if each.other.cell.output.bars), None):
        said[0] += f" But {sides(barred)[0]} is {not_recommended([barred.other.cell])}."
    if effect.axis == "speculation":
        needed, had = breaking_even(results, effect)
        # A speed that a simulated acceptance decides is no finding, but the length that it needs is.
        length = effect.gains[0].other.cell.acceptance_length
        at = f"a simulated acceptance length of {length:g}" if length else "its simulated acceptance"
        simulated = [needed, f"at {at}, {said[0]}"]
        said = [each for each in (simulated if effect.rests_on_simulation else [*said, needed, had]) if each]
    context = held_by_both(effect.gains[0], axes)
    return list(map(opening, [f"{context}, {said[0]}" if context else said[0], *said[1:]]))


def _latency(results: Results, effect: Effect) -> list[Finding]:
    """What the first finding's setting does to TPOT and TTFT, where it does most to the speed."""
    found = max(effect.leading().gains, key=lambda each: each.ratio.value)
    gains = (Gain.of(found.pair, metric) for metric in _LATENCIES if metric in found.pair.ratios)
    known = [each for each in gains if each and each.ratio.low is not None]
    already_said = " ".join(_later_first_token(results, effect))
    known = [each for each in known if _of_latency(each) not in already_said]
    if effect.rests_on_simulation or not known:
        return []
    first, *rest = map(_of_latency, sorted(known, key=lambda each: each.ratio.finding != "significant"))
    return [Finding(opening(f"{place(results, found.other)}, {first}"), *map(opening, rest))]


def _later_first_token(results: Results, effect: Effect) -> list[str]:
    """Where the faster side surely makes a request wait much longer for its first token."""
    later = []
    for won in (*effect.wins, *effect.losses):
        if "median_ttft_ms" in won.pair.ratios and (wait := Gain.of(won.pair, "median_ttft_ms")):
            later.append(wait if wait.base is won.other else wait.turned())
    worst = max(later, key=lambda each: each.ratio.low or 0, default=None)
    if not worst or (worst.ratio.low or 0) < _MUCH_LATER:
        return []
    return [f"But {place(results, worst.other)}, {_of_latency(worst)}"]


def _of_latency(found: Gain) -> str:
    found, name = found if found.ratio.value >= 1 else found.turned(), metric_title(found.metric)
    slower = having(found.pair.contrast.axis, found.base.cell, [found.other.cell])
    if found.is_won:
        return f"with {slower} the {name} is {gain(found.ratio, 'higher')}."
    if found.ratio.finding == "equal":
        return f"the {name} is equal within {EQUAL_WITHIN:.0%}."
    return f"with {slower} the {name} measured {gain(found.ratio, 'higher')}, which is not significant."


def _each_caveat_once(found: Sequence[Finding]) -> list[Finding]:
    """A caveat comes with each of its sentences on a line."""
    said: set[str] = set()
    kept = []
    for each in found:
        own = [line for line in dict.fromkeys(each.caveat.splitlines()) if line not in said]
        said.update(own)
        kept.append(replace(each, caveat=" ".join(own)))
    return kept
