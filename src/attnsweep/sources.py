"""Opening results, whichever tool wrote them."""

from pathlib import Path

from attnsweep.analysis.collect import collect
from attnsweep.analysis.imported import collect_imported
from attnsweep.analysis.results import Results
from attnsweep.store.bench_results import read_bench_results
from attnsweep.store.folder import CONFIRMATION, is_run, open_run


def open_results(path: Path) -> Results:
    return collect(open_run(path)) if is_run(path) else collect_imported(path, read_bench_results(path))


def open_confirmation(path: Path) -> Results | None:
    return collect(open_run(path / CONFIRMATION)) if is_run(path / CONFIRMATION) else None
