"""How long launches will take: by those already made, or else by the engine's guess at its pace."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import median

from attnsweep.accuracy.prompts import timed_lengths
from attnsweep.engines.known import engine_of
from attnsweep.measuring.inputs import SweepInputs
from attnsweep.schema.launch import Launch, Window
from attnsweep.schema.suite import Cell, Setup, Suite
from attnsweep.sweep.durations import USUAL_TRIALS, check_s, point_s, profile_s
from attnsweep.sweep.grouping import Group, Grouping, supposed_grouping
from attnsweep.sweep.order import PlannedLaunch

_STOP_S = 1.0
_TURN_S = 0.15  # to wake a server, park it and save its window
_CROWDING = 0.02  # that each further server adds to a group's start


class Forecast:
    def __init__(
        self,
        suite: Suite,
        inputs: SweepInputs,
        setups: Mapping[str, Setup],
        grouping: Grouping,
        is_cold: Callable[[str], bool] = lambda _: True,
        trials: int = USUAL_TRIALS,
    ) -> None:
        self._suite, self._setups, self.grouping, self._is_cold = suite, setups, grouping, is_cold
        self.paces = {name: engine_of(setup).sizing.pace(setup, suite.fork) for name, setup in setups.items()}
        loads = {
            prompts: [(point, prompts.warm_up(point), prompts.timed(point)) for point in suite.points]
            for prompts in set(inputs.prompts.values())
        }
        lengths = {prompts: timed_lengths(prompts) for prompts in loads}
        self._guessed_s: dict[tuple[str, str], float] = {}  # by cell, and a point or a kind of untimed work
        for name, pace in self.paces.items():
            own = loads[inputs.prompts[name]]
            self._guessed_s |= {
                (name, point.name): point_s(pace, point, warm_up, timed, trials)
                for point, warm_up, timed in own
            }
            is_trained = not engine_of(setups[name]).dummy_weights(setups[name])
            for kind in ("check", "floor"):
                self._guessed_s[name, kind] = is_trained * check_s(
                    pace,
                    suite.checks,
                    lengths[inputs.prompts[name]],
                    inputs.needs[name].streams,
                    floor=kind == "floor",
                )
            has_profiler = engine_of(setups[name]).profiler is not None
            self._guessed_s[name, "profile"] = has_profiler * sum(
                profile_s(pace, p, timed) for p, _, timed in own
            )
        self._known_s: dict[tuple[str, str], float] = {}
        self._work_times: dict[str, list[float]] = {}  # of what was guessed, by kind of work
        self._start_times: list[float] = []

    def learn_from(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            if launch.windows and launch.cell in self.paces:
                self.learn_turn(launch.cell, launch.windows, launch.phases_s)
                if not launch.shared_gpu and (start_s := launch.phases_s.get("start")):
                    self._start_times.append(start_s / self.paces[launch.cell].start_s)

    def learn_turn(self, cell: str, windows: Sequence[Window], phases_s: Mapping[str, float]) -> None:
        timed_s = phases_s.get("measure", 0.0) + phases_s.get("warm-up", 0.0)
        known_s = {window.point: window.wall_s or timed_s / len(windows) for window in windows}
        for work, seconds in (
            known_s | {key: phases_s.get(key, 0.0) for key in ("check", "floor", "profile")}
        ).items():
            if seconds and (cell, work) not in self._known_s and (guessed_s := self._guessed_s[cell, work]):
                self._work_times.setdefault(work, []).append(seconds / guessed_s)
            if seconds:
                self._known_s[cell, work] = seconds

    def learn_start(self, group: Group, held: Collection[str], start_s: float) -> None:
        """Of servers whose compile caches were full. It also serves this machine's later sweeps."""
        times, name = start_s / self._guessed_start_s(group, held, set()), group.launches[0].cell.name
        self._start_times.append(times)
        engine_of(self._setups[name]).sizing.remember_start(self._setups[name], times * self.paces[name].host)

    def total_s(self, queue: Sequence[PlannedLaunch], held: Collection[str] = ()) -> float:
        queue, cold = list(queue), {name for name in self.paces if self._is_cold(name)}
        total_s = sum(map(self.work_s, queue))
        if queue and not self.grouping.lessons.has_started:
            total_s += max(pace.once_s for pace in self.paces.values())
        while queue:
            group = self.grouping.next_group(queue, held)
            total_s += self._start_s(group, held, cold) + _STOP_S
            taken = set(map(id, group.launches))
            queue, held = [planned for planned in queue if id(planned) not in taken], group.weights
            cold -= {planned.cell.name for planned in group.servers}
        return total_s

    def work_s(self, planned: PlannedLaunch) -> float:
        kinds = [
            *planned.points,
            *["floor" if planned.floor else "check"] * planned.check,
            *["profile"] * planned.profile,
        ]
        return sum(self._one_s(planned.cell.name, kind) + _TURN_S for kind in kinds)

    def winners_s(self) -> float:
        """Of their lone launches, supposing that one cell wins each workload."""
        suite = self._suite
        if suite.gate.axis is not None or not (self.grouping.shares and self.grouping.shares_gpu):
            return 0.0
        cell = next(cell for cell in suite.cells if cell.name in self.paces)
        heaviest = tuple({point.workload_name: point.name for point in suite.points}.values())
        lone = PlannedLaunch(cell, None, heaviest, alone=True)
        return self._start_s(Group([lone], "nothing"), (), set()) + self.work_s(lone)

    def known_s(self, cell: str, point: str) -> float:
        """0 until such a window has been measured, since a guess must not keep one from being tried."""
        return self._known_s.get((cell, point), 0.0)

    def least_s(self, group: Group, held: Collection[str]) -> float:
        """That is known to pass before its first window is saved."""
        first = group.launches[0]
        start_s = self._start_s(group, held, set()) if self._start_times else 0.0
        return start_s + sum(self.known_s(first.cell.name, point) for point in first.points[:1])

    def _one_s(self, cell: str, kind: str) -> float:
        return self.known_s(cell, kind) or self._guessed_s[cell, kind] * median(
            self._work_times.get(kind, [1])
        )

    def _start_s(self, group: Group, held: Collection[str], cold: set[str]) -> float:
        return self._guessed_start_s(group, held, cold) * median(self._start_times or [1])

    def _guessed_start_s(self, group: Group, held: Collection[str], cold: set[str]) -> float:
        names, cores = [planned.cell.name for planned in group.servers], self.grouping.room.cores
        paces = [self.paces[name] for name in names]
        if group.shares != "gpu":
            return sum(
                p.first_start_s if name in cold else p.start_s for name, p in zip(names, paces, strict=True)
            )
        twins = sum(name in cold for name in names) - len(cold.intersection(names))  # they wait for the first
        first_s = max(
            p.first_start_s if name in cold else p.start_s for name, p in zip(names, paces, strict=True)
        )
        start_s = first_s * math.ceil((len(names) - twins) / cores)
        start_s += max(pace.start_s for pace in paces) * math.ceil(twins / cores)
        start_s *= 1 + _CROWDING * (min(len(names), cores) - 1)
        return start_s + paces[0].weights_start_s * bool(group.weights.difference(held))


def supposed_forecast(
    suite: Suite, inputs: SweepInputs, cells: Sequence[Cell], trials: int = USUAL_TRIALS
) -> Forecast:
    """Before any engine is installed, or for another machine."""
    setups = {cell.name: cell.setup for cell in cells}
    return Forecast(suite, inputs, setups, supposed_grouping(suite, inputs, cells), trials=trials)
