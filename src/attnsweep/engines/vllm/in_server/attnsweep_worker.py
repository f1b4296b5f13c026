"""Runs inside a vLLM server that shares its GPU. It changes how the server starts, and none of its steps.

It runs under vLLM's own Python, so it imports nothing of attnsweep.
"""

import copy
import dataclasses
import os
from typing import Any
from unittest import mock

import attnsweep_sampler
import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.ipc_weight_cache_loader import IpcWeightCacheLoader
from vllm.v1.worker import gpu_worker


class Worker(gpu_worker.Worker):  # type: ignore[misc]
    """Starts as a lone server does, with only the addresses of its KV cache. The first wake adds the memory.

    vLLM allocates a cache of a given size at once, so servers that start together would queue for the room.
    """

    _blocks_to_come = 0
    init_free_memory = 0  # vLLM reads it only to measure the cache's size

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        self.cache_config.enable_extensible_kv_cache = True
        self._blocks_to_come = kv_cache_config.num_blocks
        super().initialize_from_config(kv_cache_config)

    def compile_or_warm_up_model(self) -> Any:
        """The size is known, so the steps that would measure the free memory are left out.

        The heap stays frozen. A collection over all of it is slow, and copies the pages that forks share.
        """
        with (
            mock.patch.multiple(
                gpu_worker,
                run_kv_cache_sizing_warmup=lambda *_, **__: None,
                measure_kv_cache_blocks=lambda *_, **__: self._blocks_to_come,
            ),
            mock.patch("gc.unfreeze"),
        ):
            return super().compile_or_warm_up_model()

    def wake_up(self, tags: list[str] | None = None) -> None:
        super().wake_up(tags)
        if self._blocks_to_come:
            with set_current_vllm_config(self.vllm_config):
                self.extend_kv_cache(self._blocks_to_come)
            self._blocks_to_come = 0

    def discard(self, tags: tuple[str, ...]) -> None:
        """Gives back the memory of its activations too, which vLLM would drop only when it wakes."""
        super().discard(tags)
        torch.accelerator.empty_cache()


class SharedWeights(IpcWeightCacheLoader):  # type: ignore[misc]
    def get_external_weight_memory(self, vllm_config: Any) -> int:
        """The cache's size is given, so the weights need not come out of a share of the GPU."""
        return 0

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        """n-gram's draft config is the target's own object, so vLLM would refuse the target as a draft."""
        attnsweep_sampler.wait_at_first_use(self.socket_dir)
        speculation = vllm_config.speculative_config
        if speculation and speculation.draft_model_config is model_config is vllm_config.model_config:
            model_config = copy.copy(model_config)
        return super().load_model(vllm_config=vllm_config, model_config=model_config, prefix=prefix)

    def _request_state(self, cache_key: Any) -> Any:
        """vLLM wants a copy for each dtype of KV cache, even where that changes no weight."""
        held_as = os.environ.get("ATTNSWEEP_HELD_CACHE_DTYPE") or cache_key.kv_cache_dtype
        return super()._request_state(dataclasses.replace(cache_key, kv_cache_dtype=held_as))


register_model_loader("ipc_cache")(SharedWeights)
