"""The front page's answer: which backend is faster under FP8, when, and what FP8 gains and costs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from attnsweep.base.groups import grouped
from attnsweep.base.text import series
from attnsweep.compare.effects import Effect, Gain, is_fp8
from attnsweep.gate.releases import release_caveats
from attnsweep.report.document import Block, Finding, Findings
from attnsweep.report.findings.accuracy import accuracy_finding, has_fp8_cache, measured_drifts
from attnsweep.report.findings.causes import cause
from attnsweep.report.findings.effects import claim, doubts, nearest_win
from attnsweep.report.findings.engines import Side, ranking
from attnsweep.report.findings.opening import findings_on
from attnsweep.report.findings.phrases import better, described, held, held_by_both, place
from attnsweep.report.findings.picture import main_picture
from attnsweep.report.front.default import safer_default
from attnsweep.report.front.survey import Part, on_each_host
from attnsweep.report.wording import backend_name, gain, gain_interval, gain_size, varied
from attnsweep.results.table import CellResult
from attnsweep.schema.notes import sentences

UNPAIRED = (
    "Separate runs are unpaired: each ratio was measured within one run, but the machines, loads and "
    "software may differ from one run to the next."
)
_NO_FP8 = Finding(
    "What FP8 gains in speed was not measured.",
    "No finished run of this model on this GPU has both an FP8 cache and another.",
)


def answer(lead: Part, parts: Sequence[Part]) -> list[Block]:
    """`lead` has both backends under FP8."""
    alike = [part for part in parts if part is not lead and part.kind == lead.kind]
    beside = [part for part in alike if part.release == lead.release]
    earlier = [part for part in alike if part.release != lead.release]
    hosts = [each for each in on_each_host(lead, parts) if each[0].results.engine == lead.results.engine]
    upgraded = lead.whole if len(hosts) > 1 and "engine" not in lead.release_axes else None
    backends, *fp8 = findings_on(lead.analysis, ["attention", *["kv_cache"] * bool(_of_fp8(lead))])
    found = [
        *safer_default(lead, beside),
        backends,
        *(
            [*_largest_leads(beside), _with_larger_gain(fp8[0], lead, beside)]
            if fp8
            else [
                *_newest(_largest_leads, beside, earlier),
                *(_newest(_fp8_elsewhere, beside, earlier) or [_NO_FP8]),
            ]
        ),
        *_accuracy(lead, parts),
        *_releases(lead, [each for each in hosts if each[0].gpu == lead.gpu and each[0].release]),
        *(findings_on(upgraded, lead.release_axes)[:1] if upgraded else []),
        *_other_engines(lead, parts),
        *_other_gpus(lead, [each for each in hosts if each[0].gpu != lead.gpu]),
    ]
    under_fp8 = replace(lead.analysis, effects=replace(lead.analysis.effects, every=lead.backends))
    return [f"{_scope(lead)} {_starting_point(lead)}", Findings(found), *main_picture(under_fp8)]


def _scope(lead: Part) -> str:
    weights = " (dummy weights)" * any(cell.dummy_weights for cell in lead.results.cells)
    load = f", {place(lead.results, lead.results.rows[0])} only" * (len(lead.results.points) == 1)
    said = f"These results are for {lead.model}{weights} on {lead.host}{load}."
    return " ".join([said, *sentences(release_caveats(lead.results))])


def _starting_point(lead: Part) -> str:
    results, start = lead.results, lead.analysis.effects.start
    said = [f"Unless another run is named, the figures are from {lead.folder}."]
    if start and (axes := list(lead.settings(start)))[2:]:  # besides the backend and the cache
        said.append(
            f"It starts from {described(start, axes, results.cells)}, and changes one setting at a time."
        )
    return " ".join(said)


def _with_its_settings(part: Part, cell: CellResult) -> str:
    """Such as "with a draft model ", for a run whose starting point the reader has not been told."""
    said = held(cell, [axis for axis in part.settings(cell) if axis not in ("attention", "kv_cache")])
    return said and f"{said} "


def _newest(
    find: Callable[[Sequence[Part]], list[Finding]], beside: Sequence[Part], earlier: Sequence[Part]
) -> list[Finding]:
    """For what a narrow run leaves open: from its own release, or else from the newest that has it."""
    if found := find(beside):
        return found
    for release, parts in grouped((part.release, part) for part in earlier if part.release).items():
        if found := find(parts):
            return [
                replace(each, claim=f"On the earlier {release}, {each.claim[0].lower()}{each.claim[1:]}")
                for each in found
            ]
    return []


def _largest_leads(parts: Sequence[Part]) -> list[Finding]:
    """Of each backend over each rival, in the other runs of the same model, GPU and release."""
    wins = [(part, won) for part in parts for each in part.backends for won in (*each.wins, *each.losses)]
    by_sides = grouped((_ran(won), (part, won)) for part, won in wins)
    largest = [max(own, key=lambda each: each[1].ratio.value) for _, own in sorted(by_sides.items())]
    if not largest:
        return []
    said = " ".join(
        f"{_ran(won)[0]} leads {_ran(won)[1]} by up to {gain_size(won.ratio.value)}, "
        f"{_with_its_settings(part, won.base.cell)}{place(part.results, won.other)}."
        for part, won in largest
    )
    detail = [
        f"The {gain_size(won.ratio.value)} is from {part.folder} ({gain_interval(won.ratio)})."
        for part, won in largest
    ]
    caveats = dict.fromkeys(each for part, won in largest for each in doubts(part.results, [Effect([won])]))
    return [Finding(f"In other runs with an FP8 cache, {said}", " ".join(detail), " ".join(caveats))]


def _ran(won: Gain) -> tuple[str, str]:
    return backend_name([won.other.cell]), backend_name([won.base.cell])


def _of_fp8(part: Part) -> Effect | None:
    """Of an FP8 cache over another."""
    firsts = (own[0] for own in part.analysis.effects.by_axis if own[0].axis == "kv_cache")
    found = next((each for each in firsts if sum(map(is_fp8, each.labels)) == 1), None)
    return found.turned() if found and is_fp8(found.labels[0]) else found


def _with_larger_gain(found: Finding, lead: Part, beside: Sequence[Part]) -> Finding:
    """Where another run gains more from FP8, as when the other cache is too small."""
    wins = [(part, won) for part in (lead, *beside) if (effect := _of_fp8(part)) for won in effect.wins]
    part, won = max(wins, key=lambda each: each[1].ratio.value, default=(lead, None))
    if part is lead or not won:
        return found
    size, where = gain(won.ratio, better(won.metric)), place(part.results, won.other)
    backend = held_by_both(won, [axis for axis in varied(part.results) if axis == "attention"])
    said = f"{' '.join(filter(None, ['In', part.folder, backend]))}, the FP8 cache is {size} {where}."
    why = cause(part.analysis, Effect([won]))
    return replace(found, detail=" ".join(filter(None, [found.detail, said, why])))


def _fp8_elsewhere(parts: Sequence[Part]) -> list[Finding]:
    if not (part := next(filter(_of_fp8, parts), None)):
        return []
    (found,) = findings_on(part.analysis, ["kv_cache"])
    return [replace(found, detail=f"{found.detail} This is from {part.folder}.".lstrip())]


def _accuracy(lead: Part, parts: Sequence[Part]) -> list[Finding]:
    measured = [
        part
        for part in (lead, *parts)
        if any(has_fp8_cache(cell) for cell, _ in measured_drifts(part.results))
    ]
    part = max(measured, key=lambda each: (each.model == lead.model, each.host == lead.host), default=lead)
    start = part.analysis.effects.start
    found = accuracy_finding(part.results, start, part.model) if start else []
    if not (measured and found):
        return found
    caveats = [
        found[0].caveat,
        f"This is from {part.folder}, on {part.host}." * (part is not lead),
        f"The cost for {lead.model} was not measured, and may differ." * (part.model != lead.model),
    ]
    return [replace(found[0], caveat=" ".join(filter(None, caveats)))]


def _releases(lead: Part, hosts: Sequence[tuple[Part, Effect]]) -> Iterator[Finding]:
    """`hosts` are of one GPU, with the newest first."""
    if len(hosts) == 1:
        only = hosts[0][0].release
        yield Finding(f"Only {only} was measured in this way, so no change between releases is known.")
    elif hosts:
        newest, before, *older = (_on(part.release, lead, part, effect) for part, effect in hosts)
        undecided = [
            f"On {part.release}, {nearest_win(part.results, effect)}"
            for part, effect in hosts[:2]
            if not (effect.wins or effect.losses)
        ]
        detail = [*undecided, *older, _sources(hosts[::-1])]
        caveats = _doubts(hosts)
        if len({part.folder for part, _ in hosts}) > 1:
            caveats.append(f"{UNPAIRED} So a change may not be the release's doing.")
        yield Finding(f"{before} {newest}", " ".join(detail), " ".join(caveats))


def _other_engines(lead: Part, parts: Sequence[Part]) -> Iterator[Finding]:
    """Each with its newest release on this GPU, against the lead's engine in the same run if possible."""

    def by_engine(among: Iterable[Part]) -> dict[str | None, list[tuple[Part, Effect]]]:
        here = on_each_host(lead, (part for part in among if part.gpu == lead.gpu and part.release))
        return grouped((part.results.engine, (part, effect)) for part, effect in here)

    others = by_engine(parts)
    ours = others.pop(lead.results.engine, [])
    for other, *_ in others.values() if ours else ():
        beside = by_engine(part for part in parts if part.folder == other[0].folder)
        both = [beside.get(lead.results.engine, ours)[0], other]
        found = ranking(*(Side(part.release, part.results, effect) for part, effect in both))
        caveats = [*_doubts(both), *[UNPAIRED] * (both[0][0].folder != other[0].folder)]
        yield Finding(found.claim, f"{found.detail} {_from(both)}", " ".join(caveats))
        whole = other[0].whole  # only a run that has both can say which engine is faster
        for faster in findings_on(whole, ["engine"]) if whole else ():
            yield replace(faster, detail=f"{faster.detail} {_from([other])}".lstrip())


