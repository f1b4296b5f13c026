"""Profiling each point on a server whose timed windows are over."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from attnsweep.base.errors import UserError, one_line
from attnsweep.client.target import CallError
from attnsweep.engines.base import Command, Engine, flag_words
from attnsweep.engines.parts import Profiler
from attnsweep.logs.lines import Log
from attnsweep.machine.environment import versions
from attnsweep.measuring.window import ServerUnderTest
from attnsweep.profiling.load import ProfileLoad
from attnsweep.profiling.trace_steps import read_profile
from attnsweep.schema.profile import Profile
from attnsweep.schema.suite import Point, Setup

_TRACES = "*.json*"


@dataclass
class ProfileTaker:
    profiler: Profiler | None
    folder: Path  # where the server writes
    keeps_traces: bool
    obstacle: str | None  # a profiler that once fails to answer becomes one, and is not waited for again

    def equipped(self, command: Command) -> Command:
        if self.obstacle or not self.profiler:
            return command
        flags, env = self.profiler.equipment(self.folder, self.keeps_traces)
        return Command([*command.argv, *flag_words(flags)], command.env | env)

    def take(self, bench: ServerUnderTest, point: Point, plan: Callable[[], ProfileLoad]) -> Profile:
        """Whatever goes wrong is the profile's failure, and never the launch's."""
        if self.obstacle or not self.profiler:
            return Profile(point=point.name, failure=self.obstacle)
        began = time.monotonic()
        try:
            self._record(self.profiler, bench, point, plan())
            if not self._has_trace():
                raise UserError("the server wrote no trace")
            limit = self.profiler.graph_limit(Log.parse(bench.server.log()))
            profile = Profile(point=point.name, ranks=read_profile(self.folder), graph_limit=limit)
        except CallError as error:
            self.obstacle = f"the server's profiler failed ({error})"
            profile = Profile(point=point.name, failure=self.obstacle)
        except Exception as error:
            cause = one_line(error).removeprefix(str(self.folder)).lstrip("/: ") or type(error).__name__
            profile = Profile(point=point.name, failure=cause.rstrip("."))
        return replace(profile, traces=self._cleared(), seconds=round(time.monotonic() - began, 2))

    def _record(self, profiler: Profiler, bench: ServerUnderTest, point: Point, planned: ProfileLoad) -> None:
        """The server counts the steps, and begins to write its trace after the last."""
        bench.empty_cache()
        with bench.client.prepare(point.workload, planned.load, planned.requests) as prepared:
            profiler.start(bench.client.target, planned.skipped_steps, planned.steps)
            prepared.send_until(self._has_trace, planned.most_s)
            if bench.client.pool:
                bench.client.pool.hang_up()  # so the server drops the requests
        profiler.stop(bench.client.target)

    def _has_trace(self) -> bool:
        return any(self.folder.glob(_TRACES))

    def _cleared(self) -> dict[str, bytes]:
        kept = {}
        for path in self.folder.glob(_TRACES):
            with contextlib.suppress(OSError):
                if self.keeps_traces:
                    kept[path.name] = path.read_bytes()
                path.unlink()
        return kept


@contextlib.contextmanager
def profile_taker(engine: Engine, setup: Setup, keeps_traces: bool) -> Iterator[ProfileTaker]:
    obstacle: str | None = f"the {engine.name} engine has no profiler"
    if engine.profiler:
        obstacle = engine.profiler.obstacle(setup, versions(setup))
    with tempfile.TemporaryDirectory(prefix="attnsweep-traces-", ignore_cleanup_errors=True) as folder:
        yield ProfileTaker(engine.profiler, Path(folder), keeps_traces, obstacle)
