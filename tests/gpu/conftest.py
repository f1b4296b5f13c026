import importlib.util

import pytest
from support import sglang_program

from attnsweep.machine.gpu import Cards

HOPPERS = ("H100", "H200", "H800", "H20")


@pytest.fixture(autouse=True, scope="module")
def _hopper(request):
    if "sglang" in request.path.name:
        engine, is_here = "SGLang", sglang_program()
    else:
        engine, is_here = "vLLM", importlib.util.find_spec("vllm")
    if not (any(name in card for card in Cards().names for name in HOPPERS) and is_here):
        pytest.skip(f"needs a Hopper GPU and {engine}")
