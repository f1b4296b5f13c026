"""What each configuration does to the output: the finding, and the tables of drift, retrieval and tasks."""

from collections.abc import Iterator, Sequence

from attnsweep.accuracy.drift import METHODS, Drift, Figure
from attnsweep.accuracy.flips import Flips
from attnsweep.report.document import NOTHING, Block, Code, Section, Table, filled
from attnsweep.report.findings.accuracy import kl_figure, kl_with_interval
from attnsweep.report.plots.accuracy import speed_against_kl
from attnsweep.results.table import CellResult, Results
from attnsweep.results.titles import title
from attnsweep.schema.notes import sentences

TITLE = "What does it cost in accuracy?"
_LIMITS = {
    "prefill": "A server that can't be forced scored the completions as prompts. That is labelled prefill "
    "only, and says nothing of its decode kernel.",
    "greedy": "A server that scores no given tokens was compared on its own greedy completions, each up to "
    "the token at which it parts from the reference's.",
}
_KEY = (
    "KL is the mean KL divergence from the reference, in nats a token, with its 95% interval over prompts. "
    "It is a lower bound, since servers list only their likeliest tokens. It measures drift, and not lost "
    "accuracy on a task."
)


def accuracy(results: Results, *, plot: bool = True) -> list[Section]:
    """Nothing where no output was checked, since the evidence then says why."""
    cells = results.cells
    if not any(cell.output.drift or cell.output.sample is not None for cell in cells):
        return []
    methods = {each.method for cell in cells for each in cell.output.drift}
    blocks: list[Block] = [" ".join(_findings(results))]
    blocks += speed_against_kl(results) if plot else []
    blocks += [Table.of([line for cell in cells for line in _drift_lines(cell)], 2)]
    blocks.append(" ".join([_KEY, _floor(cells), *(said for way, said in _LIMITS.items() if way in methods)]))
    flipped = [(cell, each) for cell in cells for each in cell.output.flips]
    retrieval = [_flip_line(cell, each) for cell, each in flipped if each.task is None]
    tasks = [_flip_line(cell, each) for cell, each in flipped if each.task]
    return [
        Section(TITLE, [each for each in blocks if each]),
        *filled("Retrieval", [Table.of(retrieval)] if retrieval else [], level=3),
        *filled("Tasks", [Table.of(tasks, 3)] if tasks else [], level=3),
        *filled("Incorrect output", list(_samples(cells)), level=3),
    ]


def unchecked(cells: Sequence[CellResult]) -> list[Section]:
    why = {
        title(cell): "; ".join(sentences(cell.output.reasons))
        for cell in cells
        if cell.output.verdict == "not checked"
    }
    if len(why) == len(cells) and len(set(why.values())) == 1:
        return [Section("Output checks", [f"No output was checked: {next(iter(why.values()))}."])]
    table = Table(["configuration", "why its output was not checked"], list(map(list, why.items())), 2)
    return filled("Output checks", [table] if why else [])


def _findings(results: Results) -> Iterator[str]:
    ranked = {row.cell.name: row.cell for row in results.rows if row.ranked}
    compared = [cell for cell in ranked.values() if cell.output.verdict in ("passed", "inaccurate")]
    passed = [cell for cell in compared if not cell.output.bars]
    for cell in (cell for cell in compared if cell.output.bars):
        yield f"{title(cell)} is not recommended: {'; '.join(sentences(cell.output.reasons))}."
    drifts = [(cell, worst) for cell in passed if (worst := cell.output.worst)]
    if drifts:
        cell, worst = max(drifts, key=lambda each: each[1].kl.value)
        which = (
            "Every other configuration"
            if len(passed) < len(compared)
            else "Every configuration that is ranked and was compared"
        )
        yield (
            f"{which} has a mean KL within max_kl, which is {cell.output.max_kl:g}. The largest of these "
            f"is {kl_with_interval(worst.kl)}, for {title(cell)} after {worst.prompt_len:,} tokens."
        )
    if references := [title(cell) for cell in results.cells if cell.output.verdict == "reference"]:
        yield f"The reference is {' or '.join(references)}."
    elif compared:
        yield "The reference was launched for the purpose."


def _drift_lines(cell: CellResult) -> Iterator[dict[str, str]]:
    output = cell.output
    is_unmeasured = output.verdict == "reference" and not output.floor
    verdict = ", ".join(output.bars) or output.verdict + ", launched again" * (output.verdict == "reference")
    for drift in [] if is_unmeasured else output.drift:
        how = "" if drift.method == "decode" else f", {METHODS[drift.method]}"
        yield {"configuration": title(cell), "verdict": verdict + how, **_drift_figures(drift)}
    if is_unmeasured or (output.verdict == "incorrect" and not output.drift):
        yield {"configuration": title(cell), "verdict": output.verdict}


def _drift_figures(drift: Drift) -> dict[str, str]:
    text = f"{drift.prompts} from {drift.workloads[0]}" if drift.own_prompts else f"{drift.prompts} passages"
    return {
        "prompt tokens": f"{drift.prompt_len:,}",
        "prompts": text,
        "KL": kl_with_interval(drift.kl),
        "p99 KL": kl_figure(drift.p99_kl),
        "top-1 agreement": _ranged(drift.top1_agreement, ".1%"),
        "perplexity ratio": _ranged(drift.perplexity_ratio, ".3f"),
    }


def _ranged(found: Figure | None, spec: str) -> str:
    if found is None:
        return NOTHING
    value, low, high = (None if each is None else format(each, spec) for each in found)
    return f"{value}" if low == high else f"{value} ({low} to {high})"


def _floor(cells: Sequence[CellResult]) -> str:
    floors = {each.prompt_len: each for cell in cells for each in cell.output.floor}
    if not floors:
        return "The noise floor was not measured, since no second launch of the reference was checked."
    said = [f"{kl_with_interval(each.kl)} after {length:,} tokens" for length, each in floors.items()]
    return f"The noise floor, from a second launch of the reference, is {', and '.join(said)}."


def _flip_line(cell: CellResult, flips: Flips) -> dict[str, str]:
    counts = {"lost": str(flips.lost), "gained": str(flips.gained)}
    if flips.task is None:
        found, usual = (
            f"{round(each * flips.questions)} of {flips.questions}"
            for each in (flips.score, flips.reference_score)
        )
        length = f"{flips.prompt_len:,}"
        return {
            "configuration": title(cell),
            "prompt tokens": length,
            "facts found": found,
            "by the reference": usual,
            **counts,
        }
    change = Figure(flips.score - flips.reference_score, *flips.change_range or ())
    return {
        "configuration": title(cell),
        "task": flips.task,
        "metric": flips.metric,
        "questions": f"{flips.questions:,}",
        "score": f"{flips.score:.3f}",
        "change from the reference": _ranged(change, "+z.3f"),
        **counts,
    }


def _samples(cells: Sequence[CellResult]) -> Iterator[Block]:
    for cell in cells:
        if cell.output.sample is not None:
            yield from (f"{title(cell)} wrote:", Code(cell.output.sample))
        if cell.output.reference_sample is not None:
            yield from ("To the same prompt, the reference wrote:", Code(cell.output.reference_sample))
