"""A folder's runs, each on one GPU and one release, and which of them speak for the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from attnsweep.base.groups import grouped
from attnsweep.compare.effects import Effect, is_of_the_backends, is_under_fp8
from attnsweep.compare.runs import by_release, engine_version, in_order
from attnsweep.engines.known import DEFAULT
from attnsweep.report.analysis import Analysis, analyse
from attnsweep.report.wording import software
from attnsweep.results.table import CellResult, Results
from attnsweep.schema.evidence import FLASH_ATTN

_UNLESS_SET = {"speculation": "off", "cuda_graphs": "on"}  # in a run that has no such axis


@dataclass(frozen=True, eq=False)
class Part:
    """A finished run, or that much of it which one release of the engine ran."""

    folder: str
    analysis: Analysis
    release_axes: Sequence[str] = ()  # those that chose the release, where the run had several
    whole: Analysis | None = None  # of such a run

    @property
    def results(self) -> Results:
        return self.analysis.results

    @property
    def gpu(self) -> str:
        is_known = self.results.engine != "endpoint"  # whose device is only the client's
        return (is_known and self.results.device) or "an unnamed device"

    @property
    def release(self) -> str:
        """Such as "vLLM 0.36.0", or empty if the servers did not say."""
        cells = (cell for cell in self.results.cells if "engine_version" in cell.effective)
        return next((software(cell, self.results.engine)[0] for cell in cells), "")

    @property
    def host(self) -> str:
        return f"{self.gpu} with {self.release}" if self.release else self.gpu

    @property
    def model(self) -> str:
        return self.results.model.removeprefix("shape:")

    @property
    def kind(self) -> tuple[str, str, str | None]:
        """What runs must share to speak for one another, if only across releases."""
        return self.gpu, self.model, self.results.engine

    @property
    def backends(self) -> list[Effect]:
        """FlashInfer over FlashAttention under FP8, in every context."""
        every = self.analysis.effects.every
        return [each for each in every if is_of_the_backends(each) and is_under_fp8(each)]

    def settings(self, cell: CellResult) -> dict[str, str]:
        return {axis: label for axis, label in cell.labels.items() if axis not in self.release_axes}


def parts_of(analyses: Mapping[str, Analysis]) -> list[Part]:
    """Those of vLLM's newest release come first, and of them the largest."""
    parts = []
    for folder, analysis in analyses.items():
        axes = analysis.results.axes
        if len(pieces := by_release(analysis.results)) > 1:
            chose = [axis for axis in axes if all(len(p.axes[axis]) == 1 < len(axes[axis]) for p in pieces)]
            parts += [Part(folder, analyse(piece), chose, analysis) for piece in pieces]
        else:
            parts.append(Part(folder, analysis))
    return sorted((part for part in parts if part.analysis.effects.start), key=_precedence, reverse=True)


def _precedence(part: Part) -> tuple[bool, list[int], int, int, str]:
    results = part.results
    rows = [row for row in results.rows if row.ranked]
    is_usual = results.engine == DEFAULT
    return is_usual, _newness(part), len({row.cell.name for row in rows}), len(rows), results.started


def _newness(part: Part) -> list[int]:
    return in_order(engine_version(part.results) or "")


def on_each_host(lead: Part, parts: Iterable[Part]) -> list[tuple[Part, Effect]]:
    """The backends under FP8 with the lead's model and settings, once for each GPU and release."""
    wanted = _context(lead, lead.analysis.effects.by_axis[0][0])
    alike = [
        (part, effect)
        for part in parts
        for effect in part.backends
        if part.model == lead.model
        and all(wanted.get(axis, label) == label for axis, label in _context(part, effect).items())
    ]
    by_host = grouped((part.host, (part, effect)) for part, effect in alike)
    return [max(own, key=lambda each: _merit(*each)) for own in by_host.values()]


def _merit(part: Part, effect: Effect) -> tuple[bool, bool, bool]:
    """Releases in one run share a machine, and most users get the FlashAttention that vLLM chooses."""
    has_intervals = any(each.ratio.low is not None for each in effect.gains)
    return has_intervals, bool(part.release_axes), effect.labels[0] == FLASH_ATTN


def _context(part: Part, effect: Effect) -> dict[str, str]:
    return _UNLESS_SET | part.settings(effect.gains[0].other.cell)
