import sys

import pytest
from support import ROOT, SHAPE, write_runner


@pytest.fixture
def vllm_runner(tmp_path, monkeypatch):
    executable = tmp_path / "vllm-command"
    executable.write_text(f"#!{sys.executable}\nimport fake_vllm\nfake_vllm.main()\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT / 'tests'}")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "compiled"))
    common = {
        "engine": "vllm",
        "command": None,
        "tokenizer": None,
        "model": SHAPE,
        "executable": str(executable),
    }
    return lambda **keys: write_runner(tmp_path, **(common | {"checks": False} | keys))
