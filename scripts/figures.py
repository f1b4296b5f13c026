"""Rewrites the docs' figures from the published runs. `make figures` runs it.

In a page, what stands between `<!-- figures: NAME -->` and `<!-- end -->` is made by BLOCKS[NAME]. A block
whose sentence names a winner fails if the runs no longer bear it out.
"""

import functools
import math
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from attnsweep.accuracy.drift import Drift, drifts_further
from attnsweep.compare.contrasts import Comparison, compare
from attnsweep.profiling.attribution import explained_pairs
from attnsweep.report.findings.accuracy import kl_with_interval
from attnsweep.report.wording import gain
from attnsweep.results.sources import open_results
from attnsweep.results.table import Results
from attnsweep.stats.intervals import inverse

ROOT = Path(__file__).parents[1]
THROUGHPUT = "output_throughput"
MATRIX, FRONTIER, SPECULATION, ACCURACY, ENGINES = (
    f"h100-0.36.0-{name}" for name in ("matrix", "frontier", "speculation", "accuracy", "engines")
)
_SIDES = (
    ("flashinfer", "flash_attn"),
    ("flashinfer", "flash_attn4"),
    ("fp8", "bf16"),
    ("0.36.0", "0.35.0"),
    ("sglang", "vllm"),
)
MARKED = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.S)


@functools.cache
def published(name: str) -> Results:
    return open_results(ROOT / "reports" / name)


@functools.cache
def pairs(run: str) -> list[Comparison]:
    return list(compare(published(run)).pairs)


def pair_at(run: str, axis: str, point: str, **labels: str) -> Comparison:
    """One of _SIDES, the first over the second, between the two cells that have these labels."""
    (found,) = (
        pair
        for pair in pairs(run)
        if (pair.contrast.axis, pair.rows[0][0].point) == (axis, point)
        and (pair.contrast.value, pair.contrast.base) in _SIDES
        and labels.items() <= pair.rows[0][0].cell.labels.items()
    )
    return found


def in_matrix(axis: str, point: str, **labels: str) -> Comparison:
    return pair_at(MATRIX, axis, point, **{"speculation": "off", "cuda_graphs": "on"} | labels)


def lead(pair: Comparison, verdict: str) -> str:
    """How much more the faster side gives: the axis's value if `verdict` is better, or its base if worse."""
    assert pair.verdict(THROUGHPUT) == verdict, f"{pair.contrast} is no longer {verdict}: reword the README"
    ratio = pair.ratios[THROUGHPUT]
    assert ratio.low
    assert ratio.high
    low, value, high = sorted(
        each if verdict == "better" else 1 / each for each in (ratio.low, ratio.value, ratio.high)
    )
    if value >= 2:
        return f"{value:.2f} times ({low:.2f} to {high:.2f})"
    return f"{value - 1:.1%} ({100 * (low - 1):.1f} to {high - 1:.1%})"


def bullets(*items: str) -> str:
    return "\n".join(
        textwrap.fill(f"- {each}", 120, subsequent_indent="  ", break_on_hyphens=False) for each in items
    )


def backends() -> str:
    def drafting(method: str) -> str:
        return lead(pair_at(SPECULATION, "attention", "text/c32", speculation=method), "worse")

    def at(point: str, **labels: str) -> Comparison:
        return in_matrix("attention", point, **{"kv_cache": "fp8"} | labels)

    short = (at(point).ratios[THROUGHPUT].value for point in ("chat/c1", "chat/c32"))
    assert all(abs(each - 1) < 0.01 for each in short), "reword the README on short prompts"

    def both(verdict: str, **labels: str) -> str:
        chat, long = (lead(at(point, **labels), verdict) for point in ("chat/c32", "long/c8"))
        return f"{chat} on short prompts, and by {long} on long ones"

    busy, busiest = (pair_at(FRONTIER, "attention", f"chat/c{load}") for load in (128, 256))
    assert busy.ratios[THROUGHPUT].finding == "undecided", "reword the README on concurrency 128"
    return bullets(
        "**With an FP8 KV cache, the two are close.** On short prompts they are within 1%, at concurrency "
        f"1 as well as 32. On long prompts FlashAttention is faster by {lead(at('long/c8'), 'worse')}.",
        "**With FP8 under very heavy load, use FlashInfer.** On short prompts "
        f"[at concurrency 256](reports/{FRONTIER}/report.md) it is faster by {lead(busiest, 'better')}. "
        "At 128, its lead is not significant.",
        "**With FP8 and speculation, use FlashAttention.** With n-gram, it is faster by "
        f"{both('worse', speculation='ngram')}. On short prompts [at a simulated "
        f"acceptance](reports/{SPECULATION}/report.md), it is faster by {drafting('eagle3')} with EAGLE-3, "
        f"and by {drafting('draft_model')} with a 1B draft model.",
        f"**With a bf16 cache, use FlashAttention.** It is faster by {both('worse', kv_cache='bf16')}.",
        "**With FP8 and no CUDA graphs, use FlashInfer,** which has less CPU overhead. It is faster by "
        f"{both('better', cuda_graphs='off')}.",
    )


