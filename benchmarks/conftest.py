import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def sixteen_cells(tmp_path):
    """A real run of 16 cells and 3 points, with its one block of launches copied into three."""
    run = shutil.copytree(Path(__file__).parents[1] / "reports" / "h100-fp8-backends", tmp_path / "run")
    for source in list((run / "launches").iterdir()):
        for block in (1, 2):
            copy = shutil.copytree(source, source.with_name(source.name.replace("block0", f"block{block}")))
            record = json.loads((source / "launch.json").read_text()) | {"block": block}
            (copy / "launch.json").write_text(json.dumps(record))
    return run


def pytest_terminal_summary(terminalreporter):
    """Print each benchmark's own figures, which pytest-benchmark only saves."""
    stats = terminalreporter.stats
    for report in (*stats.get("passed", []), *stats.get("failed", [])):
        for name, figures in report.user_properties:
            if name == "figures":
                shown = "  ".join(f"{key}={value:.2f}" for key, value in figures.items())
                terminalreporter.write_line(f"{report.head_line.partition('[')[2].rstrip(']'):<16} {shown}")
