"""What the faster settings cost in accuracy, or why that is not known."""

from collections.abc import Iterable, Iterator, Sequence

from attnsweep.accuracy.drift import METHODS, Drift, Figure, drifts_further
from attnsweep.base.text import counted, series
from attnsweep.compare.effects import is_fp8
from attnsweep.report.document import Finding
from attnsweep.report.findings.phrases import described, named_axis
from attnsweep.report.wording import backend_name, percent, varied
from attnsweep.results.table import CellResult, Results
from attnsweep.schema.notes import note, sentence, sentences
from attnsweep.schema.suite import Checks

_LIMITS = {
    "prefill": "Only prefill was scored, which says nothing of the decode kernel.",
    "greedy": "Only greedy completions were compared, up to their first difference.",
}


def kl_figure(value: float) -> str:
    return f"{value:.4f}" if value < 0.1 else f"{value:.3g}"


def kl_with_interval(kl: Figure) -> str:
    if kl.low is None or kl.high is None or not round(kl.high, 4):
        return kl_figure(kl.value)
    return f"{kl_figure(kl.value)} ({kl_figure(kl.low)} to {kl_figure(kl.high)})"


def cost_in_accuracy(cell: CellResult) -> str:
    """One sentence, to stand beside a recommendation. It is empty where nothing was measured."""
    output = cell.output
    if output.verdict == "reference":
        return "It is the reference for accuracy."
    if not (drift := output.worst):
        return ""
    how = "" if drift.method == "decode" else f" ({METHODS[drift.method]})"
    return (
        f"After {drift.prompt_len:,} tokens its KL divergence from the reference is "
        f"{kl_with_interval(drift.kl)}, and {drift.top1_agreement.value:.1%} of top tokens agree{how}."
    )


def not_recommended(cells: Iterable[CellResult]) -> str:
    """What follows "is" or "are", of cells that their output bars."""
    is_in_doubt = any(cell.output.is_barred_in_doubt for cell in cells)
    return f"{'not shown to be accurate enough' if is_in_doubt else 'too inaccurate'} to recommend"


def has_fp8_cache(cell: CellResult) -> bool:
    return is_fp8(cell.labels.get("kv_cache", ""))


def measured_drifts(results: Results) -> list[tuple[CellResult, Drift]]:
    """Each ranked cell that was compared with a reference, at the length at which it drifts most."""
    compared = (cell for cell in _ranked(results) if cell.output.verdict != "reference")
    return [(cell, drift) for cell in compared if (drift := cell.output.worst)]


def _ranked(results: Results) -> list[CellResult]:
    return list({row.cell.name: row.cell for row in results.rows if row.ranked}.values())


def accuracy_finding(results: Results, start: CellResult, model: str = "") -> list[Finding]:
    """Of the cell that is most like `start`, among those with an FP8 cache if there are any.

    It opens with that cache's cost under each backend if there are several, or if a `model` is to be named.
    """
    if not (measured := measured_drifts(results)):
        has_fp8 = any(map(has_fp8_cache, _ranked(results)))
        return _unmeasured(results, "What FP8 costs in accuracy" if has_fp8 else "Accuracy")

    def rank(each: tuple[CellResult, Drift]) -> tuple[bool, int, float]:
        return (
            not has_fp8_cache(each[0]),
            len(each[0].labels.items() - start.labels.items()),
            -each[1].kl.value,
        )

    cell, drift = min(measured, key=rank)
    alike = [
        each for each in measured if each[0].labels | {"attention": ""} == cell.labels | {"attention": ""}
    ]
    if not (has_fp8_cache(cell) and (model or alike[1:])):
        claim, *detail = _of_one(results, cell, drift)
        return [Finding(claim, " ".join(detail), _LIMITS.get(drift.method, ""))]
    cell, drift = max(alike, key=lambda each: each[1].kl.value)
    claim, *detail = _of_each_backend([each for each, _ in alike], drift, model)
    detail += _of_one(results, cell, drift)
    return [Finding(claim, " ".join(detail), _LIMITS.get(drift.method, ""))]


