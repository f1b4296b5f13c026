"""Watching a card, through a stand-in for NVML."""

import time
from types import SimpleNamespace

import pynvml
import pytest

from attnsweep.sweep.gpu import Cards


@pytest.fixture
def card(monkeypatch):
    state = SimpleNamespace(used=1 << 20, pids=[], reasons=0, energy_mj=0)
    readings = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda _: "card",
        "nvmlDeviceGetName": lambda _: "Card",
        "nvmlDeviceGetUUID": lambda _: "GPU-1",
        "nvmlSystemGetDriverVersion": lambda: "1",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=state.used),
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=pid) for pid in state.pids],
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: state.reasons,
        "nvmlDeviceGetClockInfo": lambda *_: 1500,
        "nvmlDeviceGetTotalEnergyConsumption": lambda _: state.energy_mj,
    }
    for name, reading in readings.items():
        monkeypatch.setattr(pynvml, name, reading)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


@pytest.mark.parametrize("shown_pid", [7, 4242], ids=["own-ids", "in-a-container"])
def test_a_window_records_energy_throttling_and_strangers(card, shown_pid):
    cards = Cards()
    idle = cards.idle()
    card.used, card.pids = 1 << 30, [shown_pid]
    claim = cards.claim(idle, {7})
    with claim.watch() as alone:
        pass
    card.pids, card.reasons = [shown_pid, 99], 0x20
    with claim.watch() as shared:
        card.energy_mj += 300_000
        time.sleep(1.05)
    assert (alone.use.foreign_processes, alone.use.throttled, alone.use.peak_memory_mib) == (0, {}, 1024)
    assert (shared.use.foreign_processes, shared.use.throttled, shared.use.energy_j) == (1, {"heat": 1}, 300)


def test_the_next_launch_waits_for_the_memory(card):
    cards = Cards()
    idle = cards.idle()
    card.used += 1 << 30
    assert not cards.wait_until_idle(idle, 0.2)
    card.used -= 1 << 30
    assert cards.wait_until_idle(idle, 0.2)
