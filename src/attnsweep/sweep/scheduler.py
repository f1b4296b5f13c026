"""Servers take turns: a group starts together, and one server at a time is awake and measured.

Where servers can't share the machine, the groups are of one. Nothing is timed while a server starts.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Sequence

from attnsweep.client.pool import Pool
from attnsweep.machine.gpu import MEMORY_BACK_S
from attnsweep.schema.evidence import Failure
from attnsweep.schema.notes import note
from attnsweep.servers.health import ServerError
from attnsweep.sweep.budget import BudgetSpent
from attnsweep.sweep.durations import AIMED_TRIALS, USUAL_TRIALS
from attnsweep.sweep.forecast import Forecast
from attnsweep.sweep.further import FURTHER_SHARE, Wide, further_windows
from attnsweep.sweep.grouping import Group, Grouping, Lessons, Room
from attnsweep.sweep.job import LaunchResult
from attnsweep.sweep.live import LiveLaunch
from attnsweep.sweep.order import PlannedLaunch
from attnsweep.sweep.site import Site
from attnsweep.sweep.starting import GroupStart, WeightsLost
from attnsweep.sweep.weights import SharedWeights
from attnsweep.sweep.work import Work

_Turn = tuple[Work, Callable[[], None]]


class MustGoAlone(Exception):
    """A cell works only with the GPU to itself. Its rivals in the unfinished blocks must then do the same."""


class Scheduler:
    def __init__(self, site: Site, lessons: Lessons) -> None:
        self.site, self._lessons, self._budget = site, lessons, site.job.budget
        self.grouping = Grouping(site.job.suite, site.inputs, site.setups, Room.here(site.cards), lessons)
        trials = AIMED_TRIALS if site.job.aims else USUAL_TRIALS
        self.forecast = Forecast(
            site.job.suite, site.inputs, site.setups, self.grouping, site.is_cold, trials
        )
        self._weights = SharedWeights(site)
        self._queue: list[PlannedLaunch] = []
        self._working: list[Work] = []

    def take_turns(
        self, launches: Sequence[PlannedLaunch], wide: Wide = set
    ) -> Generator[LaunchResult, None, None]:
        """Yields a launch after each of its turns, and once more when it has ended."""
        self._queue, self._wide, self._made = list(launches), wide, 0
        self._idle, self._last_size = self.site.cards.idle(), 0
        self._scripts = {each.cell.standard: each.script for each in launches if each.script}
        may_share = self._lessons.may_share
        self._shared_blocks = {planned.block for planned in launches if planned.shares_gpu and may_share}
        try:
            while self._queue:
                group = self.grouping.next_group(self._queue, self._weights.held)
                if self.forecast.least_s(group, self._weights.held) > self._budget.left_s():
                    raise BudgetSpent
                self._keep_blocks_alike(group)
                self._keep_weights(group.weights)
                yield from self._in_turns(group)
        finally:
            self._keep_weights(frozenset())

    def _keep_blocks_alike(self, group: Group) -> None:
        first, lessons = group.launches[0], self._lessons
        if group.shares == "gpu":
            self._shared_blocks |= {planned.block for planned in group.launches if planned.block is not None}
            self._last_size = len(group.servers)
        elif first.points and first.block in self._shared_blocks and not self.grouping.shares_gpu:
            lessons.may_share = False
            raise MustGoAlone

    def _keep_weights(self, wanted: frozenset[str]) -> None:
        if self._weights.held - wanted:
            self._weights.keep_only(wanted)
            self.site.cards.wait_until_idle(self._idle, kept_bytes=self._weights.size_bytes)

    def _in_turns(self, group: Group) -> Iterator[LaunchResult]:
        first = group.launches[0]
        # Measured alone, a cell that failed beside others on a GPU would not be comparable with its rivals.
        on_trial = first.cell.name in self._lessons.suspects and self._belongs_on_gpu(first)
        self._began, self._working = time.monotonic(), []
        with contextlib.ExitStack() as stack:
            start = GroupStart(self.site, group, self.grouping, self._weights, stack)
            pool = stack.enter_context(contextlib.closing(Pool()))
            try:
                launches = self._start(start, pool)
                for work, act in self._turns(on_trial):
                    if work in self._working and self._take_turn(work, act) and not on_trial:
                        yield work.launch.result(ended=False)
            finally:
                self._stop(start.begun)
        if not self.site.cards.wait_until_idle(self._idle, kept_bytes=self._weights.size_bytes):
            self._idle = self._idle if self._weights.held else self.site.cards.idle()
            for launch in launches:
                launch.notes.append(note("memory_kept", after_s=MEMORY_BACK_S))
        if on_trial and not launches[0].failure:
            self._acquit(first)
            return
        for launch in launches:
            if launch.windows or launch.failure or launch in (work.launch for work in self._working):
                self._name(launch)
                yield launch.result(ended=True)
        self._made += sum(bool(each.failure or not each.rest()) for each in launches)

    def _belongs_on_gpu(self, planned: PlannedLaunch) -> bool:
        return self.grouping.shares_gpu and planned.block is not None and planned.shares_gpu is not False

    def _start(self, start: GroupStart, pool: Pool) -> list[LiveLaunch]:
        """Returns the launches that were begun, in their planned order."""
        group, display = start.group, self.site.display
        self._numbers = {id(planned): self._made + at for at, planned in enumerate(group.launches)}
        self._total = self._made + len(self._queue)
        self._expect(self.forecast.total_s(self._queue, self._weights.held))
        is_warm = not any(self.site.is_cold(planned.cell.name) for planned in group.servers)
        held = self._weights.held
        if group.shares == "nothing":
            display.name(self._made, self._total, group.launches[0].cell.name)
            display.phase(
                "start", "starting the winner again, alone" if group.launches[0].alone else "starting"
            )
        else:
            display.phase("group", f"starting {len(group.servers)} servers, which will take turns")
        try:
            with self._budget.enforced():
                start.run()
        except WeightsLost as lost:
            weights, failure = lost.args
            display.say(f"Each server will load its own weights. {_cause(failure)}.")
            self._lessons.own_weights.add(weights)
            return []
        settled = [each for each in (*start.ready, *start.failed) if id(each.planned) in self._numbers]
        launches = sorted(settled, key=lambda launch: self._numbers[id(launch.planned)])
        self._queue = [each for each in self._queue if all(each is not one.planned for one in launches)]
        start_s = time.monotonic() - self._began - sum(each.phases_s.get("import", 0) for each in start.begun)
        for launch in launches:
            launch.book("start", start_s / len(launches))
        if is_warm and len(start.ready) == len(group.servers):
            self.forecast.learn_start(group, held, start_s)
        self._lessons.has_started = True
        self._lessons.mishaps += group.shares == "gpu" and not start.ready
        for launch in reversed([each for each in launches if each in start.failed]):
            self._broke(launch, start.failed[launch])
        pids = self._weights.pids() | {each.pid for one in start.ready for each in one.server.processes()}
        self._working = [Work(each, pool, self._idle, pids) for each in launches if each in start.ready]
        return launches

    def _turns(self, on_trial: bool) -> Iterator[_Turn]:
        """Block by block and point by point, so that rivals are measured close together."""
        blocks = [list(own) for _, own in itertools.groupby(self._working, lambda w: w.launch.planned.block)]
        for block in blocks:
            for point, work in itertools.product(self.site.job.suite.points, block):
                if point.name in work.launch.planned.points:
                    if self.forecast.known_s(work.launch.name, point.name) > self._budget.left_s():
                        raise BudgetSpent
                    yield work, functools.partial(work.measure, point)
            for work in (work for work in block if work.launch.planned.check):
                yield work, functools.partial(work.check, self._scripts)
            self._expect(self._left_s())
        if on_trial:
            return
        allowed_s = min(FURTHER_SHARE * (time.monotonic() - self._began), self._spare_s())
        for work, point in further_windows(blocks, self.site.job.suite.points, self._wide, allowed_s):
            yield work, functools.partial(work.measure, point)
        for work in [work for work in self._working if work.launch.planned.profile]:
            windows_s = self.forecast.total_s(
                [each._replace(profile=False) for each in self._queue], self._weights.held
            )
            if not self._queue or self._budget.left_s() > windows_s:
                yield work, work.profile

    def _take_turn(self, work: Work, act: Callable[[], None]) -> bool:
        """Returns whether the launch is still alive."""
        launch = work.launch
        self._name(launch)
        try:
            with self._budget.enforced(), launch.awake():
                act()
        except ServerError as error:
            self._working.remove(work)
            self._broke(launch, launch.stop_for(error))
            return False
        self.forecast.learn_turn(launch.name, launch.windows, launch.phases_s)
        return True

    def _broke(self, launch: LiveLaunch, failure: Failure) -> None:
        """A failure is recorded only if the server was alone. Otherwise its work is tried again alone."""
        name, rest = launch.name, launch.rest()
        if not launch.is_beside_others:
            launch.failure = failure
            later = [at for at, planned in enumerate(self._queue) if planned.cell.name == name]
            if failure.unsupported:
                self._queue = [planned for planned in self._queue if planned.cell.name != name]
            elif later and rest and rest.check:
                self._queue[later[0]] = self._queue[later[0]]._replace(check=True, floor=rest.floor)
        elif rest:
            if name not in self._lessons.suspects:
                self.site.display.say(
                    f"{name} will be tried alone, since it failed beside others. {_cause(failure)}."
                )
            self._lessons.suspects.add(name)
            self._queue.insert(0, rest)
        else:
            launch.notes.append(note("ended_beside_others", _cause(failure)))

    def _acquit(self, planned: PlannedLaunch) -> None:
        """It worked alone. Smaller groups get one chance."""
        lessons = self._lessons
        lessons.suspects.clear()
        lessons.mishaps += 1
        lessons.most_at_once = max(2, self._last_size // 2)
        if lessons.mishaps > 1:
            lessons.may_share = False
            self.site.display.say(f"{planned.cell.name} works only alone, so every server will start alone.")
            raise MustGoAlone
        self.site.display.say(f"{planned.cell.name} worked alone. It will be tried in a smaller group.")
        self._queue.insert(0, planned)

    def _stop(self, launches: list[LiveLaunch]) -> None:
        began = time.monotonic()
        for launch in launches:
            launch.ask_to_stop()
        for launch in launches:
            launch.server.stop()
        for launch in launches:
            launch.book("stop", (time.monotonic() - began) / len(launches))

    def _left_s(self) -> float:
        rests = filter(None, (work.launch.rest() for work in self._working))
        return sum(map(self.forecast.work_s, rests)) + self.forecast.total_s(self._queue, self._weights.held)

    def _spare_s(self) -> float:
        """This group's share of the budget that no launch, profile or lone winner needs."""
        spare_s = self._budget.left_s() - self._left_s() - self.forecast.winners_s()
        return spare_s / (1 + len(self._queue) / max(1, len(self._working)))

    def _expect(self, left_s: float) -> None:
        self.site.display.expect(self._made, self._total, min(left_s, self._budget.left_s()))

    def _name(self, launch: LiveLaunch) -> None:
        self.site.display.name(self._numbers[id(launch.planned)], self._total, launch.name)


def _cause(failure: Failure) -> str:
    """The log is not kept, so its line is quoted."""
    return ": ".join(filter(None, [failure.cause, failure.quote]))