def earlier() -> str:
    at = functools.partial(pair_at, "h100-0.36.0-releases", point="chat/c32")
    graphs, eager = (at("version", attention="flash_attn", cuda_graphs=each) for each in ("on", "off"))
    few, many = (pair_at("h100-agents", "attention", f"agent/c{n}", kv_cache="fp8") for n in (12, 24))
    assert eager.verdict(THROUGHPUT) == "worse", "reword the README on 0.36 without graphs"
    slower = eager.ratios[THROUGHPUT]
    most, loss, least = (100 * (1 - (each or math.nan)) for each in (slower.low, slower.value, slower.high))
    return bullets(
        f"**On 0.35, FlashInfer led under FP8,** by {lead(at('attention', version='0.35.0'), 'better')} at "
        "concurrency 32. [From 0.35 to 0.36](reports/h100-0.36.0-releases/report.md), FlashAttention gained "
        f"{lead(graphs, 'better')} with CUDA graphs, and lost {loss:.1f}% ({least:.1f} to {most:.1f}%) "
        "without them.",
        "**Agents with long contexts have been measured only on 0.35,** and with torch 2.11, though that "
        f"release is built for 2.14. With FP8, FlashInfer was faster by {lead(many, 'better')} for 24 "
        f"agents, and FlashAttention by {lead(few, 'worse')} for 12. These intervals are too narrow, since "
        "every launch replayed the same pauses.",
    )


def engines() -> str:
    def at_each_load(axis: str, **labels: str) -> list[Comparison]:
        return [pair_at(ENGINES, axis, f"chat/c{load}", **labels) for load in (1, 32)]

    def both(axis: str, **labels: str) -> str:
        one, many = (lead(each, "worse") for each in at_each_load(axis, **labels))
        return f"{one} at concurrency 1, and by {many} at 32"

    close = (each.ratios[THROUGHPUT].value for each in at_each_load("attention", engine="vllm"))
    assert all(abs(each - 1) < 0.01 for each in close), "reword the README on vLLM's backends"
    busy = pair_at(ENGINES, "engine", "chat/c32", attention="flash_attn")
    assert busy.verdict("median_ttft_ms") == "better", "reword the README on SGLang's TTFT"
    return bullets(
        "**In SGLang, FlashAttention 3 is faster than FlashInfer,** by "
        f"{both('attention', engine='sglang')}. In the same run, vLLM's two backends measured less than "
        "1% apart.",
        "**With FlashAttention and each engine's default scheduling, vLLM has the higher throughput,** by "
        f"{both('engine', attention='flash_attn')}. But at 32, vLLM's median TTFT is "
        f"{gain(inverse(busy.ratios['median_ttft_ms']), 'higher')}. SGLang gives each prefill a step of its "
        "own, which running requests wait for.",
    )


