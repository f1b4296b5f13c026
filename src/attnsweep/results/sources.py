"""Opening results, whichever tool wrote them."""

from pathlib import Path

from msgspec.structs import replace

from attnsweep.results.collect import collect
from attnsweep.results.imported import collect_imported
from attnsweep.results.table import Results
from attnsweep.store.folder import CONFIRMATION, Run, is_run, open_run, read_kernels, refuse_tuning
from attnsweep.store.importers.folders import read_results


def open_results(path: Path, *, brief: bool = False) -> Results:
    if is_run(path):
        refuse_tuning(path)
        return collect(_with_confirmation(open_run(path)), brief=brief)
    if kernels := read_kernels(path):
        first = kernels[0]
        return Results(
            name="Attention kernels",
            source=str(path),
            model=first.model,
            device=first.gpu,
            axes={},
            rows=[],
            kernels=kernels,
        )
    return collect_imported(path, read_results(path))


def _with_confirmation(run: Run) -> Run:
    """Format 3 kept the further launches of an interleaved gate in a folder of their own."""
    if not is_run(run.path / CONFIRMATION):
        return run
    first = 1 + max((each.launch.block or 0 for each in run.launches), default=0)
    further = [
        each.seen_from_above(replace(each.launch, block=first + each.launch.block), CONFIRMATION)
        for each in open_run(run.path / CONFIRMATION).launches
        if each.launch.block is not None
    ]
    return Run(run.path, run.manifest, [*run.launches, *further])


def runs_inside(path: Path) -> list[Path]:
    """The run folders in a folder of reports."""
    return [] if is_run(path) else sorted(child for child in path.glob("[!.]*") if is_run(child))
