"""The account of which launches a job's folder holds, and which it still lacks."""

from collections import Counter
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.text import clock
from attnsweep.compare.precision import foremost, still_deciding
from attnsweep.results.collect import collect
from attnsweep.results.differences import Conditions, what_differs
from attnsweep.results.status import lost_requests
from attnsweep.schema.evidence import Effective
from attnsweep.schema.launch import Launch, Machine, Window
from attnsweep.schema.notes import note, sentences
from attnsweep.schema.requests import RequestRecord
from attnsweep.schema.suite import Cell, Precision, launch_folder
from attnsweep.store.folder import Run, RunWriter, Stored, open_run
from attnsweep.store.parts import done_launches
from attnsweep.store.requests import of_window
from attnsweep.sweep.checking import Checking
from attnsweep.sweep.job import Job, LaunchResult
from attnsweep.sweep.order import (
    PlannedLaunch,
    launch_order,
    missing_references,
    other_axes,
    with_profiles,
)


class Ledger:
    def __init__(self, job: Job, writer: RunWriter) -> None:
        self.job, self.writer = job, writer
        self._followed = open_run(job.follows) if job.follows else None
        self.blocks = job.suite.launches
        if job.suite.precision and not job.alone:
            done = done_launches(self.launches, job.suite.points)
            counts = Counter(each.cell for each in done if each.shared_gpu is not None and not each.lacks)
            made = min((counts[cell.name] for cell in job.cells if cell.name in counts), default=0)
            self.blocks = max(self.blocks, made)

    @property
    def launches(self) -> list[Launch]:
        return [stored.launch for stored in self.writer.run.launches]

    def pending(self, machines: Collection[str]) -> list[PlannedLaunch]:
        suite, cells = self.job.suite, self.job.cells
        if self.job.alone:
            return [each for each in map(self._alone, cells) if each.points]
        done = done_launches(self.launches, suite.points)
        references = missing_references(suite, cells, done) if self.job.probe else []
        planned = references + launch_order(suite, cells, done, machines, self.blocks)
        checking = self.checking()
        checks, profiles = checking.unchecked, self.unprofiled(machines)
        # A launch that was stopped after its last window still has its untimed work to do.
        latest = {launch.cell: launch for launch in self.launches if not launch.alone}
        waiting = (checks | profiles) - {each.cell.name for each in planned}
        for cell in (cell for cell in cells if cell.name in waiting):
            if (last := latest.get(cell.name)) and last.unfinished and last.machine.id in machines:
                planned.append(
                    PlannedLaunch(cell, last.block, part=last.part + 1, shares_gpu=last.shared_gpu)
                )
        return list(map(self._with_earlier, checking.assign(with_profiles(planned, profiles), checks)))

    def _alone(self, cell: Cell) -> PlannedLaunch:
        made = [launch for launch in self.launches if launch.alone and launch.cell == cell.name]
        measured = {window.point for launch in made for window in launch.windows}
        points = [] if any(launch.failure for launch in made) else self.job.alone[cell.name]
        part = max((launch.part + 1 for launch in made), default=0)
        return PlannedLaunch(
            cell, None, tuple(each for each in points if each not in measured), part, alone=True
        )

    def _with_earlier(self, planned: PlannedLaunch) -> PlannedLaunch:
        earlier: dict[str, tuple[Window, list[RequestRecord]]] = {}
        for stored in self.writer.run.launches if planned.part else ():
            if (stored.launch.cell, stored.launch.block) == (planned.cell.name, planned.block):
                requests = stored.requests()
                earlier |= {
                    window.point: (window, of_window(requests, window)) for window in stored.launch.windows
                }
        return planned._replace(earlier=earlier)

    def checking(self) -> Checking:
        names = self._to_probe() if self.job.suite.checks.enabled and self.job.checks_output else set()
        return Checking([cell for cell in self.job.launched if cell.name in names], self.launches)

    def unprofiled(self, machines: Collection[str]) -> set[str]:
        return (
            self._to_probe() - self._profiled_together(machines) if self.job.suite.profile != "off" else set()
        )

    def _to_probe(self) -> set[str]:
        refused = {launch.cell for launch in self.launches if launch.status == "unsupported"}
        return {cell.name for cell in self.job.launched} - refused if self.job.probe else set()

    def still_wide(self) -> set[tuple[str, str]]:
        """The cells and points of the ratios that decide something, and are not yet known well enough."""
        results, precision = collect(self.writer.run, brief=True), self.job.suite.precision or Precision()
        found = still_deciding(results, precision, {cell.name for cell in self.job.cells})
        found = foremost(results, found, other_axes(self.job.suite))
        return {(cell, each.point) for each in found for cell in each.cells}

    def set_aside(self, launches: Collection[PlannedLaunch]) -> None:
        """Whatever has been saved of them."""
        folders = {launch_folder(each.cell.name, each.block, each.part, each.alone) for each in launches}
        for stored in [each for each in self.writer.run.launches if each.launch.folder in folders]:
            self.writer.set_aside(stored)

    def set_aside_shared(self, blocks: Collection[int | None]) -> int:
        """The job's launches in those blocks that shared a GPU. Returns how many there were."""
        cells = {cell.name for cell in self.job.cells}
        shared = [
            stored
            for stored in self.writer.run.launches
            if stored.launch.shared_gpu and stored.launch.block in blocks and stored.launch.cell in cells
        ]
        for stored in shared:
            self.writer.set_aside(stored)
        return len(shared)

    def _profiled_together(self, ours: Collection[str]) -> set[str]:
        """The cells whose profiles stand. Only those from one machine can explain a gap."""
        latest = {launch.cell: launch.machine.id for launch in self.launches if launch.profiles}
        measured = {launch.cell for launch in self.launches if launch.windows}
        hopeless = {launch.cell for launch in self.launches} - measured
        machines = {latest.get(cell.name) for cell in self.job.cells if cell.name not in hopeless}
        whole = len(machines) == 1 and None not in machines
        return {cell for cell, machine in latest.items() if whole or machine in ours}

    def save(self, result: LaunchResult) -> str:
        """Returns how the launch went, in words."""
        launch = result.launch
        cell = next(cell for cell in self.job.launched if cell.name == launch.cell)
        self.refuse_other_server(cell, launch.effective)
        stored = self.writer.save(launch, result.log, result.requests)
        failure = stored.launch.failure
        reason = f". {failure.describe(str(self.job.out / stored.log_name))}" if failure else ""
        again = [note("measured_again", w.point, *w.discarded) for w in launch.windows if w.discarded]
        lost = [each for window in launch.windows for each in window.notes if each.code == "requests_failed"]
        remarks = "".join(f". {text}" for text in sentences([*again, *([] if failure else lost[:1])]))
        outcome = "stopped" if launch.unfinished else launch.status
        return f"{outcome} in {clock(sum(launch.phases_s.values()))}{remarks}{reason}"

    def refuse_other_server(self, cell: Cell, effective: Effective) -> None:
        """An endpoint can be redeployed between two launches, and only its own evidence tells."""
        if not cell.setup.url:
            return
        now = self.job.redactor().data({name: each.value for name, each in effective.items()})
        for launch in (each for each in self.launches if each.cell == cell.name and each.windows):
            before = {name: each.value for name, each in launch.effective.items()}
            if found := what_differs(Conditions(effective=before), Conditions(effective=now)):
                raise UserError(
                    f"the server of {cell.name} has changed since {self.job.out} measured it: "
                    f"{'; '.join(map(str, found))}. The two are never mixed: choose another --out."
                )

    def refuse_other_environment(self, machine: Machine, versions_by_cell: dict[str, dict[str, str]]) -> None:
        stored = self.job.redactor().data(msgspec.to_builtins(machine))  # as the launches' is
        machine = msgspec.convert(stored, Machine)
        _refuse_other_environment(self.writer.run, machine, versions_by_cell)
        if self._followed:
            _refuse_other_environment(self._followed, machine, versions_by_cell)


def _refuse_other_environment(
    run: Run, machine: Machine, versions_by_cell: dict[str, dict[str, str]]
) -> None:
    for launch in (stored.launch for stored in run.launches if stored.launch.windows):
        versions = versions_by_cell.get(launch.cell, {})
        judged = {name for name in versions if name in launch.versions and not name.startswith("attnsweep")}
        before, now = (
            Conditions(
                device=each.machine.device,
                versions={name: each.versions[name] for name in sorted(judged)},
                switches=each.inherited,
            )
            for each in (launch, replace(launch, machine=machine, versions=versions))
        )
        for found in what_differs(before, now):
            raise UserError(
                f"{run.path} was measured with {found.name} {found.old or 'not set'}, and this is "
                f"{found.new or 'not set'}. The two are never mixed: choose another --out."
            )


def to_retry(job: Job, run: Run) -> list[Stored]:
    chosen = {cell.name for cell in job.launched} if job.retry_failed else ()
    return [
        stored
        for stored in run.launches
        if stored.launch.cell in chosen
        and (stored.launch.failure or lost_requests(stored.launch, stored.requests()))
    ]
