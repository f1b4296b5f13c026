"""How much of a gap between two serving backends their attention kernels account for."""

from collections.abc import Sequence
from dataclasses import dataclass

from attnsweep.analysis.compare import Comparison, Comparisons
from attnsweep.analysis.results import Results, Row
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.suite import decode_shape

_FLASHINFER_KERNELS = {
    "xqa": "flashinfer_xqa",
    "trtllm-gen": "flashinfer_trtllm",
    "flashinfer-native": "flashinfer_native",
}
_STEP = "median_itl_ms"  # most gaps between events are one decode step, with no prefill in it


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Each figure is the comparison's value minus its base."""

    comparison: Comparison
    kernels: tuple[KernelRow, KernelRow]
    kernel_ms: float
    step_ms: float
    step_range_ms: tuple[float, float] | None

    @property
    def unexplained_ms(self) -> float:
        return self.step_ms - self.kernel_ms


def kernel_gaps(results: Results, compared: Comparisons) -> list[Gap]:
    """For the comparisons whose shape was timed, on the same kind of card and the same model."""
    timed = [
        row
        for row in results.kernels
        if row.median_us and (row.gpu, row.model) == (results.device, results.model)
    ]
    gaps = []
    for pair in compared.pairs:
        if pair.contrast.axis != "attention" or _STEP not in pair.ratios:
            continue
        base, other = (_kernel_of(row, timed) for row in pair.rows[0])
        if base and other and (base_ms := pair.rows[0][0].mean(_STEP)):
            ratio = pair.ratios[_STEP]
            gaps.append(
                Gap(
                    comparison=pair,
                    kernels=(base, other),
                    kernel_ms=((other.median_us or 0) - (base.median_us or 0)) * base.layers / 1e3,
                    step_ms=(ratio.value - 1) * base_ms,
                    step_range_ms=((ratio.low - 1) * base_ms, (ratio.high - 1) * base_ms)
                    if ratio.low and ratio.high
                    else None,
                )
            )
    return gaps


def _kernel_of(row: Row, timed: Sequence[KernelRow]) -> KernelRow | None:
    """The kernel that the server really ran. Always graph-replayed, since that is its time on the card."""
    ran, setup = row.cell.effective, row.cell.setup
    drafts = setup.speculation.tokens if setup and setup.speculation else 0
    name = ran.get("attention")
    if name == "flashinfer":
        name = _FLASHINFER_KERNELS.get(ran.get("decode_kernel", ""))
        verifies = any(each.kernel == name and each.phase == "verify" for each in timed)
        if drafts and name and not verifies:  # the release that was timed drafts down its prefill path
            name = "flashinfer_native" if ran.get("cuda_graphs") != "full" else None
    if (row.mean("gpus") or 1) > 1:  # each card then has a share of the heads
        return None
    wanted = (
        name,
        "verify" if drafts else "decode",
        ran.get("kv_cache"),
        drafts + 1,
        "on",
        decode_shape(row.settings),
    )
    return next(
        (
            k
            for k in timed
            if (k.kernel, k.phase, k.kv_cache, k.query_len, k.cuda_graphs, (k.batch, k.context)) == wanted
        ),
        None,
    )
