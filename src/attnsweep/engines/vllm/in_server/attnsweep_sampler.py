"""Compiles vLLM's top-k and top-p kernel once, while the servers that share some weights begin to start.

With an empty cache it takes half a minute of one core, and each server would compile it near the end of its
start. The lock is the folder in which those servers find the weights.
"""

import contextlib
import fcntl
import functools
import os
import signal

_MOST_S = 180
_VOCABULARY = 1 << 15  # all the usual sizes share one kernel


def compile_ahead(folder: str) -> None:
    """Returns at once. If it fails, each server compiles the kernel as it otherwise would."""
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not os.fork():
        signal.alarm(_MOST_S)
        with contextlib.suppress(BaseException):
            _sample()
        os._exit(0)
    os.close(lock)


def _sample() -> None:
    import torch
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

    logits = torch.randn(1, _VOCABULARY, device="cuda")
    apply_top_k_top_p(logits, None, torch.full([1], 0.9, device="cuda"))


def wait_at_first_use(folder: str) -> None:
    from triton import JITFunction
    from vllm.v1.sample.ops import topk_topp_triton

    for kernel in vars(topk_topp_triton).values():
        if isinstance(kernel, JITFunction):
            kernel.add_pre_run_hook(lambda *_, **__: _wait(folder))


@functools.cache
def _wait(folder: str) -> None:
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    os.close(lock)
