"""Which of the next launches are alive together, to take turns."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from attnsweep.base.programs import usable_cores
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import Demand, GpuShare
from attnsweep.machine.gpu import Cards
from attnsweep.machine.host import free_host_bytes
from attnsweep.measuring.inputs import Prompts, SweepInputs, longest_request
from attnsweep.schema.suite import Cell, Point, Setup, Suite
from attnsweep.schema.workload import SYNTHETIC
from attnsweep.sweep.order import PlannedLaunch, labels_on, other_axes

HOLDER_BYTES = 1 << 30  # that a process which holds shared weights takes besides them
_HOST_BYTES_EACH = 4 << 30  # of a GPU's server
_SPARE_BYTES = 1 << 30
_MOST_AT_ONCE = 16


class Room(NamedTuple):
    gpu_bytes: int
    host_bytes: int
    cores: int

    @classmethod
    def here(cls, cards: Cards) -> "Room":
        return cls(cards.free_bytes(), free_host_bytes(), usable_cores())


_AN_H100 = Room(78 << 30, 128 << 30, 16)


class Group(NamedTuple):
    launches: list[PlannedLaunch]
    shares: Literal["gpu", "host", "nothing"]
    weights: frozenset[str] = frozenset()  # of which its servers use one copy
    # Never measured. Servers that share a GPU run a little faster, so one that is left over needs company.
    companion: PlannedLaunch | None = None

    @property
    def servers(self) -> list[PlannedLaunch]:
        return [*self.launches, *filter(None, [self.companion])]


@dataclass
class Lessons:
    """What a command has found out about its servers on this machine."""

    most_at_once: int = _MOST_AT_ONCE
    may_share: bool = True
    host_share: float = 1.0  # of the memory, where other workers have the rest
    has_started: bool = False  # any server, so the engine is imported and its kernels compiled
    mishaps: int = 0  # how often a cell failed beside others, and then worked alone
    suspects: set[str] = field(default_factory=set)  # cells that failed beside others
    own_weights: set[str] = field(default_factory=set)  # weights that could not be shared
    host_bytes: dict[str, int] = field(default_factory=dict)  # by cell, if it holds only the host's memory


class Grouping:
    """On a GPU, all the cells share or none does, since a ratio between the two kinds would be biased."""

    def __init__(
        self, suite: Suite, inputs: SweepInputs, setups: Mapping[str, Setup], room: Room, lessons: Lessons
    ) -> None:
        self.room, self.lessons, self._other_axes = room, lessons, other_axes(suite)
        self._timed = [cell for cell in suite.cells if cell.name in setups and not cell.setup.lacks]
        self.is_wanted = suite.side_by_side and len(suite.cells) > 1
        # Sharing speeds up some engines and not others.
        self._mixes_engines = len({engine_of(cell.setup) for cell in suite.cells}) > 1
        self._unknown = {
            name for name, setup in setups.items() if not (setup.url or engine_of(setup).sizing.gpus(setup))
        }
        self.shares = {
            name: share
            for name, setup in setups.items()
            if self.is_wanted and name in inputs.prompts and (share := _share(inputs, name, setup, room))
        }

    @property
    def obstacles(self) -> list[str]:
        """The cells that can't share a GPU."""
        return [cell.name for cell in self._timed if self._mixes_engines or not self._has_company(cell.name)]

    @property
    def shares_gpu(self) -> bool:
        return self.lessons.may_share and not self.obstacles

    def next_group(self, queue: Sequence[PlannedLaunch], held: Collection[str] = ()) -> Group:
        """`held` are the weights that are on the GPU already."""
        most = self.lessons.most_at_once
        if lacking := next((each for each in queue if each.cell.setup.lacks), None):
            return Group([lacking], "nothing")
        queue = queue[: 4 * _MOST_AT_ONCE]
        if (
            self.shares
            and self.shares_gpu
            and (beside := list(itertools.takewhile(self._goes_on_gpu, queue)))
        ):
            return self._on_gpu(beside, held)
        block = queue[0].block
        paused = list(itertools.takewhile(lambda each: each.block == block and self._may_pause(each), queue))
        return Group(paused[:most], "host") if len(paused) > 1 else Group([queue[0]], "nothing")

    def _goes_on_gpu(self, planned: PlannedLaunch) -> bool:
        name = planned.cell.name
        is_free = not planned.alone and planned.shares_gpu is not False and name not in self.lessons.suspects
        return is_free and self._has_company(name)

    def _may_pause(self, planned: PlannedLaunch) -> bool:
        name, lessons = planned.cell.name, self.lessons
        return self.is_wanted and lessons.may_share and name in self._unknown and name not in lessons.suspects

    def _has_company(self, name: str) -> bool:
        return name in self.shares and self._fit([name, name], ())

    def _on_gpu(self, queue: list[PlannedLaunch], held: Collection[str]) -> Group:
        """Whole runs while they fit, so that rivals stay together. A run that doesn't fit is split evenly."""
        runs = self._runs(queue, held)
        chosen = runs[0]
        for run in runs[1:]:
            if not self._fit(_names([*chosen, *run]), held):
                break
            chosen = [*chosen, *run]
        for pieces in range(1, len(chosen) + 1):
            launches = chosen[: math.ceil(len(chosen) / pieces)]
            if self._fit(_names(launches), held):
                break
        if rest := chosen[len(launches) :]:  # the split must not part cells that differ only on the main axis
            cut = labels_on(rest[0].cell, self._other_axes)
            whole = [each for each in launches if labels_on(each.cell, self._other_axes) != cut]
            launches = whole if len(whole) > 1 else launches
        companion = self._companion(launches[0], held) if len(launches) == 1 else None
        names = _names([*launches, *filter(None, [companion])])
        return Group(launches, "gpu", self._shared_weights(names, held), companion)

    def _runs(self, queue: list[PlannedLaunch], held: Collection[str]) -> list[list[PlannedLaunch]]:
        """Each block's launches by their weights, beginning with those that the block before ended with."""
        runs, last = [], set(held)
        for _, launches in itertools.groupby(queue, lambda planned: planned.block):
            by_weights: dict[str | None, list[PlannedLaunch]] = {}
            for planned in launches:
                by_weights.setdefault(self._weights(planned.cell.name), []).append(planned)
            ordered = sorted(by_weights, key=last.__contains__, reverse=True)
            runs += [by_weights[weights] for weights in ordered]
            last = set(filter(None, ordered[-1:]))
        return runs

    def _companion(self, planned: PlannedLaunch, held: Collection[str]) -> PlannedLaunch:
        """Another cell if one fits, since a new cell's twin would have to wait for it to compile."""
        name, suspects = planned.cell.name, self.lessons.suspects
        others = (cell for cell in self._timed if cell.name != name and cell.name not in suspects)
        fitting = (cell for cell in others if self._fit([name, cell.name], held))
        return PlannedLaunch(next(fitting, planned.cell), None)

    def _weights(self, name: str) -> str | None:
        weights = self.shares[name].weights
        return None if weights in self.lessons.own_weights else weights

    def _shared_weights(self, names: list[str], held: Collection[str]) -> frozenset[str]:
        """None are worth waiting for if each server has room for its own."""
        counts = Counter(filter(None, map(self._weights, names)))
        is_roomy = self._left_bytes(names, frozenset()) >= sum(
            self.shares[name].cache_bytes for name in names
        )
        return frozenset(each for each, n in counts.items() if each in held or (n > 1 and not is_roomy))

    def _fit(self, names: list[str], held: Collection[str]) -> bool:
        if len(names) > min(
            self.lessons.most_at_once, self.room.host_bytes * self.lessons.host_share // _HOST_BYTES_EACH
        ):
            return False
        shares = [self.shares[name] for name in names]
        left_bytes = self._left_bytes(names, self._shared_weights(names, held))
        left_bytes -= sum(share.cache_bytes for share in shares if not share.gives_cache_back)
        largest = max((share.cache_bytes for share in shares if share.gives_cache_back), default=0)
        return left_bytes >= largest

    def _left_bytes(self, names: list[str], weights: frozenset[str]) -> int:
        shares = [self.shares[name] for name in names]
        copies = {
            each.weights: each.weight_bytes + HOLDER_BYTES for each in shares if each.weights in weights
        }
        own = sum(each.working_bytes + each.weight_bytes * (each.weights not in weights) for each in shares)
        return self.room.gpu_bytes - _SPARE_BYTES - own - sum(copies.values())


