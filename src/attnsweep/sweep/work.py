"""What a live launch does in its turn: a window, the checks of its output, or its profiles."""

import dataclasses
import functools
import time
from collections.abc import Collection

from msgspec.structs import replace

from attnsweep.accuracy.probes import Prober
from attnsweep.client.measure import Client
from attnsweep.client.pipes import ClientOptions
from attnsweep.client.pool import Pool
from attnsweep.client.target import CallError
from attnsweep.machine.gpu import Idle
from attnsweep.measuring.inputs import unseen
from attnsweep.measuring.search import search, search_conversations
from attnsweep.measuring.window import ServerUnderTest
from attnsweep.metrics.capacity import capacity
from attnsweep.metrics.step_mix import step_mix
from attnsweep.profiling.load import profile_load
from attnsweep.schema.accuracy import Probes
from attnsweep.schema.launch import Window
from attnsweep.schema.notes import note
from attnsweep.schema.requests import Measurement
from attnsweep.schema.suite import Point
from attnsweep.schema.workload import Load
from attnsweep.servers.health import ServerError, check_served
from attnsweep.sweep.live import CAPACITY_SETTING, LiveLaunch, now
from attnsweep.sweep.progress import Phase
from attnsweep.workloads.sample import redrawn


class Work:
    def __init__(self, launch: LiveLaunch, pool: Pool, idle: Idle, own_pids: Collection[int]) -> None:
        """`idle` is the GPUs before any of our processes started, and `own_pids` are all of those."""
        site, log, block = launch.site, launch.log(), launch.planned.block
        self.launch, self._job, self._suite = launch, site.job, site.job.suite
        prompts = site.inputs.prompts[launch.name]
        options = ClientOptions(stall_timeout_s=self._suite.timeouts.stall_s, stalled_waves=1)
        model = launch.engine.served_name(launch.setup)
        forcing = launch.engine.forcing if launch.setup.is_forced else None
        asked, self._effective = launch.asked(log), launch.effective(log)
        method = ran.value if (ran := self._effective.get("speculation")) else asked.get("speculation")
        is_simulated = launch.engine.simulated_acceptance(launch.setup)
        self._bench = self._timed_bench = ServerUnderTest(
            launch.serving,
            launch.server,
            Client(launch.target, model, prompts.tokenizer, options, pool, forcing),
            prompts,
            site.cards.claim(idle, set(own_pids)),
            cache_is_off=asked.get("prefix_cache") == "off",
            learns_drafts=method in launch.serving.drafts_from_requests and not is_simulated,
        )
        if launch.setup.url and block is not None:
            self._timed_bench = dataclasses.replace(self._bench, prompts=unseen(prompts, site.nonce, block))
        chunk = self._effective.get("prefill_chunk")
        self._prefill_chunk = int(chunk.value) if chunk else launch.engine.sizing.prefill_chunk(launch.setup)

    def measure(self, point: Point) -> None:
        launch, started, began = self.launch, now(), time.monotonic()
        window, measurement = self._measured(self._timed_bench, point)
        if launch.is_beside_others:  # then what went wrong is not kept, since the others may be the cause
            check_served(launch.server, measurement, point.name)
            self._check_room(window)
        hit_rate = window.conversations.hit_rate if window.conversations else None
        window = replace(
            window, step_mix=step_mix(measurement, window.counters, self._prefill_chunk, hit_rate)
        )
        if launch.share and window.gpu:
            window = replace(window, gpu=replace(window.gpu, peak_memory_mib=None))
        number = sum(each.point == point.name for each in launch.windows)
        for record in measurement.records:
            record.window = number
        wall_s = round(time.monotonic() - began, 2)
        launch.windows.append(replace(window, number=number, started=started, wall_s=wall_s))
        launch.requests.setdefault(point.name, []).extend(measurement.records)
        if not launch.is_beside_others:
            check_served(launch.server, measurement, point.name)

    def _check_room(self, window: Window) -> None:
        if (share := self.launch.share) is None or share.least_tokens is None:
            return
        held = self._effective.get(CAPACITY_SETTING)
        if not held or int(held.value) < share.least_tokens or window.counters.preemptions:
            raise ServerError("small_cache", "Its smaller KV cache may have held requests back")

    def _measured(self, bench: ServerUnderTest, point: Point) -> tuple[Window, Measurement]:
        launch, rate = self.launch, 1.0
        show, block = functools.partial(launch.site.display.phase, "measure"), launch.planned.block
        draw = self._suite.draw(block) if point.redraw else None
        if warm_up := bench.prompts.warm_up(point):
            with launch.phase("warm-up", f"warming up {point.name}"):
                load = Load(concurrency=point.load.concurrency)
                warmed = bench.client.measure(point.workload, load, warm_up)
                check_served(launch.server, warmed, f"the warm-up for {point.name}")
                rate = len(warm_up) / warmed.duration_s
        with launch.phase("measure", f"measuring {point.name}"):
            if point.limits_ms and point.workload.conversational:
                return search_conversations(bench, point, show, draw)
            if point.limits_ms:
                if aim := self._job.aims.get(launch.name):
                    rate = aim.first_rate(f"{self._suite.seed}/{launch.name}/{block}")
                return search(bench, point, rate, show, aim, draw)
            return bench.measure(
                point,
                lambda fresh: redrawn(bench.prompts.sample(point, fresh), point.workload, point.load, draw),
            )

    def check(self, scripts: dict[str, Probes]) -> None:
        """`scripts` has each reference's completions. A reference that has none there yet adds its own."""
        launch, cell = self.launch, self.launch.planned.cell
        script, is_floor = scripts.get(cell.standard), launch.planned.floor
        if not self._is_dropped() and (script or not is_floor):
            phase: Phase = "floor" if is_floor else "check"
            with launch.phase(phase, "measuring the noise floor" if is_floor else "checking output"):
                launch.probes = self._probes(script)
            if launch.probes.wrote:
                scripts[cell.name] = launch.probes
        launch.is_checked = True

    def _is_dropped(self) -> bool:
        """The output of a cell that missed its bar matters only if it is another's reference."""
        launch = self.launch
        searched = [capacity(window.trials) for window, _ in launch.timed().values()]
        missed = launch.has_bar and bool(searched) and not any(searched)
        return missed and not self._is_reference()

    def _probes(self, script: Probes | None) -> Probes:
        launch, held = self.launch, self._effective.get(CAPACITY_SETTING)
        cache_tokens = int(held.value) if held and held.value.isdecimal() else None
        prober = Prober(self._bench, launch.needs.context, cache_tokens)
        doing, refused = "a long prompt", "long_prompt_refused"
        try:
            probes = Probes() if launch.planned.floor else prober.long_prompt(self._prefill_chunk)
            if launch.unjudged:
                return replace(probes, skipped=launch.unjudged)
            doing, refused = "the output probes", "probes_refused"
            if launch.planned.floor:
                return prober.floor(script)
            return prober.outputs(probes, script, writes=script is None and self._is_reference())
        except CallError as error:
            # An unknown server may simply not do this. One of ours may refuse, but must not break.
            declined = (error.status or 500) < 500 or self._bench.prompts.as_text
            if declined and launch.server.exit_code(wait_s=0.5) is None:
                return Probes(skipped=note(refused, str(error)), script=script.script if script else None)
            raise ServerError("probe", f"The server failed on {doing}: {error}") from error

    def _is_reference(self) -> bool:
        return any(cell.reference == self.launch.name for cell in self._suite.cells)

    def profile(self) -> None:
        """Last of all, since a server runs slower once it has been profiled."""
        launch, prompts, timed, profiles = self.launch, self._bench.prompts, self.launch.timed(), []
        assert launch.taker
        for point in self._suite.points:
            sample, (window, records) = prompts.sample(point), timed[point.name]
            plan = functools.partial(
                profile_load, point, sample, window, records, self._prefill_chunk, prompts.tokenizer
            )
            with launch.phase("profile", f"profiling {point.name}"):
                profiles.append(launch.taker.take(self._bench, point, plan))
        launch.profiles, launch.is_profiled = profiles, True
