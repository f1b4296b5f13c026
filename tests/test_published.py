"""The one test of reports/: what is published is what today's code makes of the published launches."""

import re
import runpy

from support import ROOT, attnsweep

REPORTS = ROOT / "reports"
STALE = "is stale: run `make figures`"


def test_the_published_reports_and_the_docs_figures_are_fresh(tmp_path):
    attnsweep("report", REPORTS, "--out", tmp_path, plots=False)
    attnsweep("history", REPORTS / "llamacpp-history", "--out", tmp_path / "llamacpp-history")
    for built in (*tmp_path.rglob("report.md"), *tmp_path.rglob("*.csv")):
        published = REPORTS / built.relative_to(tmp_path)
        assert published.read_text() == built.read_text(), f"{published} {STALE}"

    for folder in (report.parent for report in REPORTS.glob("*/report.md")):
        linked = set(re.findall(r"\]\(plots/([^)]+)\)", (folder / "report.md").read_text()))
        assert linked == {path.name for path in folder.glob("plots/*.png")}, f"{folder} {STALE}"
        assert (folder / "index.html").stat().st_size <= 3_000_000
    kept = (path for path in REPORTS.rglob("*") if path.is_file() and path.suffix != ".svg")
    assert sum(path.stat().st_size for path in kept) < 12_000_000

    for page, text in runpy.run_path(str(ROOT / "scripts" / "figures.py"))["fresh_pages"]().items():
        assert page.read_text() == text, f"{page} {STALE}"
