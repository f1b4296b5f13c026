"""One launch: a server started, measured at every point, probed and stopped."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from attnsweep.analysis.status import launch_status
from attnsweep.client.measure import Client, ClientOptions
from attnsweep.client.records import Measurement
from attnsweep.client.target import CallError, Target, bearer
from attnsweep.engines.base import HOST, Engine, Needs
from attnsweep.engines.evidence import Effective, Log
from attnsweep.engines.failures import Failure, diagnose
from attnsweep.engines.verify import Finding, verify
from attnsweep.store.records import Launch, Machine, Probes, Window
from attnsweep.store.requests import Requests
from attnsweep.suite.model import Setup, Suite
from attnsweep.suite.order import Turn
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.environment import versions
from attnsweep.sweep.gpu import Cards, Idle
from attnsweep.sweep.material import Material
from attnsweep.sweep.probes import Prober
from attnsweep.sweep.server import Server, Servers, free_port
from attnsweep.sweep.window import Bench
from attnsweep.workloads.spec import Load

_MEMORY_BACK_S = 60


class _Broke(Exception):
    """The server let the launch down. The arguments are a Failure's kind, cause and advice."""


@dataclass
class _Progress:
    """What a launch has gathered, kept even if it then fails."""

    ready: bool = False
    from_server: Effective = field(default_factory=dict)
    windows: list[Window] = field(default_factory=list)
    requests: Requests = field(default_factory=dict)
    probes: Probes | None = None
    findings: list[Finding] = field(default_factory=list)
    phases_s: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Launcher:
    suite: Suite
    engine: Engine
    setups: dict[str, Setup]  # installed, by cell
    material: Material
    servers: Servers
    cards: Cards
    machine: Machine
    budget: Budget
    show_phase: Callable[[str], None]

    def launch(self, turn: Turn, *, probe: bool) -> tuple[Launch, str, Requests]:
        """The launch's record, its server's log, and its requests."""
        setup, needs = self.setups[turn.cell.name], self.material.needs[turn.cell.name]
        port = free_port()
        command = self.engine.command(setup, needs, port)
        target = Target(base_url=f"http://{HOST}:{port}", headers=bearer(self.engine.api_key(setup)))
        started, progress, idle = (
            datetime.now(UTC).isoformat(timespec="milliseconds"),
            _Progress(),
            self.cards.idle(),
        )
        broke = None
        with contextlib.ExitStack() as stack:
            with self.budget.enforced():
                with self._phase(progress, "import", "preparing to start"):
                    server = stack.enter_context(self.servers.start(command))
                try:
                    self._use(turn, server, target, idle, progress, probe)
                except _Broke as error:
                    broke = error
            exit_code = server.exit_code(wait_s=1.5) if broke else None  # a dying server is still writing
            log = server.log()  # before the stop, whose noise would pass for a cause
            with self._phase(progress, "stop", "stopping"):
                stack.close()
                if not self.cards.wait_until_idle(idle, _MEMORY_BACK_S):
                    message = f"GPU memory was still in use {_MEMORY_BACK_S} s after the server ended."
                    progress.findings.append(Finding("note", "gpu_memory", message))
        launch = Launch(
            cell=turn.cell.name,
            block=turn.block,
            started=started,
            machine=self.machine,
            versions=versions(setup.executable),
            command=command.argv,
            env={name: value for name, value in command.env.items() if name != "PATH"},
            forked=server.forked,
            dummy_weights=self.engine.dummy_weights(setup),
            acceptance_length=setup.speculation.acceptance_length if setup.speculation else None,
            failure=_failure(broke, Log.parse(log), exit_code, progress.ready) if broke else None,
        )
        return self._judged(launch, setup, needs, Log.parse(log), progress), log, progress.requests

    def _use(
        self, turn: Turn, server: Server, target: Target, idle: Idle, progress: _Progress, probe: bool
    ) -> None:
        setup, needs = self.setups[turn.cell.name], self.material.needs[turn.cell.name]
        with self._phase(progress, "start", "starting"):
            _wait_until_ready(server, target, self.suite.timeouts.start_s)
            progress.ready = True
            progress.from_server = self.engine.read_server(target)
        prompts = self.material.prompts[turn.cell.setup.model]
        options = ClientOptions(
            stall_timeout_s=self.suite.timeouts.stall_s, stalled_waves=1, body=self.engine.request_body
        )
        bench = Bench(
            self.engine,
            server,
            Client(target, self.engine.served_name(setup), prompts.tokenizer, options),
            prompts,
            self.cards.claim(idle, {process.pid for process in server.processes()}),
            cache_is_off=self.engine.asked(setup, needs).get("prefix_cache") == "off",
        )
        for point in self.suite.points if turn.block is not None else []:
            if warm_up := prompts.warm_up(point):
                with self._phase(progress, "warm-up", f"warming up {point.name}"):
                    load = Load(concurrency=point.load.concurrency)
                    _check_served(
                        server,
                        bench.client.measure(point.workload, load, warm_up),
                        f"the warm-up for {point.name}",
                    )
            with self._phase(progress, "measure", f"measuring {point.name}"):
                window, measurement = bench.measure(point)
            progress.windows.append(window)
            progress.requests[point.name] = measurement.records
            _check_served(server, measurement, point.name)
        if probe and self.suite.checks.enabled:
            with self._phase(progress, "check", "checking output"):
                progress.probes = self._probe(bench, setup, needs)

    def _probe(self, bench: Bench, setup: Setup, needs: Needs) -> Probes:
        prober = Prober(bench, needs.context)
        chunk = self.engine.read_log(Log.parse(bench.server.log())).get("prefill_chunk")
        doing = "a long prompt"
        try:
            probes = prober.long_prompt(int(chunk.value) if chunk else self.engine.prefill_chunk(setup))
            if self.engine.dummy_weights(setup):
                return replace(probes, skipped="dummy weights give no meaningful output")
            if setup.speculation and setup.speculation.acceptance_length:
                return replace(probes, skipped="a set acceptance length accepts wrong tokens on purpose")
            doing = "the output probes"
            return prober.outputs(probes)
        except CallError as error:
            # An unknown server may simply not do this. One of ours may refuse, but must not break.
            declined = (error.status or 500) < 500 or not self.engine.takes_token_ids
            if declined and bench.server.exit_code(wait_s=0.5) is None:
                return Probes(skipped=f"the server refused {doing} ({error})")
            raise _Broke("probe", f"The server failed on {doing}: {error}", "") from error

    def _judged(self, launch: Launch, setup: Setup, needs: Needs, log: Log, progress: _Progress) -> Launch:
        asked = self.engine.asked(setup, needs)
        effective = progress.from_server | self.engine.read_log(log) if progress.ready else {}
        launch = replace(
            launch,
            asked=asked,
            effective=effective,
            findings=[*(verify(asked, effective) if progress.ready else []), *progress.findings],
            windows=progress.windows,
            probes=progress.probes,
            phases_s={phase: round(seconds, 2) for phase, seconds in progress.phases_s.items()},
        )
        return replace(launch, status=launch_status(launch))

    @contextlib.contextmanager
    def _phase(self, progress: _Progress, name: str, shown: str) -> Iterator[None]:
        self.show_phase(shown)
        began = time.monotonic()
        try:
            yield
        finally:
            progress.phases_s[name] = progress.phases_s.get(name, 0.0) + time.monotonic() - began


