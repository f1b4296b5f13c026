"""A run folder's launches, gathered into results."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from attnsweep.accuracy.outputs import OutputVerdict, judge_output
from attnsweep.base.groups import grouped
from attnsweep.metrics.capacity import best_trial_notes, searched_figures
from attnsweep.metrics.conversations import columns, hit_rate_gap, were_cut_short
from attnsweep.metrics.figures import quantiles, window_figures, without_queue
from attnsweep.metrics.steady import unsteadiness
from attnsweep.results.comparability import set_apart
from attnsweep.results.completeness import gaps, superseded_blocks, unfinished
from attnsweep.results.differences import measured_settings
from attnsweep.results.noise import pooled
from attnsweep.results.status import (
    DRAFTING_FAULTS,
    drafting_is_unverified,
    losses_status,
    step_figures,
    window_findings,
    worst,
)
from attnsweep.results.table import FEW_DRAFTS, CellResult, Observation, Results, Row
from attnsweep.results.work import work_done
from attnsweep.schema.accuracy import Probes
from attnsweep.schema.launch import Launch, Window
from attnsweep.schema.metrics import CAPACITY
from attnsweep.schema.notes import Note, note, quoted
from attnsweep.schema.requests import RequestRecord
from attnsweep.schema.suite import Cell, Point, Suite
from attnsweep.stats.intervals import CONFIDENCE, SEQUENTIAL_CONFIDENCE
from attnsweep.store.folder import Run, Stored, read_kernels
from attnsweep.store.parts import done_launches
from attnsweep.store.requests import of_window


def collect(run: Run, *, brief: bool = False) -> Results:
    """`brief` leaves out what only a report needs: distributions, kernel times, and cells set apart."""
    suite = run.manifest.suite
    done = done_launches((stored.launch for stored in run.launches), suite.points)
    superseded = superseded_blocks(done, suite)
    done = [
        each for each in done if each.block is not None and (each.unsupported or each.block not in superseded)
    ]
    by_cell: defaultdict[str, list[Stored]] = defaultdict(list)
    for stored in run.launches:
        counts = stored.launch.block not in superseded or stored.launch.status == "unsupported"
        if stored.launch.block is not None and counts:
            by_cell[stored.launch.cell].append(stored)
    probes = grouped((each.launch.cell, each.launch.probes) for each in run.launches if each.launch.probes)
    launches = (stored.launch for stored in run.launches)
    caches = {each.cell: cache.value for each in launches if (cache := each.effective.get("kv_cache"))}
    times = {each for stored in run.launches for each in _times(stored.launch)}
    turns = {time: at for at, time in enumerate(sorted(times))}
    rows, fixed = [], _fixed_flags(suite)
    for cell in suite.cells:
        if cell.name in by_cell:
            own = probes.get(cell.name, [])
            output = judge_output(own, probes.get(cell.reference or "", []), suite.checks)
            output = replace(output, script=None) if brief else output
            group = by_cell[cell.name]
            result = _cell_result(cell, group, output, own)
            result = replace(result, fixed_flags=fixed, reference_cache=caches.get(cell.reference or ""))
            alone = [each for each in run.launches if each.launch.alone and each.launch.cell == cell.name]
            rows += _with_alone(_rows(suite, result, group, turns, brief), suite, alone, turns)
    machines = list(
        {each.launch.machine.id: each.launch.machine for group in by_cell.values() for each in group}.values()
    )
    phases_s: defaultdict[str, float] = defaultdict(float)
    for stored in run.launches:
        for phase, seconds in stored.launch.phases_s.items():
            phases_s[phase] += seconds
    return Results(
        name=suite.name,
        description=suite.description,
        labels=run.manifest.labels,
        started=run.launches[0].launch.started if run.launches else "",
        source=str(run.path),
        engine=suite.engine,
        model=suite.model,
        axes=suite.axes,
        rows=pooled(rows if brief else set_apart(rows)),
        tokenizer=suite.tokenizer,
        seed=suite.seed,
        asked_launches=suite.launches,
        device=machines[0].device if machines else None,
        machines=machines,
        notes=[*run.manifest.notes, *gaps(suite, done, superseded), *_untimed_failures(run)],
        unfinished=unfinished(suite, done),
        gate=suite.gate,
        planned=[cell.labels for cell in suite.cells],
        kernels=[] if brief else read_kernels(run.path),
        folder=suite.folder,
        gpu_price=suite.gpu_price,
        phases_s=dict(phases_s),
    )


def _fixed_flags(suite: Suite) -> list[str]:
    first, *others = (cell.setup.args for cell in suite.cells)
    chosen = {axis.partition(".")[0] for axis in suite.axes}
    alike = [flag for flag, value in first.items() if all(args.get(flag) == value for args in others)]
    return [flag for flag in alike if flag not in chosen]


def _cell_result(cell: Cell, group: list[Stored], output: OutputVerdict, probes: list[Probes]) -> CellResult:
    launches = [stored.launch for stored in group]
    shown = next((launch for launch in launches if launch.effective), launches[0])
    notes = [quoted(each.launch.failure.describe(each.log_name)) for each in group if each.launch.failure][:1]
    if output.verdict in ("incorrect", "inaccurate"):  # early, since the terminal has room for few
        notes.append(note(output.verdict, "", *output.reasons))
    findings = {(f.severity, f.setting): f for launch in reversed(launches) for f in launch.findings}
    notes += [quoted(finding.message) for finding in findings.values()]
    notes += dict.fromkeys(each for launch in launches for each in launch.notes)
    notes += dict.fromkeys(each for probed in probes for each in probed.notes)
    notes += _profile_notes(launches)
    for setting in sorted(shown.effective.keys() - {"kv_capacity_tokens"}):
        values = {launch.effective[setting].value for launch in launches if setting in launch.effective}
        if len(values) > 1:
            notes.append(note("launches_differ", setting, values=sorted(values)))
    unverified = {setting for severity, setting in findings if severity == "unverified"}
    if any(drafting_is_unverified(launch, window) for launch in launches for window in launch.windows):
        unverified.add("drafting")
    return CellResult(
        name=cell.name,
        labels=cell.labels,
        asked=shown.asked,
        effective={name: evidence.value for name, evidence in shown.effective.items()},
        versions=_met(launch.versions | {"driver": launch.machine.driver or ""} for launch in launches),
        switches=_met(launch.inherited for launch in launches),
        setup=cell.setup,
        flag_effects=shown.flag_effects,
        command=shown.command,
        env=shown.env,
        side_by_side=any(launch.shared_gpu for launch in launches),
        dummy_weights=shown.dummy_weights,
        acceptance_length=shown.acceptance_length,
        output=output,
        unverified=sorted(unverified),
        notes=notes,
    )


def _profile_notes(launches: list[Launch]) -> list[Note]:
    points: defaultdict[str, list[str]] = defaultdict(list)
    for profile in (profile for launch in launches for profile in launch.profiles):
        if profile.failure:
            points[profile.failure].append(profile.point)
    return [note("no_profile", failure, points=names) for failure, names in points.items()]


def _met(by_launch: Iterable[dict[str, str]]) -> dict[str, str]:
    """A resumed run may have met more than one driver, or commit of attnsweep."""
    seen: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, value in (item for each in by_launch for item in each.items() if item[1]):
        seen[name][value] = None
    return {name: " and ".join(values) for name, values in seen.items()}


def _rows(
    suite: Suite, cell: CellResult, group: list[Stored], turns: dict[str, int], brief: bool
) -> list[Row]:
    by_name = {point.name: point for point in suite.points}
    observations: defaultdict[str, list[Observation]] = defaultdict(list)
    statuses: defaultdict[str, list[str]] = defaultdict(list)
    notes: defaultdict[str, list[Note]] = defaultdict(list)
    measured: defaultdict[str, list[tuple[Window, list[RequestRecord]]]] = defaultdict(list)
    of_cell = ["incorrect"] if cell.output.verdict == "incorrect" else []
    for stored in group:
        launch, requests = stored.launch, stored.requests()
        of_cell += [launch.status] if launch.failure else [finding.severity for finding in launch.findings]
        said: set[tuple[str, object]] = set()  # a note counts once for each launch
        for window in launch.windows:
            records = of_window(requests, window)
            findings = window_findings(launch, window, records)
            findings += best_trial_notes(window, records, by_name[window.point])
            observation = _observation(launch, window, records, by_name[window.point], findings)
            samples_ms = {} if brief else quantiles(records)
            if cell.setup and cell.setup.gpus:
                observation.figures["gpus"] = cell.setup.gpus
            observation = replace(
                observation, turn=turns[window.started or launch.started], samples_ms=samples_ms
            )
            lost = losses_status(observation.figures["failed"] or 0, observation.figures["completed"] or 0)
            observations[window.point].append(observation)
            measured[window.point].append((window, records))
            statuses[window.point] += [lost, *(finding.severity for finding in findings)]
            notes[window.point] += [each for each in findings if (window.point, each.kind) not in said]
            said |= {(window.point, each.kind) for each in findings}
    profiles = {each.point: each for stored in group for each in stored.launch.profiles if each.ranks}
    profiled_on = next((each.launch.machine.id for each in reversed(group) if each.launch.profiles), None)
    return [
        Row(
            cell=cell,
            point=point.name,
            workload=point.workload_name,
            settings=measured_settings(suite, point),
            work=work_done(cell.setup.model if cell.setup else None, point, measured[point.name]),
            status=worst([*of_cell, *statuses[point.name]]),
            observations=observations[point.name],
            notes=_one_of_each_kind(notes[point.name]),
            confidence=SEQUENTIAL_CONFIDENCE if suite.stops_early else CONFIDENCE,
            profile=profiles.get(point.name),
            profiled_on=profiled_on,
        )
        for point in suite.points
        if observations[point.name] or any(stored.launch.failure for stored in group)
    ]


def _with_alone(rows: list[Row], suite: Suite, alone: list[Stored], turns: dict[str, int]) -> list[Row]:
    """A lone launch stands for its cell only if it ran the same way, and nothing disturbed it."""
    if not (rows and alone):
        return rows
    sound = {row.point: row.unspoiled for row in _rows(suite, rows[0].cell, alone, turns, True) if row.ranked}
    return [replace(row, alone=sound.get(row.point, [])) for row in rows]


def _times(launch: Launch) -> list[str]:
    """Before format 4, a launch's windows followed one another, and had no time of their own."""
    return [window.started or launch.started for window in launch.windows] or [launch.started]


