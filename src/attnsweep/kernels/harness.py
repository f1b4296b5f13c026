"""Checking a kernel on a case, and timing it if it is right."""

import contextlib
import importlib.metadata
import math
from collections.abc import Iterator
from dataclasses import asdict
from statistics import median, quantiles

import torch
from msgspec.structs import replace

from attnsweep.base.errors import MachineError, one_line
from attnsweep.engines import checkpoint
from attnsweep.engines.vllm.costs import context_limit
from attnsweep.kernels import timing
from attnsweep.kernels.calls import CALLS, Unsupported
from attnsweep.kernels.cases import PAGE_SIZE, Case
from attnsweep.kernels.flash_attn import version_of
from attnsweep.kernels.problem import Problem
from attnsweep.kernels.reference import relative_error
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.suite import Setup

# Right kernels stay under half of these; one that reads the wrong pages is near 1.4.
_MOST_ERROR = {"bf16": 0.02, "fp8": 0.12}


class Harness:
    def __init__(self, setup: Setup) -> None:
        self._model, self._size = setup.model, checkpoint.size(setup)
        self._page_size = _page_size()
        self._longest = context_limit(setup) or 0
        self._copy_bytes_per_s = timing.copy_bytes_per_s()
        bf16_flops = timing.matrix_flops(fp8=False) or math.nan
        self._flops = {"bf16": bf16_flops, "fp8": timing.matrix_flops(fp8=True) or bf16_flops}
        self._versions = " ".join(_versions())
        self._problem: Problem | None = None

    def measure(self, case: Case, kernel: str, graphs: bool) -> tuple[KernelRow, list[float]]:
        """The row, and its samples in microseconds. Only a kernel that is right has any."""
        row = self._row(case, kernel, graphs)
        try:
            version = version_of(kernel, self._size.head_size, case.kv_cache == "fp8")
            row = replace(row, flash_attn_version=version)
            with torch.inference_mode():
                return self._checked_and_timed(row, self._problem_for(case), graphs)
        except (Unsupported, ImportError, torch.cuda.OutOfMemoryError) as error:
            return replace(row, status="unsupported", reason=one_line(error, 160)), []
        except Exception as error:  # these libraries refuse a shape with whatever error comes to hand
            _raise_if_card_is_lost(f"{kernel} on {case.name}")
            return replace(row, status="failed", reason=one_line(f"{type(error).__name__}: {error}", 240)), []

    def _checked_and_timed(
        self, row: KernelRow, problem: Problem, graphs: bool
    ) -> tuple[KernelRow, list[float]]:
        call = CALLS[row.kernel](problem, graphs)
        problem.out.fill_(math.nan)
        row = _judged(row, problem, call(0))
        if row.status != "ok":
            return row, []
        samples_us, launch_us, output = timing.time_calls(call, len(problem.layers), graphs)
        row = _judged(row, problem, output)
        if row.status != "ok":
            return row, []
        low_us, _, high_us = quantiles(samples_us)
        least_us = 1e6 * max(row.bytes / self._copy_bytes_per_s, row.flops / self._flops[row.kv_cache])
        median_us = median(samples_us)
        row = replace(row, median_us=median_us, iqr_us=high_us - low_us, share_of_limit=least_us / median_us)
        return replace(row, launch_us=launch_us), samples_us

    def _problem_for(self, case: Case) -> Problem:
        if self._problem is None or self._problem.case != case:
            self._problem = None  # frees its memory first
            torch.cuda.empty_cache()
            self._problem = Problem(case, self._size, self._page_size, self._longest)
        return self._problem

    def _row(self, case: Case, kernel: str, graphs: bool) -> KernelRow:
        size = self._size
        return KernelRow(
            gpu=torch.cuda.get_device_name(),
            kernel=kernel,
            **asdict(case),
            cuda_graphs="on" if graphs else "off",
            bytes=case.bytes_moved(size),
            flops=case.flops(size),
            copy_tb_per_s=self._copy_bytes_per_s / 1e12,
            matrix_tflops=self._flops[case.kv_cache] / 1e12,
            model=self._model,
            page_size=self._page_size,
            layers=size.layers,
            query_heads=size.query_heads,
            kv_heads=size.kv_heads,
            head_size=size.head_size,
            versions=self._versions,
        )


def _judged(row: KernelRow, problem: Problem, output: torch.Tensor) -> KernelRow:
    got = output.float().reshape(problem.wanted.shape)
    error, most = relative_error(got, problem.wanted, row.batch), _MOST_ERROR[row.kv_cache]
    if not error <= most:
        return replace(row, status="wrong", reason=f"its relative error is {error:.3g}, over {most:g}")
    if problem.wanted_unquantised is not None:
        row = replace(row, error_unquantised=relative_error(got, problem.wanted_unquantised, row.batch))
    return replace(row, error=error)


def _raise_if_card_is_lost(doing: str) -> None:
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        raise MachineError(
            f"{doing} broke the CUDA context ({one_line(error, 120)}). Leave it out with --kernel."
        ) from error


def _page_size() -> int:
    with contextlib.suppress(ImportError):
        from vllm.config import CacheConfig

        return int(CacheConfig.DEFAULT_BLOCK_SIZE)
    return PAGE_SIZE


def _versions() -> Iterator[str]:
    for package in ("vllm", "flashinfer-python", "triton", "torch"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield f"{package}={importlib.metadata.version(package)}"
