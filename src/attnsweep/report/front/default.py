"""Which backend to choose without measuring, where each of them wins somewhere."""

from collections.abc import Sequence

from attnsweep.compare.effects import Effect, Gain
from attnsweep.report.document import Finding
from attnsweep.report.findings.effects import doubts
from attnsweep.report.front.survey import Part
from attnsweep.report.wording import backend_name, gain_size
from attnsweep.results.titles import flash_attn_version

Lead = tuple[Part, Gain]


def safer_default(lead: Part, beside: Sequence[Part]) -> list[Finding]:
    """The one whose largest lead is surely larger than the other's, under FP8 and with full CUDA graphs."""
    version = flash_attn_version(lead.analysis.effects.by_axis[0][0].gains[0].base.cell)
    one = [
        (part, each)
        for part in (lead, *beside)
        for effect in part.backends
        for each in effect.gains
        if (flash_attn_version(each.base.cell), each.base.cell.effective.get("cuda_graphs"))
        == (version, "full")
    ]
    other = [(part, each.turned()) for part, each in one]
    if not all(any(each.is_won for _, each in side) for side in (one, other)):
        return []
    behind, ahead = sorted((one, other), key=lambda side: _largest(side)[1].ratio.value)
    (_, smaller), (part, larger) = _largest(behind), _largest(ahead)
    # A lead that is not significant could still be as large.
    if max(each.ratio.high or 0 for _, each in behind) >= (larger.ratio.low or 0):
        return []
    safer, rival = (backend_name([each.other.cell]) for each in (larger, smaller))
    return [
        Finding(
            f"With an FP8 cache and CUDA graphs, {safer} is the safer default.",
            f"Each backend wins somewhere, but {safer} leads by up to {gain_size(larger.ratio.value)}, and "
            f"{rival} by at most {gain_size(smaller.ratio.value)}.",
            " ".join(doubts(part.results, [Effect([larger])])),
        )
    ]


def _largest(side: Sequence[Lead]) -> Lead:
    return max((each for each in side if each[1].is_won), key=lambda each: each[1].ratio.value)