def _observation(
    launch: Launch, window: Window, records: list[RequestRecord], point: Point, findings: list[Note]
) -> Observation:
    if window.trials:
        figures = searched_figures(window, records, point)
    else:
        figures = window_figures(records, window.duration_s, point.goodput_ms, steady=window.steady)
        figures = figures if point.load.paced else without_queue(figures)
    counters, gpu, tokens = window.counters, window.gpu, figures["total_output_tokens"]
    energy_j, tokens_made = gpu and gpu.energy_j, tokens
    if window.steady:  # an open loop's card is watched for longer than its window
        energy_j, tokens_made = gpu and gpu.mean_power_w, figures["output_throughput"]
    figures |= {
        "acceptance_rate": counters.acceptance_rate,
        "acceptance_length": counters.acceptance_length,
        "prefix_cache_hit_tokens": counters.cache_hit_tokens,
        "preemptions": counters.preemptions,
        "peak_memory_mib": gpu.peak_memory_mib if gpu else None,
        "gpus": gpu.cards if gpu else None,
        "mean_power_w": gpu.mean_power_w if gpu else None,
        "joules_per_output_token": energy_j / tokens_made if energy_j and tokens_made else None,
    }
    figures |= step_figures(window, records) | columns(window.conversations, figures["output_throughput"])
    if window.conversations and not window.steady and were_cut_short(records):
        figures["mean_conversation_s"] = None  # an earlier attnsweep stored that of the finished ones
    flags = {"spoiled": bool(window.spoiled), "client-bound": window.client_bound}
    flags["without capacity in a launch"] = figures.get(CAPACITY) == 0
    noted = {each.code for each in window.notes}
    flags["unsteady"] = "live_conversations_drift" in noted or any(unsteadiness(window.steady))
    flags["timed over few turns"] = "few_turns_timed" in noted
    flags["off the expected hit rate"] = bool(window.conversations and hit_rate_gap(window.conversations))
    flags[FEW_DRAFTS] = any(each.severity == "degraded" and each.code in DRAFTING_FAULTS for each in findings)
    return Observation(
        block=launch.block or 0,
        window=window.number,
        figures=figures,
        machine=launch.machine.id,
        started=launch.started,
        flags=tuple(f for f, raised in flags.items() if raised),
        step_mix=window.step_mix,
        client_cpu_s=window.client.cpu_s,
        ttft_by_context=window.conversations.ttft_by_context if window.conversations else (),
    )


def _one_of_each_kind(notes: list[Note]) -> list[Note]:
    """Keep the first, and say how often it was said."""
    counts, first = Counter(each.kind for each in notes), {each.kind: each for each in reversed(notes)}
    return [
        first[kind] if n == 1 else note("repeated", "", first[kind], count=n) for kind, n in counts.items()
    ]


def _untimed_failures(run: Run) -> list[Note]:
    """Those of the launches that are in no block."""
    return [
        note("alone_failed", stored.launch.cell, cause)
        if stored.launch.alone
        else note("reference_failed", "", cause)
        for stored in run.launches
        if stored.launch.block is None and stored.launch.failure
        for cause in [quoted(stored.launch.failure.describe(stored.log_name))]
    ]