def _of_each_backend(cells: Sequence[CellResult], worst: Drift, model: str) -> Iterator[str]:
    """Of those that were measured in the same way as the `worst`, and on its prompts."""
    length = worst.prompt_len
    every = [(cell, each) for cell in cells for each in cell.output.drift if each.method == worst.method]
    named = [
        (f" under {backend_name([cell], cells)}" if "attention" in cell.labels else "", each)
        for cell, each in every
        if (each.prompt_len, each.workloads) == (length, worst.workloads)
    ]
    kls = series([kl_figure(each.kl.value) + under for under, each in named])
    changed = _span(f"{each:.0%}" for each in sorted(1 - each.top1_agreement.value for _, each in named))
    yield (
        f"With an FP8 cache, the KL divergence{model and f' of {model}'} from the reference after {length:,} "
        f"tokens is {kls}. The likeliest token changes at {changed} of steps."
    )
    most, high = max(named, key=lambda each: each[1].kl.value)
    differs = {under: drifts_further(high, each, len(named)) for under, each in named if each is not high}
    if lower := [under.strip() for under, is_lower in differs.items() if is_lower]:
        than = series(lower, "or")
        yield f"On the same prompts, the KL divergence is significantly higher{most} than {than}."
    elif differs and None not in differs.values():
        yield "The backends' figures do not differ significantly."
    if (shortest := min(each.prompt_len for _, each in every)) < length:
        values = sorted(each.kl.value for _, each in every if each.prompt_len == shortest)
        yield f"After {shortest:,} tokens, the KL divergence is {_span(map(kl_figure, values))}."


def _span(figures: Iterable[str]) -> str:
    """Of figures in rising order."""
    first, *rest = dict.fromkeys(figures)
    return " to ".join([first, *rest[-1:]])


def _of_one(results: Results, cell: CellResult, drift: Drift) -> Iterator[str]:
    kl, output, cells = drift.kl, cell.output, _ranked(results)
    interval = f" (95% CI {kl_figure(kl.low)} to {kl_figure(kl.high)})" if kl.low and kl.high else ""
    is_in_doubt = bool(kl.low and kl.high and kl.low <= output.max_kl < kl.high)
    within = f"{'measured' if is_in_doubt else 'is'} within the limit for accuracy"
    verdict = f"is {not_recommended([cell])}" if output.bars else within
    name = "The configuration with " * (not named_axis(varied(results))) + described(
        cell, varied(results), cells
    )
    yield f"{name} {verdict}: its KL divergence from the reference is {kl_figure(kl.value)}{interval}."
    inside = ", which lies inside that interval" * is_in_doubt
    yield f"That is after {drift.prompt_len:,} tokens of prompt."
    yield f"The limit, max_kl, is {output.max_kl:g}{inside}."
    if output.max_kl == Checks().max_kl:
        yield "A 5% rise in perplexity should exceed that default. Passing says little about your own task."
    agreement = drift.top1_agreement.value
    yield f"This server and the reference pick the same likeliest token at {agreement:.1%} of steps."
    if (ratio := drift.perplexity_ratio) and ratio.low and ratio.high:
        change, low, high = (percent(each - 1) for each in (ratio.value, ratio.low, ratio.high))
        yield f"Perplexity changes by {'+' * (ratio.value >= 1)}{change}% (95% CI {low} to {high}%)."
    if further := sentences(each for each in output.reasons if not each.code.endswith("over_max_kl")):
        yield f"It is ruled out because {'; '.join(further)}."
    if cell.reference_cache:
        yield f"The reference's KV cache was {cell.reference_cache}."
    if barred := sum(bool(each.output.bars) for each in cells if each is not cell):
        yield f"The checks of accuracy rule out {counted(barred, 'other configuration')}."


def _unmeasured(results: Results, what: str) -> list[Finding]:
    if results.imported or len(results.cells) == 1:
        return []
    if any(cell.dummy_weights for cell in results.cells):
        claim = f"{what} was not measured, because the model has dummy weights."
        return [Finding(claim, caveat=sentence(note("dummy_weights")))]
    unchecked = (cell.output for cell in results.cells if cell.output.verdict == "not checked")
    why = sentences(each for output in unchecked for each in output.reasons)
    return [
        Finding(f"{what} was not measured: {why[0].rstrip('.')}." if why else f"{what} was not measured.")
    ]
