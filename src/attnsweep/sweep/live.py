"""A launch whose server is alive: starting it, parking and waking it, and what it has gathered so far."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from attnsweep.client.target import CallError, Target, bearer
from attnsweep.engines.base import HOST, Command, flag_words
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import GpuShare, Lending, Seat
from attnsweep.engines.verify import choices, verify
from attnsweep.logs.lines import Log
from attnsweep.machine.environment import versions
from attnsweep.profiling.capture import ProfileTaker, profile_taker
from attnsweep.results.status import launch_status
from attnsweep.schema.accuracy import Probes
from attnsweep.schema.evidence import LACKING, Effective, Failure
from attnsweep.schema.launch import Launch, Window
from attnsweep.schema.notes import Note, note
from attnsweep.schema.profile import Profile
from attnsweep.schema.suite import launch_folder, log_name
from attnsweep.servers.health import ServerError, failure_of, is_ready
from attnsweep.servers.ports import reserved_port
from attnsweep.servers.server import RunningServer, Server
from attnsweep.store.requests import Requests, of_window
from attnsweep.sweep.job import LaunchResult
from attnsweep.sweep.order import PlannedLaunch, Timed
from attnsweep.sweep.progress import Phase
from attnsweep.sweep.site import Site

CAPACITY_SETTING = "kv_capacity_tokens"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class LiveLaunch:
    def __init__(self, site: Site, planned: PlannedLaunch, share: GpuShare | None, at: str) -> None:
        """`at` is when its group began to start."""
        self.site, self.planned, self.share, self.name = site, planned, share, planned.cell.name
        self.setup, self.needs = site.setups[self.name], site.inputs.needs[self.name]
        self.engine, self.at = engine_of(self.setup), at
        self.server: Server = RunningServer()
        self.taker: ProfileTaker | None = None
        self.neighbours = 0
        self.ready = self.is_parked = False
        self.is_checked = self.is_profiled = False
        self.failure: Failure | None = None
        self.windows: list[Window] = []
        self.requests: Requests = {}
        self.probes: Probes | None = None
        self.profiles: list[Profile] = []
        self.notes: list[Note] = []
        self.phases_s: dict[str, float] = {}
        self._from_server: Effective = {}
        self._last_log: str | None = None

    def begin(self, stack: contextlib.ExitStack, weights: Path | None) -> None:
        """Does not wait for the server, which lives as long as `stack`."""
        suite, engine, seat = self.site.job.suite, self.engine, Seat(self.setup, {})
        self._shares_weights = weights is not None
        self.port = stack.enter_context(reserved_port())
        if self.share and engine.starting.sharing:
            seat = engine.starting.sharing.seat(self.setup, self.needs, self.share, weights)
        commands = [engine.command(setup, self.needs, self.port) for setup in (self.setup, seat.setup)]
        if self.planned.check and (decoder := engine.probing.decoder) and not self.unjudged:
            more = flag_words(decoder.flags(self.setup))
            commands = [Command([*each.argv, *more], each.env) for each in commands]
        if self.planned.profile:
            self.taker = stack.enter_context(profile_taker(engine, self.setup, suite.profile == "keep"))
            commands = list(map(self.taker.equipped, commands))
        (self._command, seated), self._seat = commands, seat
        url = self.setup.url or f"http://{HOST}:{self.port}"
        self.target = Target(base_url=url, headers=bearer(engine.api_key(self.setup)))
        if not (self.setup.url or self.setup.lacks):
            with self.phase("import"):
                started = self.site.servers.start(seated, engine.starting, seat.env, self.setup)
                self.server = stack.enter_context(started)
        self._began = time.monotonic()

    @property
    def unjudged(self) -> Note | None:
        """Why its output can't be right, whatever the server does."""
        if self.engine.dummy_weights(self.setup):
            return note("dummy_output")
        return note("accepts_wrong_tokens") if self.engine.simulated_acceptance(self.setup) else None

    def poll(self) -> bool:
        """Whether it has become ready."""
        if self.setup.lacks:
            raise ServerError(LACKING, f"`engine: {self.engine.name}` has no `{self.setup.lacks}`")
        waited_s, timeout_s = time.monotonic() - self._began, self.site.job.suite.timeouts.start_s
        self.ready = bool(self.setup.url) or is_ready(self.server, self.target, waited_s, timeout_s)
        return self.ready

    def greet(self) -> None:
        """Once it is ready. vLLM takes seconds to describe itself, so a cell is asked only once."""
        self.serving, shown = self.engine.behind(self.log()), self.site.shown
        if self.setup.url or self.name not in shown:
            shown[self.name] = self.serving.evidence.read_server(self.target)
        self._from_server = shown[self.name]

    def park(self) -> None:
        if lending := self._cache_lending:
            with _as_a_fault("give its KV cache back"):
                lending.park(self.target)
        if not self.server.pause():
            raise ServerError("crashed", "Its container's processes could not be paused")
        self.is_parked = True

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        if not self.is_parked:
            yield
            return
        with self.phase("turn"):
            self.server.resume()
            self.is_parked = False
            if lending := self._cache_lending:
                with _as_a_fault("take its KV cache"):
                    lending.wake(self.target)
        yield
        with self.phase("turn"):
            self.park()

    @property
    def _cache_lending(self) -> Lending | None:
        return self.engine.starting.lending if self.share and self.share.gives_cache_back else None

    @property
    def is_beside_others(self) -> bool:
        return bool(self.neighbours or self.share)

    @contextlib.contextmanager
    def phase(self, phase: Phase, words: str = "") -> Iterator[None]:
        if words:
            self.site.display.phase(phase, words)
        began = time.monotonic()
        try:
            yield
        finally:
            self.book(phase, time.monotonic() - began)

    def book(self, phase: Phase, seconds: float) -> None:
        self.phases_s[phase] = self.phases_s.get(phase, 0.0) + seconds

    def log(self) -> Log:
        return Log.parse(self._log_text())

    def _log_text(self) -> str:
        return self.server.log() if self._last_log is None else self._last_log

    def ask_to_stop(self) -> None:
        self._last_log = self._log_text()  # before the stop, whose noise would pass for a cause
        self.server.ask_to_stop()

    def stop_for(self, error: ServerError) -> Failure:
        exit_code = self.server.exit_code(wait_s=1.5)  # a dying server is still writing
        self.ask_to_stop()
        self.server.stop()
        return failure_of(error, self.log(), exit_code, self.ready)

    def asked(self, log: Log) -> dict[str, str]:
        serving = self.engine.behind(log)  # whose log can tell what the setup of a user's own command can't
        logged = {} if serving is self.engine else serving.evidence.asked_in(log)
        return logged | self.engine.evidence.asked(self.setup, self.needs)

    def effective(self, log: Log) -> Effective:
        return self._from_server | self.engine.evidence.read_log(log) | self._seat.shows if self.ready else {}

    @property
    def has_bar(self) -> bool:
        return (aim := self.site.job.aims.get(self.name)) is not None and aim.is_bar

    def timed(self) -> Timed:
        own = {window.point: (window, of_window(self.requests, window)) for window in self.windows}
        return {**(self.planned.earlier or {}), **own}

    def rest(self) -> PlannedLaunch | None:
        """Its work that is still undone."""
        planned, measured = self.planned, {window.point for window in self.windows}
        rest = planned._replace(
            points=tuple(point for point in planned.points if point not in measured),
            part=planned.part + bool(self.windows or self.is_checked),
            check=planned.check and not self.is_checked,
            profile=planned.profile and not self.is_profiled,
            earlier=self.timed(),
        )
        return rest if rest.points or rest.check or rest.profile else None

    def result(self, *, ended: bool) -> LaunchResult:
        text = self._log_text()
        launch = self._record(Log.parse(text))
        return LaunchResult(
            replace(launch, status=launch_status(launch, self.requests)), text, self.requests, ended
        )

    def _record(self, log: Log) -> Launch:
        planned, setup, reader = self.planned, self.setup, self.engine.evidence
        program, *arguments = self._command.argv
        as_named = (planned.cell.setup.executable or Path(program).name) if setup.executable else program
        cited = log_name(launch_folder(self.name, planned.block, planned.part, planned.alone))
        asked, effective = self.asked(log), self.effective(log)
        findings = [*verify(reader, asked, effective, cited), *choices(planned.cell.labels, effective, cited)]
        if (
            self.share and self.share.least_tokens is not None
        ):  # a cache that was cut down says nothing of the cell
            effective.pop(CAPACITY_SETTING, None)
        return Launch(
            cell=self.name,
            block=planned.block,
            part=planned.part,
            alone=planned.alone,
            unfinished=self.failure is None and self.rest() is not None,
            started=self.at,
            machine=self.site.machine,
            versions=versions(setup),
            packages=setup.build.packages if setup.build else {},
            command=[as_named, *arguments],
            shared_weights=self._shares_weights,
            env={name: value for name, value in self._command.env.items() if name != "PATH"},
            forked=self.server.forked,
            neighbours=self.neighbours,
            pausable=bool(self.neighbours) and self.share is None,
            aimed_at_bar=self.has_bar,
            dummy_weights=self.engine.dummy_weights(setup),
            acceptance_length=self.engine.simulated_acceptance(setup),
            asked=asked,
            flag_effects=reader.flag_effects,
            effective=effective,
            findings=findings if self.ready else [],
            notes=list(self.notes),
            failure=self.failure,
            windows=list(self.windows),
            probes=self.probes,
            profiles=self.profiles,
            phases_s={phase: round(seconds, 2) for phase, seconds in self.phases_s.items()},
        )


@contextlib.contextmanager
def _as_a_fault(doing: str) -> Iterator[None]:
    try:
        yield
    except CallError as error:
        raise ServerError("crashed", f"The server could not {doing}: {error}") from error
