"""How fast a server runs on an H100, roughly, and how its starts have gone on this machine."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import msgspec

from attnsweep.base.errors import MachineError, UserError
from attnsweep.base.files import write_file
from attnsweep.engines import checkpoint
from attnsweep.engines.parts import Pace
from attnsweep.models.dimensions import Dimensions, dimensions_of
from attnsweep.schema.suite import Setup

_BYTES_PER_S, _FLOPS = 2.6e12, 6.5e14
_DRAFT_STEP_S = 0.0003
_EAGER_STEP_S_PER_LAYER = 0.0006
_HOST_BOUND = ("host", "once_s", "start_s", "first_start_s", "weights_start_s")
_STARTS_KEPT = 5


def sizes(setup: Setup) -> tuple[Dimensions, Dimensions | None]:
    """Of the target, and of its draft model."""
    speculation, draft = setup.speculation, None
    if speculation and speculation.model:
        draft = dimensions_of(checkpoint.draft_config(speculation), speculation.model)
    return checkpoint.size(setup), draft


def serving_pace(setup: Setup, cards: int) -> Pace | None:
    """Of its steps, and not of its start. None if the model can't be read."""
    try:
        (size, draft), speculation = sizes(setup), setup.speculation
    except UserError:
        return None
    expert_bytes = size.expert_parameters * size.weight_bits / 8
    step_s = (size.weight_bytes - expert_bytes) / _BYTES_PER_S / cards
    if setup.options.get("cuda_graphs") == "off":
        step_s = max(step_s, size.layers * _EAGER_STEP_S_PER_LAYER)
    if speculation and draft:
        step_s += speculation.tokens * (draft.weight_bytes / _BYTES_PER_S + _DRAFT_STEP_S)
    cache_bytes = size.kv_values_per_token * (1 if setup.options.get("kv_cache", "").startswith("fp8") else 2)
    return Pace(
        step_s=step_s,
        step_s_per_cached_token=cache_bytes / _BYTES_PER_S / cards,
        prefill_s_per_token=2 * size.active_parameters / _FLOPS / cards,
        prefill_s_per_token_pair=2 * size.layers * size.query_heads * size.head_size / _FLOPS / cards,
        tokens_per_step=(speculation.acceptance_length if speculation else None) or 1.0,
        experts_s=expert_bytes / _BYTES_PER_S / cards,
        expert_share=size.active_expert_parameters / max(1, size.expert_parameters),
    )


@dataclass(frozen=True)
class Paces:
    """A start is bound by the host, and H100s' hosts differ twofold. So this one's last starts scale it."""

    usual: Callable[[Setup, bool], Pace]
    folder: Callable[[Setup], Path]  # the engine's cache

    def pace(self, setup: Setup, forked: bool) -> Pace:
        usual = self.usual(setup, forked)
        if usual == Pace() or not (ratios := self._ratios(setup)):
            return usual
        scaled = {name: getattr(usual, name) * median(ratios) for name in _HOST_BOUND}
        return dataclasses.replace(usual, basis="an H100, and starts like this machine's last", **scaled)

    def remember_start(self, setup: Setup, times: float) -> None:
        if self.usual(setup, True) != Pace():
            ratios = [*self._ratios(setup), times]
            with contextlib.suppress(MachineError):
                write_file(self._file(setup), msgspec.json.encode(ratios[-_STARTS_KEPT:]))

    def _file(self, setup: Setup) -> Path:
        return self.folder(setup) / "attnsweep-starts.json"

    def _ratios(self, setup: Setup) -> list[float]:
        try:
            return msgspec.json.decode(self._file(setup).read_bytes(), type=list[float])
        except (OSError, msgspec.DecodeError):
            return []