def _wait_until_ready(server: Server, target: Target, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while server.exit_code(wait_s=0.1) is None:
        try:
            target.call("/health", timeout_s=2)
        except CallError as error:
            if error.status in (404, 405, 501) and _lists_models(target):
                return
        else:
            return
        if time.monotonic() > deadline:
            advice = "If it needs longer, raise `timeouts.start`."
            raise _Broke(
                "start_timeout", f"The server was not healthy {timeout_s:g} s after it was started", advice
            )
    raise _Broke("crashed", "The server ended before it was ready", "")


def _lists_models(target: Target) -> bool:
    """For a server with no /health. One that has neither route is ready when it answers at all."""
    try:
        target.call("/v1/models", timeout_s=2)
    except CallError as error:
        return error.status in (404, 405, 501)
    return True


def _check_served(server: Server, measurement: Measurement, during: str) -> None:
    errors = [record.error for record in measurement.records if record.error]
    stalls = [error for error in errors if error.startswith("stalled")]
    if server.exit_code(wait_s=0.5 if errors else 0) is not None:
        raise _Broke("crashed", f"The server died during {during}", "")
    if measurement.gave_up or len(stalls) == len(measurement.records):
        raise _Broke(
            "stalled",
            f"During {during} the server {stalls[0]}",
            "If it is only slow, raise `timeouts.stall`.",
        )
    if len(errors) == len(measurement.records):
        raise _Broke("requests_failed", f"Every request of {during} failed: {errors[0]}", "")


def _failure(broke: _Broke, log: Log, exit_code: int | None, was_ready: bool) -> Failure:
    kind, cause, advice = broke.args
    logged = diagnose(log)
    if logged and logged.kind not in ("unknown", "engine_dead"):
        return replace(logged, unsupported=logged.unsupported and not was_ready)
    if (answered := diagnose(Log.parse(cause))) and answered.kind != "unknown":
        kind, advice = answered.kind, f"{answered.cause}. {answered.advice}"
    if exit_code is not None:
        killed = exit_code < 0 and signal.strsignal(-exit_code)
        cause += f" ({killed.lower()})" if killed else f" (exit code {exit_code})"
        if exit_code == -signal.SIGKILL:
            advice = "The kernel does that when the host runs out of memory."
    return Failure(
        kind=kind,
        cause=cause,
        advice=advice,
        quote=logged.quote if logged else "",
        line=logged.line if logged else None,
    )