def _other_gpus(lead: Part, hosts: Sequence[tuple[Part, Effect]]) -> Iterator[Finding]:
    """Each with its newest release."""
    for (part, effect), *_ in grouped((part.gpu, (part, effect)) for part, effect in hosts).values():
        caveat = " ".join([*_doubts([(part, effect)]), UNPAIRED])
        yield Finding(_on(part.host, lead, part, effect), _sources([(part, effect)]), caveat)


def _on(where: str, lead: Part, part: Part, effect: Effect) -> str:
    """It names the settings on those of its axes that the lead's run lacks, and another run's only load."""
    cell = effect.gains[0].base.cell
    own = [axis for axis in part.settings(cell) if axis not in lead.results.axes]
    has_one_load = len(part.results.points) == 1 < len(lead.results.points)
    load = place(part.results, effect.gains[0].base) * has_one_load
    start = ", ".join(filter(None, [f"On {where} {load}".strip(), held(cell, own)]))
    return f"{start}, {claim(part.results, effect)}"


def _from(hosts: Sequence[tuple[Part, Effect]]) -> str:
    return f"This is from {series(list(dict.fromkeys(part.folder for part, _ in hosts)))}."


def _sources(hosts: Sequence[tuple[Part, Effect]]) -> str:
    return f"{_from(hosts)} The side-by-side chart has each load and its interval."


def _doubts(hosts: Sequence[tuple[Part, Effect]]) -> list[str]:
    return list(dict.fromkeys(each for part, effect in hosts for each in doubts(part.results, [effect])))