def supposed_grouping(suite: Suite, inputs: SweepInputs, cells: Sequence[Cell]) -> Grouping:
    """For an estimate. With no GPU here, it supposes an H100's host."""
    room = Room.here(Cards())
    setups = {cell.name: cell.setup for cell in cells}
    return Grouping(suite, inputs, setups, room if room.gpu_bytes else _AN_H100, Lessons())


def _names(launches: Sequence[PlannedLaunch]) -> list[str]:
    return [planned.cell.name for planned in launches]


def _share(inputs: SweepInputs, name: str, setup: Setup, room: Room) -> GpuShare | None:
    if not (room.gpu_bytes and (sharing := engine_of(setup).starting.sharing)):
        return None
    prompts = inputs.prompts[name]
    peaks = [_peak(point, prompts) for point in prompts.suite.points]
    return sharing.share(setup, inputs.needs[name], peaks, room.gpu_bytes)


def _peak(point: Point, prompts: Prompts) -> Demand:
    workload, sample = point.workload, prompts.sample(point)
    reusable: float = sum(each.input_len + each.output_len for each in (*sample.requests, *sample.background))
    if workload.conversational and point.limits_ms:  # such a search goes on until the cache is full
        reusable = math.inf
    elif workload.dataset in SYNTHETIC and not workload.prefix_len:
        reusable = 0
    longest = longest_request(point, prompts)[0]
    return Demand(point.name, point.load.concurrency or 0, longest, reusable_tokens=reusable)
