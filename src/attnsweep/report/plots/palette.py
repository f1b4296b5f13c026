"""One colour for each backend, and for each version of FlashAttention, the same in every plot."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from attnsweep.report.chart import GREY, Look, Marker
from attnsweep.report.wording import backend_name, label_name, plain, varied
from attnsweep.results.table import CellResult, Results
from attnsweep.results.titles import flash_attention, flash_attn_version, flash_attn_versions, with_version
from attnsweep.schema.evidence import FLASH_ATTN, PINNED_FLASH_ATTN
from attnsweep.schema.suite import AUTO

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")
MARKERS: tuple[Marker, ...] = get_args(Marker)
_BACKENDS = {
    "flash_attn": COLOURS[0],  # of a version that is not known
    "flash_attn2": "#332288",
    "flash_attn3": COLOURS[0],
    "flash_attn4": COLOURS[4],
    "flashinfer": COLOURS[1],
    "flashinfer_xqa": COLOURS[1],
    "flashinfer_trtllm": COLOURS[3],
    "flashinfer_native": COLOURS[5],
    "triton": COLOURS[2],
    "sdpa": COLOURS[7],
}


def backend_colours(names: Iterable[str]) -> dict[str, str]:
    """A backend that has no colour of its own takes one that the usual backends lack."""
    every = list(dict.fromkeys(names))
    taken = {_BACKENDS.get(name) for name in every}
    spare = itertools.cycle(
        [COLOURS[at] for at in (3, 5, 7, 6, 2, 1, 4, 0) if COLOURS[at] not in taken] or COLOURS
    )
    return {name: _BACKENDS.get(name) or next(spare) for name in every}


def side_colours(sides: tuple[str, str]) -> tuple[str, str]:
    """By their names in words. Two that are not different backends get colours that mean no backend."""

    def of_backend(name: str) -> str | None:
        found = re.match(r"FlashAttention(?: [234]\b)?|FlashInfer|Triton", name)
        return found and _BACKENDS[found[0].lower().replace("attention", "_attn").replace(" ", "")]

    first, second = map(of_backend, sides)
    return (first, second) if first and second and first != second else ("#AA4499", "#44AA99")


class Palette:
    """A colour for each value of the axis that colours suit best, of those values that were run."""

    def __init__(self, results: Results) -> None:
        fitting = [axis for axis, labels in results.axes.items() if 1 < len(labels) <= len(COLOURS)]
        run = [axis for axis in fitting if len({cell.labels.get(axis) for cell in results.cells}) > 1]
        fitting = run or fitting
        self.axis = "attention" if "attention" in fitting else next(iter(fitting), "")
        self._cells, self._varied = results.cells, varied(results)
        present = {self.label(cell) for cell in self._cells}
        self.labels = [label for label in results.axes.get(self.axis, [""]) if label in present]
        ordered = sorted({(self.labels.index(self.label(cell)), self._key(cell)) for cell in self._cells})
        keys = [key for _, key in ordered]
        by_turn = dict(zip(keys, itertools.cycle(COLOURS)))
        of_backends = self.axis == "attention" or {*keys} <= _BACKENDS.keys()
        self._colours = backend_colours(keys) if of_backends else by_turn
        self._groups = list(dict.fromkeys(map(self.group, self._cells)))

    def label(self, cell: CellResult) -> str:
        return cell.labels.get(self.axis, "")

    def colour(self, cell: CellResult) -> str:
        return self._colours[self._key(cell)]

    def swatch(self, cell: CellResult) -> Look:
        """Its colour's entry in a legend."""
        alike = [each for each in self._cells if self._key(each) == self._key(cell)] or [cell]
        return Look(self.colour(cell), "box", self._name(alike) if self.axis else plain(cell))

    def group(self, cell: CellResult) -> str:
        """What tells it from the other cells of its colour."""
        return self.rest({axis: label for axis, label in cell.labels.items() if axis in self._varied})

    def marker(self, cell: CellResult) -> tuple[Look, list[Look]]:
        """Its look as a point, and the entries in a legend that explain it."""
        group = self.group(cell)
        turn, at = divmod(self._groups.index(group), len(MARKERS))
        further = (self.labels.index(self.label(cell)) + turn * len(self.labels)) % len(COLOURS)
        look = Look(COLOURS[further] if turn else self.colour(cell), MARKERS[at])
        if self.axis and 1 < len(self._groups) <= len(MARKERS):
            return look, [self.swatch(cell), Look(GREY, look.shape, group)]
        return look, [replace(look, name=plain(cell, among=self._cells))]

    def rest(self, labels: Mapping[str, str]) -> str:
        """The settings that a colour does not tell."""
        own = {axis: label for axis, label in labels.items() if axis != self.axis}
        said = ", ".join(label_name(axis, label) for axis, label in own.items())
        if self.axis == "attention" or not own:
            return said
        cells = [cell for cell in self._cells if own.items() <= cell.labels.items()]
        if "attention" not in own or not cells:
            return self._versioned(said, cells)
        return ", ".join(
            backend_name(cells) if axis == "attention" else label_name(axis, label)
            for axis, label in own.items()
        )

    def _key(self, cell: CellResult) -> str:
        label = self.label(cell)
        if self.axis != "attention" or label not in (FLASH_ATTN, AUTO):
            return label
        if label == AUTO:
            return f"{label} {flash_attention([cell])}"
        # One that never started has no version, and needs no colour of its own.
        peers = [each for each in self._cells if self.label(each) == label]
        key = FLASH_ATTN + (flash_attn_version(cell) or next(iter(flash_attn_versions(peers)), ""))
        has_twin = any(each in PINNED_FLASH_ATTN for each in self.labels)
        return f"{key} by default" if has_twin else key

    def _name(self, cells: Sequence[CellResult]) -> str:
        if self.axis == "attention":
            return backend_name(cells, self._cells)
        return self._versioned(label_name(self.axis, self.label(cells[0])), cells)

    def _versioned(self, name: str, cells: Sequence[CellResult]) -> str:
        """The caption gives a version that all cells share."""
        return name if flash_attention(cells) == flash_attention(self._cells) else with_version(name, *cells)
