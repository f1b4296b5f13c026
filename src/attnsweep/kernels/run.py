"""`attnsweep kernels`: every kernel on every case, into kernels.csv."""

import importlib.util
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from attnsweep.base.errors import MachineError, UserError, suggest
from attnsweep.config.runner import load_runner
from attnsweep.engines import checkpoint
from attnsweep.engines.base import Say
from attnsweep.engines.toolchain import find_toolchain, with_tools_beside
from attnsweep.kernels.cases import KERNELS, ON_REQUEST, PHASES, cases, kernels_for
from attnsweep.kernels.findings import versioned
from attnsweep.schema.kernels import KernelRow
from attnsweep.schema.suite import Setup, Suite
from attnsweep.store.folder import is_run, open_run, write_kernels

DEFAULT_MODEL = "shape:llama-3.1-8b"


def unavailable() -> str | None:
    """Why kernels can't be timed here, if they can't."""
    if importlib.util.find_spec("torch") is None:
        return "kernel benchmarks need an NVIDIA GPU, and the `gpu` extra in attnsweep's own environment."
    import torch

    return (
        None if torch.cuda.is_available() else "kernel benchmarks need an NVIDIA GPU, and torch finds none."
    )


def equip(say: Say) -> None:
    """Leads this process to nvcc and ninja. A kernel that lacks a tool fails alone, so none is required."""
    os.environ.update(with_tools_beside(sys.executable, {}))
    if toolchain := find_toolchain(sys.executable, {}, None):
        os.environ.update(toolchain.env)
        for tool in toolchain.missing(flashinfer_attention=True, flashinfer_sampler=False):
            say(f"Missing: {tool.subject}. {tool.advice}")


def suite_for(out: Path, runner: str | None) -> Suite | None:
    """The sweep whose shapes are wanted: a runner's, or that of the run in `out`."""
    if runner:
        return load_runner(runner).suite
    return open_run(out).manifest.suite if is_run(out) else None


def model_of(suite: Suite | None) -> Setup:
    """With the flags that say which config is the model's."""
    args = suite.cells[0].setup.args if suite else {}
    own = {flag: args[flag] for flag in checkpoint.CONFIG_FLAGS if flag in args}
    return Setup(model=suite.model if suite else DEFAULT_MODEL, args=own)


def run_kernels(
    out: Path, suite: Suite | None, model: str | None, kernels: Sequence[str], phases: Sequence[str], say: Say
) -> list[KernelRow]:
    for given, known in ((kernels, (*KERNELS, *ON_REQUEST)), (phases, PHASES)):
        if unknown := [name for name in given if name not in known]:
            raise UserError(f"unknown kernel or phase '{unknown[0]}'. {suggest(unknown[0], known)}")
    setup, kernels = Setup(model=model) if model else model_of(suite), kernels or kernels_for(suite)
    if checkpoint.size(setup).latent_size:  # first, since a wrong name is the user's to mend on any machine
        raise UserError(
            f"model '{setup.model}' has latent attention (MLA), whose kernels are not timed here."
        )
    if reason := unavailable():
        raise MachineError(reason)
    equip(say)
    from attnsweep.kernels.harness import Harness

    harness, rows, every = Harness(setup), [], cases(suite, phases or PHASES)
    for number, case in enumerate(every, 1):
        # The graph-replayed row of a case comes first.
        measured = [harness.measure(case, *each)[0] for each in itertools.product(kernels, (True, False))]
        rows += measured
        write_kernels(out, rows)
        times = [
            f"{versioned(row)} {f'{row.median_us:,.1f} µs' if row.median_us else row.status}"
            for row in measured[::2]
        ]
        say(f"[{number}/{len(every)}] {case.name}: {', '.join(times)}")
    return rows
