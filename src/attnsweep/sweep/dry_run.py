"""What a sweep would launch, and whether it would fit the GPU."""

from collections.abc import Callable, Sequence
from statistics import fmean

from attnsweep.base.errors import one_line
from attnsweep.config.runner import Runner
from attnsweep.engines.base import Command, Say
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import Demand
from attnsweep.machine.gpu import Cards
from attnsweep.measuring.inputs import Prompts, SweepInputs, prepare
from attnsweep.schema.notes import sentences
from attnsweep.schema.suite import Cell, Suite
from attnsweep.sweep.grouping import Grouping, supposed_grouping
from attnsweep.sweep.job import redactor_for, with_references

_EXAMPLE_PORT = 8000

Outline = Callable[[Suite, SweepInputs, Sequence[Cell]], list[str]]


def dry_run(runner: Runner, cells: Sequence[Cell], say: Say, outline: Outline = lambda *_: []) -> list[str]:
    """Lines of shell: each cell's command, under a comment that names it."""
    suite, redactor = runner.suite, redactor_for(runner.suite)
    launched = with_references(suite, cells)
    inputs = prepare(runner, launched, lenient=lambda message: say(redactor.secrets(message)))
    lines = [f"# {line}" for line in (*outline(suite, inputs, cells), *sentences(inputs.notes))]
    memory, grouping = _memory_notes(suite, inputs, launched), supposed_grouping(suite, inputs, launched)
    for cell in launched:
        engine = engine_of(cell.setup)
        if cell.setup.lacks:
            lines += [
                "",
                f"# {cell.name}",
                f"# Unsupported: `engine: {engine.name}` has no `{cell.setup.lacks}`.",
            ]
            continue
        command = engine.command(cell.setup, inputs.needs[cell.name], _EXAMPLE_PORT)
        dummy = " (dummy weights)" if engine.dummy_weights(cell.setup) else ""
        simulated = engine.simulated_acceptance(cell.setup)
        lines += [
            "",
            f"# {cell.name}{dummy}",
            *([f"# Draft acceptance is simulated, at {simulated:g} tokens a step."] if simulated else []),
            *([f"# With {engine.name} {cell.setup.version}, installed first."] if cell.setup.version else []),
            *([f"# In a container of {cell.setup.image}."] if cell.setup.image else []),
            *(f"# {one_line(note, 400)}" for note in memory.get(cell.name, [])),
            *(_sharing(grouping, cell) if cell.name in inputs.prompts else []),
            Command(redactor.words(command.argv), redactor.variables(command.env)).shell_line(),
        ]
    return [redactor.secrets(line) if line.startswith("#") else line for line in lines]


def _sharing(grouping: Grouping, cell: Cell) -> list[str]:
    if not grouping.shares_gpu:
        is_why = (
            grouping.is_wanted and cell.name in grouping.obstacles and engine_of(cell.setup).starting.sharing
        )
        return ["# Can't share a GPU and be measured the same, so every server starts alone."] * bool(is_why)
    if not (share := grouping.shares.get(cell.name)):
        return []
    waits = ", which it gives back while it waits" if share.gives_cache_back else ""
    return [f"# Takes turns on the GPU, with a KV cache of {share.cache_bytes / (1 << 30):,.1f} GiB{waits}."]


def _memory_notes(suite: Suite, inputs: SweepInputs, cells: Sequence[Cell]) -> dict[str, list[str]]:
    """By cell. A model that can't be fetched has been remarked on already."""
    cards = Cards()
    free_bytes = cards.free_bytes()
    demands = {prompts: _demands(prompts) for prompts in set(inputs.prompts.values())}
    return {
        cell.name: engine_of(cell.setup).sizing.memory_notes(
            cell.setup,
            inputs.needs[cell.name],
            [] if cell in suite.references else demands[inputs.prompts[cell.name]],
            cards.names,
            free_bytes,
        )
        for cell in cells
        if cell.name in inputs.prompts
    }


def _demands(prompts: Prompts) -> list[Demand]:
    """Of closed loops only: how many requests an open loop has in flight depends on the server's speed."""
    demands = []
    for point in prompts.suite.points:
        load, prefix_len = point.load, point.workload.prefix_len
        if load.concurrency and not load.paced and not point.limits_ms:
            tokens = round(fmean(request.input_len + request.output_len for request in prompts.timed(point)))
            streams = (
                load.concurrency if load.steady else min(load.concurrency, load.requests or load.concurrency)
            )
            if point.workload.conversational:
                prefix_len = round(fmean(point.workload.system_len or [0]))
                if load.steady:  # they are spread over their turns
                    tokens = (tokens + prefix_len) // 2
            demands.append(
                Demand(point.name, streams, tokens - prefix_len, prefix_len * point.workload.prefixes)
            )
    return demands
