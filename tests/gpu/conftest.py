"""Without the GPU, a test goes as far as its first server. So a mistake in its runner costs no GPU time."""

import importlib.util

import in_process
import pytest
from support import sglang_program

from attnsweep.machine.gpu import Cards

HOPPERS = ("H100", "H200", "H800", "H20")


@pytest.fixture(autouse=True)
def _hopper(request, monkeypatch):
    if "sglang" in request.path.name:
        engine, is_here = "SGLang", sglang_program()
    else:
        engine, is_here = "vLLM", importlib.util.find_spec("vllm")
    if any(name in card for card in Cards().names for name in HOPPERS) and is_here:
        return

    def skip(*_):
        pytest.skip(f"needs a Hopper GPU and {engine}")

    monkeypatch.setattr(in_process, "Local", skip)
    if request.node.get_closest_marker("makes_weights"):
        skip()
