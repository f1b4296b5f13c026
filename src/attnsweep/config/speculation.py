"""Where a cell's draft acceptance comes from: the model, the workload's text, or a simulation."""

from collections.abc import Sequence

from msgspec.structs import replace

from attnsweep.config.engines import Engines
from attnsweep.config.nodes import Node
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import Needs
from attnsweep.schema.suite import Cell, Point
from attnsweep.schema.workload import RANDOM_TOKENS

_SIMULATED_RATE = 0.42  # of the draft tokens


def with_acceptance(cell: Cell, engines: Engines, points: Sequence[Point], workloads: Node) -> Cell:
    """Dummy weights loop, so left to themselves they would accept nearly every draft."""
    setup, engine = cell.setup, engine_of(cell.setup)
    if engine.simulated_acceptance(setup):
        return cell
    if not engine.dummy_weights(setup):
        _refuse_random_tokens(cell, points, workloads)
        return cell
    if not (speculation := setup.speculation):
        return cell
    has_turns = any(point.workload.conversational for point in points)
    rivals = [
        each for each in engines.each if each is engine or speculation.method in each.speculation_methods
    ]
    # Engines that are compared must come by their acceptance in one way.
    if all(speculation.method in each.drafts_from_text for each in rivals) and not has_turns:
        speculation = replace(speculation, forced=True)
    else:
        length = round(1 + _SIMULATED_RATE * speculation.tokens, 2)
        speculation = replace(speculation, acceptance_length=length)
    return replace(cell, setup=replace(setup, speculation=speculation))


def _refuse_random_tokens(cell: Cell, points: Sequence[Point], workloads: Node) -> None:
    setup, engine = cell.setup, engine_of(cell.setup)
    point = next((each for each in points if each.workload.dataset in RANDOM_TOKENS), None)
    if not (point and (setup.speculation or setup.args.keys() & set(engine.speculation_flags))):
        return
    if engine.evidence.asked(setup, Needs(0, 0, False, True)).get("speculation", "off") != "off":
        raise workloads.entries()[point.workload_name].error(
            f"the {point.workload.dataset} dataset is random tokens, and {cell.name} speculates. A trained "
            "model answers those with loops or noise, so its acceptance would say nothing about real "
            "traffic. Use `dataset: text`, `dataset: edit` or a file of your own prompts."
        )
