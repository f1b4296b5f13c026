"""What one setting is worth, in words: how much, at which loads, and what qualifies it."""

from collections.abc import Iterator, Sequence

from attnsweep.base.groups import grouped
from attnsweep.base.text import counted, series
from attnsweep.compare.contrasts import pair_caveats
from attnsweep.compare.effects import Effect, Gain
from attnsweep.compare.machines import machine_reversal
from attnsweep.compare.winners import shortfall
from attnsweep.report.findings.phrases import better, having, held_by_both, listing, opening, place, sides
from attnsweep.report.wording import gain, gain_interval, gain_range, gain_size
from attnsweep.results.table import SIMULATED, Results
from attnsweep.schema.metrics import metric_title
from attnsweep.schema.notes import sentences
from attnsweep.stats.intervals import EQUAL_WITHIN, USEFUL_LAUNCHES

_MOST_LISTED, _MOST_NUMBERED = 2, 4
_SMALL = 1.03
_AT_CONCURRENCY = "at concurrency "


def claim(results: Results, effect: Effect) -> str:
    """Begins in lower case, and names the side that is ahead first."""
    effect = effect.leading()
    wins, gains = effect.wins, effect.gains
    ahead, behind = sides(gains[0])
    if wins and effect.losses:
        ends = (end for each in gains for end in (each.ratio.low, each.ratio.high))
        small = "the difference is small: " * all(1 / _SMALL <= (end or 0) <= _SMALL for end in ends)
        return f"{small}{_win(results, wins[-1])}, but {_win(results, effect.losses[-1])}."
    if len(wins) == 1:
        return f"{_win(results, wins[0], than=behind)}."
    if wins:
        words = {better(each.metric) for each in wins}
        word = "faster" if all(each.startswith("faster") for each in words) else "better"
        word = words.pop() if len(words) == 1 else word
        size = gain_range(wins[0].ratio.value, wins[-1].ratio.value)
        return f"{ahead} is {size} {word} than {behind}, at {_share_of_loads(results, wins)}."
    if all(each.ratio.finding == "equal" for each in gains):
        return f"{ahead} and {behind} are equal within {EQUAL_WITHIN:.0%}."
    if all(each.ratio.low is None for each in gains):
        return f"one {results.replicate} of each can't show whether {ahead} is faster than {behind}."
    return f"there is no significant difference between {ahead} and {behind}."


def _win(results: Results, found: Gain, verb: str = "is", than: str = "") -> str:
    size = gain_size(found.ratio.value)
    words = [
        *(sides(found)[0], verb, "less than 0.1%" if size == "0.0%" else size, better(found.metric)),
        than and f"than {than}",
        place(results, found.other) * (len(results.points) > 1),
        f"({gain_interval(found.ratio)})",
    ]
    return " ".join(filter(None, words))


def _share_of_loads(results: Results, gains: Sequence[Gain]) -> str:
    total = len(results.points)
    every = "both loads" if total == 2 else f"all {total} loads"
    return every if len(gains) == total else f"{len(gains)} of {total} loads"


def figures(results: Results, effect: Effect, cause: str, context: str) -> Iterator[str]:
    """The intervals that the claim leaves out, their cause, and the loads at which neither side wins.

    `context` names the claim's settings again, where a sentence about others has come between.
    """
    effect = effect.leading()
    wins, losses = effect.wins, effect.losses
    rest = grouped((each.ratio.finding, each) for each in effect.gains)
    if not (wins or losses):
        yield opening(", ".join(filter(None, [context, nearest_win(results, effect)])))
        return
    if wins[1:] and not losses:
        yield _from_least_to_most(results, effect.axis, wins[0], wins[-1])
    yield cause
    if equal := rest.get("equal"):
        yield f"The two are equal within {EQUAL_WITHIN:.0%} {_places(results, equal)}."
    if undecided := rest.get("undecided"):
        yield f"The difference is not significant {_places(results, undecided, 'or')}."


def nearest_win(results: Results, effect: Effect) -> str:
    """The difference that came nearest to significance."""
    ahead = (each if each.ratio.value >= 1 else each.turned() for each in effect.gains)
    return f"{_win(results, max(ahead, key=lambda each: each.ratio.low or each.ratio.value), 'measured')}."


