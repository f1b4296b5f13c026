"""Watching the cards through NVML. With no NVIDIA driver there are no cards, and nothing to watch."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from attnsweep.store.records import GpuUse

MEMORY_BACK_S = 60
_MIB = 1 << 20
_IDLE_MARGIN_BYTES = 256 * _MIB
_SAMPLE_GAP_S = 0.25
_THROTTLE_BITS = {"power cap": 0x4, "hardware slowdown": 0x8, "heat": 0x20 | 0x40, "power brake": 0x80}


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None when the card or its driver doesn't offer the reading."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _used_bytes(card: Any) -> int:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, card)
    return int(memory.used) if memory else 0


def _pids(card: Any) -> Counter[int]:
    """Counted, because a container may be shown one id for every process."""
    return Counter(process.pid for process in _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, card) or [])


@dataclass(frozen=True)
class Idle:
    """Each card as it was before a launch."""

    used_bytes: list[int]
    pids: list[Counter[int]]


class Cards:
    """The cards that CUDA_VISIBLE_DEVICES leaves to a server."""

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            every = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError:
            every = []
        self._every = every
        visible = _visible(every)
        self.names = [str(pynvml.nvmlDeviceGetName(card)) for card in visible]
        self.serials = [str(pynvml.nvmlDeviceGetUUID(card)) for card in visible]
        self.driver: str | None = _ask(pynvml.nvmlSystemGetDriverVersion) if visible else None
        self._visible = visible

    def free_bytes(self) -> int:
        """On the card that a one-card server takes."""
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._visible[0]) if self._visible else None
        return int(memory.free) if memory else 0

    def idle(self) -> Idle:
        return Idle([_used_bytes(card) for card in self._every], [_pids(card) for card in self._every])

    def claim(self, idle: Idle, own_pids: set[int]) -> "Claim | None":
        """The cards that a server which has just started is on."""
        now = [_pids(card) for card in self._every]
        if any(own_pids & pids.keys() for pids in now):
            ours = [Counter({pid: n for pid, n in pids.items() if pid in own_pids}) for pids in now]
            taken = [bool(pids) for pids in ours]
        else:  # NVML gives the host's process ids, which a container can't match to its own
            ours = [pids - before for pids, before in zip(now, idle.pids, strict=True)]
            taken = [
                card in self._visible and grew
                for card, grew in zip(self._every, self._grown(idle), strict=True)
            ]
        cards = [(card, pids) for card, pids, used in zip(self._every, ours, taken, strict=True) if used]
        return Claim(cards) if cards else None

    def wait_until_idle(self, idle: Idle, timeout_s: float = MEMORY_BACK_S) -> bool:
        """The driver frees a dead process's memory some time after it has gone."""
        deadline = time.monotonic() + timeout_s
        while any(
            card in self._visible and grew for card, grew in zip(self._every, self._grown(idle), strict=True)
        ):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _grown(self, idle: Idle) -> list[bool]:
        return [
            _used_bytes(card) > used + _IDLE_MARGIN_BYTES
            for card, used in zip(self._every, idle.used_bytes, strict=True)
        ]


@dataclass
class Watch:
    """Filled in when the window ends."""

    use: GpuUse | None = None
    memory_bytes: list[int] = field(default_factory=list)
    clocks_mhz: list[int] = field(default_factory=list)
    throttle_bits: list[int] = field(default_factory=list)
    foreign: int = 0


@dataclass(frozen=True)
class Claim:
    cards: list[tuple[Any, Counter[int]]]  # each with the server's own processes on it

    @contextlib.contextmanager
    def watch(self) -> Iterator[Watch]:
        watch, stop = Watch(), threading.Event()

        def keep_sampling() -> None:
            while not stop.wait(_SAMPLE_GAP_S):
                self._sample(watch)

        sampler = threading.Thread(target=keep_sampling, daemon=True)
        sampler.start()
        began_j, began_at = self._energy_j(), time.perf_counter()
        try:
            yield watch
            ended_j, span_s = self._energy_j(), time.perf_counter() - began_at
        finally:
            stop.set()
            sampler.join()
        self._sample(watch)
        # The counter moves in steps of up to 0.1 s.
        energy_j = ended_j - began_j if began_j is not None and ended_j is not None and span_s >= 1 else None
        shares = {
            reason: sum(bool(bits & mask) for bits in watch.throttle_bits) / len(watch.throttle_bits)
            for reason, mask in _THROTTLE_BITS.items()
        }
        watch.use = GpuUse(
            cards=len(self.cards),
            peak_memory_mib=max(watch.memory_bytes) // _MIB or None,
            energy_j=energy_j,
            mean_power_w=energy_j and energy_j / span_s,
            lowest_clock_mhz=min(watch.clocks_mhz, default=None),
            throttled={reason: round(share, 2) for reason, share in shares.items() if share},
            foreign_processes=watch.foreign,
        )

    def _sample(self, watch: Watch) -> None:
        watch.memory_bytes.append(sum(_used_bytes(card) for card, _ in self.cards))
        watch.foreign = max(watch.foreign, sum((_pids(card) - own).total() for card, own in self.cards))
        for card, _ in self.cards:
            watch.throttle_bits.append(_ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card) or 0)
            if clock := _ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM):
                watch.clocks_mhz.append(clock)

    def _energy_j(self) -> float | None:
        readings_mj = [_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, card) for card, _ in self.cards]
        return None if None in readings_mj else float(sum(readings_mj)) / 1e3


def _visible(cards: list[Any]) -> list[Any]:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or chosen.startswith("MIG-"):
        return cards
    words = [word.strip() for word in chosen.split(",") if word.strip()]
    return [
        card
        for index, card in enumerate(cards)
        if any(word == str(index) or pynvml.nvmlDeviceGetUUID(card).startswith(word) for word in words)
    ]
