"""The fastest kernel for each case, and how much of a gap between backends the kernels explain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from attnsweep.base.groups import grouped
from attnsweep.compare.contrasts import Comparison, Comparisons
from attnsweep.engines.known import DEFAULT, SERVERS
from attnsweep.profiling.step_gaps import KernelChange, StepGap, range_of
from attnsweep.results.table import Results, Row
from attnsweep.results.titles import flash_attn_version
from attnsweep.schema.evidence import FLASH_ATTN
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.suite import decode_shape
from attnsweep.stats.intervals import Estimate

_FLASHINFER_KERNELS = {
    "xqa": "flashinfer_xqa",
    "trtllm-gen": "flashinfer_trtllm",
    "flashinfer-native": "flashinfer_native",
}
_HOPPER = re.compile(r"\bG?H(?:20|100|200|800)\b")
_STEP = "median_itl_ms"  # most gaps between events are one decode step, with no prefill in it
TIE = 0.03  # what a repeat of a decode kernel may differ by


def versioned(row: KernelRow) -> str:
    """The row's kernel, with FlashAttention under the name of its version where that is known."""
    if row.kernel != FLASH_ATTN:
        return row.kernel
    version = row.flash_attn_version
    if version is None and row.median_us and _HOPPER.search(row.gpu):
        version = 3  # before the version was stored, no other was timed on Hopper
    return f"{FLASH_ATTN}{version or ''}"


def by_version(rows: Sequence[KernelRow]) -> list[KernelRow]:
    """Under those names. A version that was timed as vLLM's choice and on request too counts once."""
    found: dict[object, KernelRow] = {}
    for row in rows:
        found.setdefault((versioned(row), _case(row), row.cuda_graphs), replace(row, kernel=versioned(row)))
    return list(found.values())


def kernel_gaps(results: Results, compared: Comparisons) -> list[tuple[Comparison, StepGap]]:
    """For the comparisons whose shape was timed, on the same kind of card and the same model."""
    where = results.device, results.model
    timed = [row for row in by_version(results.kernels) if row.median_us and (row.gpu, row.model) == where]
    gaps = []
    for pair in compared.pairs:
        if pair.contrast.axis != "attention" or _STEP not in pair.ratios:
            continue
        if any(row.is_crowded_with_prefills for row in pair.rows[0]):
            continue
        base, other = (_kernel_of(row, timed) for row in pair.rows[0])
        if base and other and (base_ms := pair.rows[0][0].mean(_STEP)):
            gaps.append((pair, _gap(base, other, base_ms, pair.ratios[_STEP])))
    return gaps


def _gap(base: KernelRow, other: KernelRow, base_ms: float, ratio: Estimate) -> StepGap:
    """Its kernels are the other's and the base's, each with the time of one layer."""
    was_us, now_us = base.median_us or 0, other.median_us or 0
    return StepGap(
        phase="decode",
        base_ms=base_ms,
        gap_ms=(ratio.value - 1) * base_ms,
        range_ms=range_of(ratio, base_ms),
        parts_ms={"attention": (now_us - was_us) * base.layers / 1e3},
        kernels=[
            KernelChange(other.kernel, "attention", base_us=0, other_us=now_us),
            KernelChange(base.kernel, "attention", base_us=was_us, other_us=0),
        ],
    )


def _kernel_of(row: Row, timed: Sequence[KernelRow]) -> KernelRow | None:
    """The kernel that the server really ran. Always graph-replayed, since that is its time on the card."""
    ran, setup = row.cell.effective, row.cell.setup
    drafts = setup.speculation.tokens if setup and setup.speculation else 0
    name = ran.get("attention")
    if ran.get("flashinfer_paged_backend"):  # its kernels stand in for those that are timed
        return None
    if any(each.evidence.own_setting in ran for each in SERVERS if each.name != DEFAULT):
        return None  # the builds that are timed are vLLM's
    if name == FLASH_ATTN:
        version = flash_attn_version(row.cell)
        name = version and f"{FLASH_ATTN}{version}"
    elif name == "flashinfer":
        name = _FLASHINFER_KERNELS.get(ran.get("decode_kernel", ""))
        verifies = any(each.kernel == name and each.phase == "verify" for each in timed)
        if drafts and name and not verifies:  # the release that was timed drafts down its prefill path
            name = "flashinfer_native" if ran.get("cuda_graphs") != "full" else None
    if (row.mean("gpus") or 1) > 1:  # each card then has a share of the heads
        return None
    case = "verify" if drafts else "decode", ran.get("kv_cache"), drafts + 1, decode_shape(row.settings)
    own = (each for each in timed if each.kernel == name and each.cuda_graphs == "on")
    return next((each for each in own if _case(each) == case), None)


def _case(row: KernelRow) -> tuple[object, ...]:
    return row.phase, row.kv_cache, row.query_len, (row.batch, row.context)


@dataclass(frozen=True)
class Win:
    row: KernelRow
    lead: float | None  # the next kernel's time over this one's

    @property
    def is_tie(self) -> bool:
        return self.lead is not None and self.lead < 1 + TIE


def fastest(rows: list[KernelRow]) -> list[Win]:
    """SDPA is left out: it reads an unpaged cache, which no server has."""
    paged = ((row.median_us, row) for row in rows if row.median_us and row.kernel != "sdpa")
    by_case = grouped(((_case(row), row.cuda_graphs), (us, row)) for us, row in paged)
    ranked = [sorted(timed, key=lambda each: each[0]) for timed in by_case.values()]
    return [Win(timed[0][1], timed[1][0] / timed[0][0] if timed[1:] else None) for timed in ranked]
