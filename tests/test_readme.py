import re

from support import ROOT

from attnsweep.analysis.compare import compare
from attnsweep.analysis.machines import widest_reversal
from attnsweep.analysis.sources import open_results


def test_the_headline_is_the_published_runs():
    results, text = open_results(ROOT / "reports" / "h100-fp8-steady"), (ROOT / "README.md").read_text()
    pairs = [pair for pair in compare(results).pairs if pair.contrast.axis == "attention"]
    assert re.findall(r"\| (\**)([\d.]+)× \(([\d.]+) to ([\d.]+)\)", text) == [
        (
            "" if ratio.low < 1 < ratio.high else "**",
            *(f"{x:.3f}" for x in (ratio.value, ratio.low, ratio.high)),
        )
        for ratio in (pair.ratios["output_throughput"] for pair in pairs)
    ]
    hosts = widest_reversal(results)
    assert re.findall(r"(?:led|trailed)\sby\s([\d.]+%)", text) == [
        f"{hosts.highest - 1:.1%}",
        f"{1 - hosts.lowest:.1%}",
    ]
