"""Which FlashAttention is timed, and which servers its times may stand beside."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from chosen import row, table
from msgspec import structs
from simulated import traffic

from attnsweep.compare.contrasts import compare
from attnsweep.config.runner import load_runner
from attnsweep.kernels import flash_attn
from attnsweep.kernels.cases import KERNELS, kernels_for
from attnsweep.kernels.findings import by_version, fastest, kernel_gaps
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.workload import Load, Workload

H100 = "NVIDIA H100 80GB HBM3"
# The rules of each release on Hopper, as far as they matter here.
BEFORE = SimpleNamespace(get_flash_attn_version=lambda head_size=None: 3, is_fa_version_supported=bool)
NOW = SimpleNamespace(
    get_flash_attn_version=lambda head_size=None, fp8_kv_cache=False: 4 if fp8_kv_cache else 3,
    is_fa_version_supported=bool,
    FA4_SM90_FP8_HEAD_SIZES=(128,),
)


def timed(kernel, median_us, version=None, gpu=H100):
    case = {"phase": "decode", "kv_cache": "fp8", "batch": 4, "context": 12, "query_len": 1}
    work = {"bytes": 1, "flops": 1, "copy_tb_per_s": 1, "matrix_tflops": 1, "cuda_graphs": "on"}
    size = {"model": "m", "layers": 10, "query_heads": 1, "kv_heads": 1, "head_size": 128}
    return KernelRow(
        gpu=gpu, kernel=kernel, median_us=median_us, flash_attn_version=version, **case | work | size
    )


@pytest.mark.parametrize(
    ("rules", "kernel", "is_fp8", "version", "runs"),
    [
        (NOW, "flash_attn", True, 4, True),
        (NOW, "flash_attn", False, 3, True),
        (NOW, "flash_attn3", True, 3, True),
        (NOW, "flash_attn4", False, 4, True),
        (BEFORE, "flash_attn", True, 3, True),
        (BEFORE, "flash_attn4", True, 4, False),
    ],
)
def test_the_installed_vllm_decides_the_version(rules, kernel, is_fp8, version, runs, monkeypatch):
    monkeypatch.setattr(flash_attn, "_rules", lambda: rules)
    assert flash_attn.version_of(kernel, 128, is_fp8) == version
    assert (flash_attn.obstacle(version, 128, is_fp8, generation=9) is None) == runs


def test_a_version_is_timed_if_a_cell_asks_for_it():
    def added(runner, *settings):
        return kernels_for(load_runner(runner, settings).suite)[len(KERNELS) :]

    assert (added("quick"), added("frontier")) == ([], ["flash_attn3", "flash_attn4"])
    assert added("quick", "args={attention-config.flash_attn_version: 3}") == ["flash_attn3"]


@pytest.mark.parametrize(
    ("served", "kernels", "base_us"),
    [
        ("4", [timed("flash_attn", 40, 4), timed("flash_attn3", 30, 3)], [40]),
        ("3", [timed("flash_attn", 40, 4), timed("flash_attn3", 30, 3)], [30]),
        ("3", [timed("flash_attn", 40, 4)], []),
        ("3+4", [timed("flash_attn", 40, 4)], []),
        (None, [timed("flash_attn", 40, 4)], []),
        ("3", [timed("flash_attn", 30)], [30]),  # stored before the version was
        ("4", [timed("flash_attn", 30)], []),
    ],
)
@pytest.mark.parametrize("of_sglang", [{}, {"prefill_graphs": "on"}], ids=["vllm", "sglang"])
def test_a_server_is_paired_only_with_the_build_and_version_that_it_ran(served, kernels, base_us, of_sglang):
    sent = structs.replace(
        traffic(), workload=Workload(input_len=(8, 8), output_len=(8, 8)), load=Load(concurrency=4)
    )
    rows = [
        row(
            {"attention": name},
            cell={"effective": {"attention": name, "kv_cache": "fp8"} | more | of_sglang},
            figures={"median_itl_ms": [5, 5.1, 4.9]},
            settings=sent,
        )
        for name, more in (("flash_attn", {"flash_attn_version": served} if served else {}), ("triton", {}))
    ]
    results = replace(table(*rows, device=H100), kernels=[*kernels, timed("triton", 50)])
    paired = [gap.kernels[1].base_us for _, gap in kernel_gaps(results, compare(results))]
    assert paired == ([] if of_sglang else base_us)


def test_a_version_that_was_timed_twice_does_not_tie_with_itself():
    (win,) = fastest(
        by_version([timed("flash_attn", 40, 4), timed("flash_attn4", 40.1, 4), timed("triton", 50)])
    )
    assert (win.row.kernel, win.lead) == ("flash_attn4", 1.25)
