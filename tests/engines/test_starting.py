from pathlib import Path

import pytest
from msgspec.structs import replace

from attnsweep.config.runner import load_runner
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.vllm import starting

VLLM, NEEDS = ENGINES["vllm"], Needs(context=2048, streams=8, prefix_cache=False, bf16=False)


@pytest.mark.parametrize(("nodes", "numactl", "forks"), [(2, True, False), (2, False, True), (1, True, True)])
def test_the_engine_is_not_forked_where_vllm_would_bind_it(tmp_path, monkeypatch, nodes, numactl, forks):
    for node in range(nodes):
        (tmp_path / f"node{node}").mkdir()
    if numactl:
        (tmp_path / "numactl").touch(0o755)
    monkeypatch.setattr(starting, "_NUMA_NODES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (starting.warm_env().get("VLLM_WORKER_MULTIPROC_METHOD") == "fork") == forks


def test_all_cells_share_a_triton_cache_unless_the_user_names_one(monkeypatch):
    cells = load_runner("quick").suite.cells
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/kept")
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    assert {VLLM.command(cell.setup, NEEDS, 1).env["TRITON_CACHE_DIR"] for cell in cells} == {"/kept/triton"}
    monkeypatch.setenv("TRITON_CACHE_DIR", "/mine")
    assert "TRITON_CACHE_DIR" not in VLLM.command(cells[0].setup, NEEDS, 1).env


def test_flash_attention_4_is_compiled_once_and_kept_with_vllms_caches(monkeypatch):
    setup = load_runner("quick").suite.cells[0].setup
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/kept")
    env = VLLM.command(setup, NEEDS, 1).env
    assert env["FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED"] == "1"
    assert env["FLASH_ATTENTION_CUTE_DSL_CACHE_DIR"].startswith("/kept/")
    monkeypatch.setenv("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "0")
    assert "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED" not in VLLM.command(setup, NEEDS, 1).env


def test_the_estimate_learns_a_slow_hosts_pace_from_its_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    setup = load_runner("quick").suite.cells[0].setup
    usual = VLLM.sizing.pace(setup, True)
    for times in (4, 2, 2):
        VLLM.sizing.remember_start(setup, times)
    learnt = VLLM.sizing.pace(setup, True)
    assert (learnt.start_s, learnt.step_s) == pytest.approx((2 * usual.start_s, usual.step_s))
    (tmp_path / "attnsweep-starts.json").write_text("[2, ")
    assert VLLM.sizing.pace(setup, True) == usual


def test_two_builds_share_their_kernels_and_not_vllms_notes_on_a_model(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/kept")
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "vllm").touch(0o755)
    usual = replace(load_runner("quick").suite.cells[0].setup, executable=str(tmp_path / "vllm"))
    others = [{"executable": "/old/vllm"}, {"executable": "/new/vllm"}, {"env": {"PYTHONPATH": "/src"}}]
    first, *rest = (VLLM.command(replace(usual, **each), NEEDS, 1).env for each in [{}, *others])
    assert "VLLM_CACHE_ROOT" not in first
    assert len({Path(each["VLLM_CACHE_ROOT"]).relative_to("/kept") for each in rest}) == 3
    assert {each["TRITON_CACHE_DIR"] for each in (first, *rest)} == {"/kept/triton"}
