"""What the engine says of the releases that a run was measured with, for a verdict or a report."""

from attnsweep.engines.known import DEFAULT, ENGINES
from attnsweep.results.table import Results
from attnsweep.schema.notes import Note


def release_caveats(results: Results) -> list[Note]:
    found: list[Note] = []
    for cell in results.cells:
        ran = cell.effective | ({"load_format": "dummy"} if cell.dummy_weights else {})
        if engine := ENGINES.get(results.engine_of(cell) or DEFAULT):
            found += engine.evidence.caveats(ran, cell.versions)
    return list(dict.fromkeys(found))


def untested_releases(*sides: Results) -> list[Note]:
    return [each for side in sides for each in release_caveats(side) if each.code == "untested_release"]
