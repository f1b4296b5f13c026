"""Rewrites the docs' figures from the published runs. `make figures` runs it.

In a page, what stands between `<!-- figures: NAME -->` and `<!-- end -->` is made by BLOCKS[NAME]. A block
whose sentence names a winner fails if the runs no longer bear it out.
"""

import functools
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from attnsweep.compare.contrasts import Comparison, compare
from attnsweep.compare.machines import widest_reversal
from attnsweep.profiling.attribution import explained_pairs
from attnsweep.results.sources import open_results
from attnsweep.results.table import Results

ROOT = Path(__file__).parents[1]
THROUGHPUT = "output_throughput"
_SIDES = (("flashinfer", "flash_attn"), ("fp8", "bf16"), ("0.36.0", "0.35.0"))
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
        and labels.items() <= pair.rows[0][0].cell.labels.items()
    )
    assert (found.contrast.value, found.contrast.base) in _SIDES
    return found


def with_graphs(axis: str, point: str, speculation: str = "off", **labels: str) -> Comparison:
    return pair_at("h100-matrix", axis, point, speculation=speculation, cuda_graphs="on", **labels)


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


def newest() -> str:
    at = functools.partial(pair_at, "h100-0.36.0-releases", point="chat/c32")
    before, now = (at("attention", version=each) for each in ("0.35.0", "0.36.0"))
    assert now.verdict(THROUGHPUT) not in ("better", "worse"), "reword the README on 0.36"
    ratio = now.ratios[THROUGHPUT]
    graphs, eager = (at("version", attention="flash_attn", cuda_graphs=each) for each in ("on", "off"))
    return bullets(
        "**With CUDA graphs, either backend will do.** FlashInfer gives "
        f"{ratio.value:.3f} times ({ratio.low:.3f} to {ratio.high:.3f}) the throughput of FlashAttention. "
        f"On 0.35 FlashInfer led by {lead(before, 'better')}. FlashAttention has caught up, by gaining "
        f"{lead(graphs, 'better')} from 0.35 to 0.36.",
        "**Without CUDA graphs, FlashAttention has become slower,** because of CPU overhead. Its throughput "
        f"was {lead(eager, 'worse')} higher on 0.35.",
    )


def backends() -> str:
    short, long = (with_graphs("attention", point, kv_cache="fp8") for point in ("chat/c32", "long/c8"))
    busiest = pair_at("h100-frontier", "attention", "chat/c256")
    ngram = with_graphs("attention", "chat/c32", "ngram", kv_cache="fp8")
    long_ngram = with_graphs("attention", "long/c8", "ngram", kv_cache="fp8")
    assert long_ngram.verdict(THROUGHPUT) not in ("better", "worse"), "reword the README on long prompts"
    draft = pair_at("h100-speculation", "attention", "text/c32", speculation="draft_model")
    bf16 = with_graphs("attention", "chat/c32", kv_cache="bf16")
    few, many = (pair_at("h100-agents", "attention", f"agent/c{n}", kv_cache="fp8") for n in (12, 24))
    return bullets(
        f"**With an FP8 KV cache and no speculation, use FlashInfer.** It is faster by "
        f"{lead(short, 'better')} at concurrency 32, by {lead(busiest, 'better')} at concurrency 256, "
        f"and by {lead(long, 'better')} on prompts of 16,384 tokens.",
        "**With speculative decoding, use FlashAttention.** With FP8 at concurrency 32, it is faster by "
        f"{lead(ngram, 'worse')} with n-gram drafts, and by {lead(draft, 'worse')} with a draft model. "
        "On the long prompts, the difference with n-gram drafts is not significant.",
        f"**With a bf16 cache, use FlashAttention.** It is faster by {lead(bf16, 'worse')} "
        "at concurrency 32.",
        f"**For agents, measure your own load.** With FP8, FlashAttention is faster by {lead(few, 'worse')} "
        f"with 12 agents, and FlashInfer by {lead(many, 'better')} with 24.",
    )


def fp8_gains() -> str:
    def both(point: str) -> str:
        first, second = (
            lead(with_graphs("kv_cache", point, attention=each), "better")
            for each in ("flash_attn", "flashinfer")
        )
        return f"{first} with FlashAttention and {second} with FlashInfer"

    fits, evicts = (
        lead(pair_at("h100-agents", "kv_cache", f"agent/c{n}", attention="flash_attn"), "better")
        for n in (12, 24)
    )
    return bullets(
        f"**An FP8 cache is faster than bf16 under load.** At concurrency 32 with no speculation, it gains "
        f"{both('chat/c32')}. "
        f"On prompts of 16,384 tokens it gains {both('long/c8')}.",
        f"**It gains most when the bf16 cache is too small.** With FlashAttention, FP8 gains {fits} for 12 "
        f"agents, which fit either cache. For 24, which fit only FP8's, it gives {evicts} the throughput.",
    )


def lead_by_host() -> str:
    turn = widest_reversal(published("h100-fp8-steady"))
    assert turn, "no lead changes with the host"
    assert turn.other.cell.labels == {
        **turn.base.cell.labels,
        "attention": "flashinfer",
        "speculation": "off",
    }
    return (
        "A lead of a few percent can depend on the host. On one host of "
        "[another run](reports/h100-fp8-steady/report.md),\n"
        f"FlashInfer was {1 - turn.lowest:.1%} slower at concurrency {turn.base.settings.load.concurrency} "
        "with FP8 and no speculation."
    )


def explained_gaps() -> str:
    def summary(graphs: str) -> str:
        gaps = [gap for _, gap in explained_pairs(pairs("h100-matrix"))]
        own = [gap for gap in gaps if gap.base.cell.labels["cuda_graphs"] == graphs]
        most = max(abs(gap.unexplained_ms) / gap.times[0].token_ms for gap in own)
        explained = sum(gap.is_explained for gap in own)
        return f"{explained} of {len(own)} gaps, and left at most {most:.1%} of a token's time unexplained"

    return (
        "In the 16-cell run, [profiles](profiles.md) of cells with CUDA graphs explained\n"
        f"{summary('on')}.\nWithout graphs, they explained {summary('off')}."
    )


BLOCKS: dict[str, Callable[[], str]] = {
    "newest": newest,
    "backends": backends,
    "fp8-gains": fp8_gains,
    "lead-by-host": lead_by_host,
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