def _from_least_to_most(results: Results, axis: str, least: Gain, most: Gain) -> str:
    name, is_mixed = having(axis, least.other.cell, [least.base.cell]), least.metric != most.metric
    first, last = (
        f"{gain(each.ratio, f'in {metric_title(each.metric)}' * is_mixed, most.ratio.value)} "
        + place(results, each.other)
        for each in (least, most)
    )
    what = "" if is_mixed else f" in {metric_title(least.metric)}"
    return f"The gain{what} with {name} goes from {first} to {last}."


def _places(results: Results, gains: Sequence[Gain], joined: str = "and") -> str:
    at = {each.other.point: each.other for each in gains}
    rows = [at[point] for point in results.points if point in at]
    if len(rows) > 1 and len(rows) == len(results.points):
        return "at every load" if joined == "and" else "at any load"
    said = [place(results, row) for row in rows]
    if len(rows) <= _MOST_NUMBERED and all(each.startswith(_AT_CONCURRENCY) for each in said):
        return _AT_CONCURRENCY + series([each.removeprefix(_AT_CONCURRENCY) for each in said], joined)
    return series(said, joined) if len(rows) <= _MOST_LISTED else f"at {len(rows)} loads"


def _new_wins(first: Effect, other: Effect) -> list[Gain]:
    """`other` gives a win to a side that has none in `first`, or all of them to a side that had some."""
    return other.wins if other.wins and not (first.wins and other.losses) else other.losses


def _turned_by(first: Effect, other: Effect, others: Sequence[Effect]) -> list[str]:
    """The axes that tell `other` from `first`, and from any of `others` that changes those and more."""
    own = other.unlike(first.context)
    wider = (each.unlike(first.context) for each in others)
    named = {axis for axes in wider if {*own} <= {*axes} for axis in axes}
    return [axis for axis in other.context if axis in named]


def exceptions(first: Effect, others: Sequence[Effect]) -> Iterator[str]:
    """With no figures, so that a claim that is read alone does not mislead."""
    turned = ((_new_wins(first, each)[0], _turned_by(first, each, others)) for each in others)
    by_winner = grouped(
        (sides(won)[0], held_by_both(won, axes).removeprefix("with ")) for won, axes in turned
    )
    for name, settings in by_winner.items():
        yield f"With {listing(settings, 'or')}, {name} is ahead."


def reversal(results: Results, first: Effect, other: Effect, others: Sequence[Effect]) -> str:
    wins = _new_wins(first, other)
    start = held_by_both(wins[0], _turned_by(first, other, others))
    if len(wins) == 1:
        return opening(f"{start}, {_win(results, wins[0])}.")
    most = wins[-1]
    loads = _share_of_loads(results, wins)
    return opening(f"{start}, {sides(most)[0]} leads at {loads}, by up to {gain(most.ratio, '')}.")


def doubts(results: Results, effects: Sequence[Effect]) -> list[str]:
    """What qualifies those figures. The first effect is the one that is claimed."""
    gains = [each for effect in effects for each in (*effect.gains, *effect.turned().gains)]
    notes = [shortfall(each.other) for each in gains if each.other.status == "degraded"]
    notes += [each for found in gains for each in pair_caveats(*found.pair.rows[0])]
    said = sentences(dict.fromkeys(notes))
    flagged = grouped(
        ((sides(each)[0], series(each.other.flags)), each) for each in gains if each.other.flags
    )
    for (name, flags), own in flagged.items():
        is_of_the_cell = own[0].other.flags == own[0].other.cell.output.bars
        said.append(opening(f"{name} is {flags}{'' if is_of_the_cell else f' {_places(results, own)}'}."))
    simulated = [each.other.cell for each in gains if each.other.cell.acceptance == SIMULATED]
    if simulated and not any(each.rests_on_simulation for each in effects):
        lengths = series(
            [f"{each:g}" for each in sorted({c.acceptance_length or 0 for c in simulated} - {0})]
        )
        at = f", at {lengths} tokens a step" * bool(lengths)
        named = (having("speculation", each) for each in simulated if "speculation" in each.labels)
        methods = series(list(dict.fromkeys(named))) or "speculation"
        said.append(f"With {methods}, draft acceptance was simulated{at}.")
    own = effects[0].gains
    if turned := [each for each in own if machine_reversal(each.base, each.other)]:
        said.append(opening(f"{_places(results, turned)}, which side is ahead differed between machines."))
    if 1 < (fewest := min(each.ratio.launches for each in gains)) < USEFUL_LAUNCHES:
        said.append(f"This rests on only {counted(fewest, results.replicate)} of each.")
    return said
