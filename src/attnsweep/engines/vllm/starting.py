"""What makes a vLLM server start sooner without changing how it serves."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from attnsweep.base.files import unwritable
from attnsweep.engines.vllm.host import find_vllm
from attnsweep.schema.suite import Setup

_SERVER_IMPORTS = ("vllm.entrypoints.cli.serve", "vllm.entrypoints.cli.benchmark.main", "vllm.v1.engine.core")
_WORKER_IMPORTS = (
    "vllm.v1.worker.gpu_worker",
    "vllm.v1.worker.gpu.model_runner",
    "vllm.v1.worker.gpu_model_runner",
)
# What a server otherwise loads late in each start. The two keys are hashes of whole libraries.
_LATE_IMPORTS = (
    "vllm.entrypoints.openai.run_batch",
    "vllm.v1.engine.async_llm",
    "vllm.v1.spec_decode.ngram_proposer",
    "torch._inductor.codecache:torch_key",
    "triton.runtime.cache:triton_key",
)
# Not vLLM's own compiler package, which imports FlashInfer, and that initialises CUDA.
_COMPILER_IMPORTS = (
    "vllm.entrypoints.launchers.run_batch",
    "vllm.model_executor.layers.quantization.online.base",
    "vllm.model_executor.models.transformers.base",
    "sympy.tensor.tensor",
)
_USUAL_IMPORTS = (*_SERVER_IMPORTS, *_WORKER_IMPORTS, *_LATE_IMPORTS)
WARM_IMPORTS = ((*_USUAL_IMPORTS, *_COMPILER_IMPORTS), _USUAL_IMPORTS, _SERVER_IMPORTS)
_NUMA_NODES = Path("/sys/devices/system/node")


def warm_env() -> dict[str, str]:
    """vLLM binds its engine to a NUMA node only by spawning it. Where it may, only the API server forks."""
    may_bind = (_NUMA_NODES / "node1").is_dir() and shutil.which("numactl")
    return {} if may_bind else {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}


def cache_root(env: Mapping[str, str]) -> Path:
    return Path(
        env.get("VLLM_CACHE_ROOT") or Path(env.get("XDG_CACHE_HOME") or "~/.cache", "vllm")
    ).expanduser()


def triton_cache(env: Mapping[str, str]) -> Path:
    return Path(env.get("TRITON_CACHE_DIR") or cache_root(env) / "triton")


def compile_cache(setup: Setup) -> Path | None:
    env = dict(os.environ) | setup.env
    return None if env.get("VLLM_DISABLE_COMPILE_CACHE") == "1" else cache_root(env)


def shared_cache_env(own_env: Mapping[str, str]) -> dict[str, str]:
    """Left alone, vLLM has a Triton cache for each configuration, and none for FlashAttention 4."""
    env = {**os.environ, **own_env}
    return {name: value for name, value in _caches(env).items() if name not in env}


def build_cache_env(setup: Setup) -> dict[str, str]:
    """For a build other than the usual one. vLLM keeps one file on each architecture, for one release.

    Releases that shared it would each throw out the other's, and inspect the model anew at every start.
    """
    named = [setup.executable != find_vllm(None) and setup.executable, setup.env.get("PYTHONPATH")]
    if setup.image or not any(named):
        return {}
    name = hashlib.sha256(repr(named).encode()).hexdigest()[:12]
    return {"VLLM_CACHE_ROOT": str(cache_root({**os.environ, **setup.env}) / "builds" / name)}


def image_cache_env(own_env: Mapping[str, str], image_id: str) -> dict[str, str]:
    """Each image has its own, since what one compiles is linked against its libraries."""
    root = cache_root({**os.environ, **own_env}).absolute() / "images" / image_id[:12]
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(root, error) from error
    env = {"VLLM_CACHE_ROOT": str(root)}
    return env | {name: value for name, value in _caches(env).items() if name not in own_env}


def _caches(env: Mapping[str, str]) -> dict[str, str]:
    return {
        "TRITON_CACHE_DIR": str(triton_cache(env)),
        "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1",
        "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": str(cache_root(env) / "flash-attention"),
    }