def fp8_gains() -> str:
    def both(point: str) -> str:
        first, second = (
            lead(in_matrix("kv_cache", point, attention=each), "better")
            for each in ("flash_attn", "flashinfer")
        )
        return f"{first} with FlashAttention and {second} with FlashInfer"

    evicts = lead(pair_at("h100-agents", "kv_cache", "agent/c24", attention="flash_attn"), "better")
    eager = lead(in_matrix("kv_cache", "chat/c32", attention="flash_attn", cuda_graphs="off"), "worse")
    return bullets(
        "**Under load, an FP8 cache is faster than bf16.** On short prompts it gains "
        f"{both('chat/c32')}. On long prompts it gains {both('long/c8')}. FlashAttention's figures include "
        "its change from version 3 to 4.",
        "**Without CUDA graphs, FP8 slows FlashAttention down.** On short prompts, the bf16 cache is then "
        f"faster by {eager}.",
        "**FP8 gains most when the bf16 cache is too small.** For the 24 agents on 0.35, whose contexts fit "
        f"only the FP8 cache, it gave {evicts.partition(' (')[0]} the throughput.",
    )


def fp8_costs() -> str:
    drift = {cell.labels["attention"]: cell.output.drift for cell in published(ACCURACY).cells}
    (short, long), (_, highest) = drift["flash_attn4"], drift["flashinfer"]
    assert drifts_further(highest, long, len(drift)), "reword the README on which backend drifts more"
    assert not drifts_further(drift["flashinfer"][0], short, len(drift)), "reword the README on short prompts"

    def cost(found: Drift) -> str:
        value, low, high = (100 * ((each or math.nan) - 1) for each in found.perplexity_ratio or ())
        return (
            f"the likeliest next token changed at {1 - found.top1_agreement.value:.0%} of steps, perplexity "
            f"rose by {value:.1f}% ({low:.1f} to {high:.1f}%), and the KL divergence was "
            f"{kl_with_interval(found.kl)}"
        )

    return bullets(
        f"**After {short.prompt_len:,} tokens of prompt, the backends do not differ significantly.** "
        f"With FlashAttention, {cost(short)}.",
        f"**After {long.prompt_len:,} tokens the drift is about twice that, and larger with FlashInfer.** "
        f"With FlashAttention, {cost(long)}. With FlashInfer, {cost(highest)}.",
    )


def widest_intervals() -> str:
    def widest(**labels: str) -> float:
        wanted = (labels | {"kv_cache": "fp8"}).items()
        own = (each for each in pairs(MATRIX) if wanted <= (each.context or {}).items())
        ratios = (each.ratios[THROUGHPUT] for each in own if each.contrast.axis == "attention")
        return max((each.high or math.inf) / each.value - 1 for each in ratios)

    plain, ngram = (widest(cuda_graphs="on", speculation=each) for each in ("off", "ngram"))
    return (
        f"That run's widest intervals for the backends' throughput under FP8 were ±{plain:.1%} "
        f"with CUDA graphs, ±{ngram:.1%} with n-gram\nspeculation too, "
        f"and ±{widest(cuda_graphs='off'):.1%} without graphs. "
        "The targets are ±1%, ±2% and ±10%."
    )


def explained_gaps() -> str:
    def summary(has_graphs: bool) -> str:
        gaps = explained_pairs(pairs(MATRIX))
        own = [gap for pair, gap in gaps if ((pair.context or {}).get("cuda_graphs") == "on") == has_graphs]
        most = max(abs(gap.unexplained_ms) / gap.times[0].token_ms for gap in own)
        explained = sum(gap.is_explained for gap in own)
        return f"{explained} of {len(own)} gaps, and left at most {most:.1%} of a token's time unexplained"

    return (
        "In the 16-cell run, [profiles](profiles.md) of cells with CUDA graphs explained\n"
        f"{summary(True)}.\nWhere a side had no graphs, they explained {summary(False)}."
    )


BLOCKS: dict[str, Callable[[], str]] = {
    "backends": backends,
    "earlier": earlier,
    "engines": engines,
    "fp8-gains": fp8_gains,
    "fp8-costs": fp8_costs,
    "widest-intervals": widest_intervals,
    "explained-gaps": explained_gaps,
}


def fresh_pages() -> dict[Path, str]:
    def refreshed(marked: re.Match[str]) -> str:
        return f"{marked[1]}\n{BLOCKS[marked[2]]()}\n\n{marked[3]}"

    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return {page: MARKED.sub(refreshed, page.read_text()) for page in pages}


if __name__ == "__main__":
    for page, text in fresh_pages().items():
        page.write_text(text)
