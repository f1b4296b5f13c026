"""Starting a group's servers, as many at once as is safe, and parking each as soon as it is ready."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from attnsweep.machine.host import free_host_bytes
from attnsweep.schema.evidence import Failure
from attnsweep.servers.footprint import host_bytes
from attnsweep.servers.health import ServerError
from attnsweep.sweep.grouping import Group, Grouping
from attnsweep.sweep.live import LiveLaunch, now
from attnsweep.sweep.order import PlannedLaunch
from attnsweep.sweep.site import Site
from attnsweep.sweep.weights import SharedWeights

_POLL_S, _QUICK_S = 0.05, 0.01
_SPARE_HOST_BYTES = 1 << 30


class WeightsLost(Exception):
    """With the weights, and why."""


@dataclass
class GroupStart:
    site: Site
    group: Group
    grouping: Grouping
    weights: SharedWeights
    stack: contextlib.ExitStack  # the servers live as long as it
    begun: list[LiveLaunch] = field(default_factory=list)
    ready: list[LiveLaunch] = field(default_factory=list)
    failed: dict[LiveLaunch, Failure] = field(default_factory=dict)
    _starting: list[LiveLaunch] = field(default_factory=list)
    _compiling: dict[str, contextlib.ExitStack] = field(default_factory=dict)
    _greetings: dict[LiveLaunch, Future[None]] = field(default_factory=dict)

    def run(self) -> None:
        """A launch that ends up neither ready nor failed is still to be made."""
        self._waiting, self._at = self.group.servers, now()
        self._threads = ThreadPoolExecutor(len(self._waiting))
        self.stack.callback(self._threads.shutdown, wait=False)  # calls in flight end when their servers do
        while self._waiting or self._starting:
            for planned in list(self._waiting):
                if planned in self._waiting and self._may_begin(planned):
                    self._begin(planned)
            for weights, failure in self.weights.failures().items():
                raise WeightsLost(weights, failure)
            if not [launch for launch in list(self._starting) if self._has_settled(launch)]:
                time.sleep(_POLL_S)

    def _may_begin(self, planned: PlannedLaunch) -> bool:
        name, starting = planned.cell.name, [launch.name for launch in self._starting]
        if len(starting) >= self.grouping.room.cores:
            return False
        if self.group.shares != "host":
            return self._may_compile(name)
        known = self.grouping.lessons.host_bytes
        if planned is not self._waiting[0] or (starting and not known.keys() >= {name, *starting}):
            return False  # one that has not been seen starts by itself
        needed = 2 * max(known.values(), default=0) * (len(starting) + 1) + _SPARE_HOST_BYTES
        if self.begun and free_host_bytes() < needed:
            self._waiting.clear()
        return bool(self._waiting)

    def _may_compile(self, name: str) -> bool:
        """Two servers of a new cell would write the same files in its cache, be they on two GPUs."""
        if not self.site.is_cold(name):
            return True
        if name in self._compiling or not (claim := self.site.claim_first_start(name)):
            return False
        self._compiling[name] = self.stack.enter_context(claim)
        return True

    def _begin(self, planned: PlannedLaunch) -> None:
        name = planned.cell.name
        share = self.grouping.shares[name] if self.group.shares == "gpu" else None
        launch = LiveLaunch(self.site, planned, share, self._at)
        self._waiting.remove(planned)
        is_shared = share and share.weights in self.group.weights
        with launch.phase("import"):
            folder = self.weights.folder(name, share) if share and is_shared else None
        launch.begin(self.stack, folder)
        self.begun.append(launch)
        self._starting.append(launch)
        for each in (*self.ready, *self._starting):
            each.neighbours = max(len(self.begun) - 1, bool(share))

    def _has_settled(self, launch: LiveLaunch) -> bool:
        try:
            if launch not in self._greetings and launch.poll():
                self.site.mark_warm(launch.name)
                self._greetings[launch] = self._threads.submit(launch.greet)
            if launch not in self._greetings or not wait([self._greetings[launch]], _QUICK_S).done:
                return False
            self._greetings[launch].result()
            self._settle(launch)
        except ServerError as error:
            self.failed[launch] = launch.stop_for(error)
            if self.group.shares == "host":  # it may have needed what another holds, such as a second port
                self._waiting.clear()
        self._starting.remove(launch)
        if claim := self._compiling.pop(launch.name, None):
            claim.close()
        return True

    def _settle(self, launch: LiveLaunch) -> None:
        lessons = self.grouping.lessons
        if self.group.shares == "host":
            if size := host_bytes(launch.server, launch.port):
                lessons.host_bytes[launch.name] = size
            else:
                lessons.may_share = False
                self._waiting.clear()
                if launch.neighbours:
                    launch.server.stop()
                    return
        if launch.is_beside_others or self._waiting:
            launch.park()
        self.ready.append(launch)
