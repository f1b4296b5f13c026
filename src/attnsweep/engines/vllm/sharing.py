"""A vLLM server that takes turns with others on one GPU."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.client.target import CallError, Target
from attnsweep.engines import checkpoint
from attnsweep.engines.base import flag_words
from attnsweep.engines.memory import cache_to_hold, number_of
from attnsweep.engines.parts import FIRST_IMPORT, Demand, GpuShare, Needs, Seat, Starting
from attnsweep.engines.vllm import starting
from attnsweep.engines.vllm.flags import serve_flags
from attnsweep.engines.vllm.host import installed_release
from attnsweep.engines.vllm.memory import WORKING_BYTES, footprint
from attnsweep.models.shapes import is_shape, model_location
from attnsweep.schema.evidence import Evidence
from attnsweep.schema.suite import Setup

_CACHE_FLAG = "--kv-cache-memory-bytes"
# vLLM refuses to start unless this share of the GPU is free, even when it is told the cache's size.
_ANY_FREE_MEMORY = {"--gpu-memory-utilization": 0.01}
_USUAL_MOST_SEQS = 1024
_FEW_SEQS, _FEW_SEQS_WORKING_BYTES = 64, 11 << 28  # with fewer graphs and logits
_OLDEST_WITH_WORKER = (0, 36)
_IN_SERVER = Path(__file__).with_name("in_server")
_CALL_S = 60.0
_NEEDS_THE_GPU = re.compile(r"--(num-gpu-blocks-override|kv-transfer-config|kv-offloading-.*|.*offload.*)")
_OWN_KIND_OF_CACHE = "extensible-kv-cache"  # in a flag, whether that turns it on or off
_OWN_WORKER = re.compile(r"--(worker-cls|enable-sleep-mode|enable-cumem-allocator)")
_OWN_WEIGHTS = re.compile(r"--(.*quantization.*|.*lora.*|enable-eplb|speculative-config|spec-.*)")
# The process that holds the weights takes only these. vLLM refuses weights that another flag would change.
_SHAPES_WEIGHTS = re.compile(
    r"--(dtype|kv-cache-dtype.*|(load|config)-format|model-(impl|loader-extra-config)|max-model-len|.*revision"
    r"|trust-remote-code|hf-.*|download-dir|(moe|linear)-backend|kernel-config|language-model-only"
    r"|limit-mm-per-prompt|tokenizer(-mode)?|seed)"
)
# Unquantised, these models have the same tensors under each of these caches. Many others have not.
_PLAIN_MODELS = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_PLAIN_CACHES = ("auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2")
_DTYPE_FLAG = "--kv-cache-dtype"


class Sharing:
    def share(self, setup: Setup, needs: Needs, peaks: Sequence[Demand], free_bytes: int) -> GpuShare | None:
        try:
            used = footprint(setup)
        except UserError:
            return None
        if used.cards > 1 or used.is_rough or _gives(setup, _NEEDS_THE_GPU):
            return None
        if any(_OWN_KIND_OF_CACHE in flag for flag in setup.args):
            return None
        most_seqs = number_of(setup.args.get("--max-num-seqs")) or _USUAL_MOST_SEQS
        cache_bytes, least_tokens = number_of(setup.args.get(_CACHE_FLAG)), None
        if not cache_bytes:
            keeps_prefixes = setup.args.get("--enable-prefix-caching", needs.prefix_cache)
            capped = dataclasses.replace(used, most_requests=most_seqs)
            if not (tokens := cache_to_hold(capped, needs, peaks, keeps_prefixes, free_bytes)):
                return None
            least_tokens, cache_bytes = tokens[0], used.cache_bytes(tokens[1], tokens[1])
        takes_worker = installed_release(setup) >= _OLDEST_WITH_WORKER and not _gives(setup, _OWN_WORKER)
        is_plain = setup.options.get("weights", "bf16") == "bf16" and not _gives(setup, _OWN_WEIGHTS)
        lends_weights = takes_worker and is_plain and not setup.image  # containers can't map them
        target_bytes = footprint(replace(setup, speculation=None)).weight_bytes
        working_bytes = _FEW_SEQS_WORKING_BYTES if most_seqs <= _FEW_SEQS else WORKING_BYTES
        held_by = [setup.version, setup.executable, setup.env, setup.model, _weight_flags(setup, needs)]
        return GpuShare(
            weight_bytes=round(target_bytes),
            working_bytes=round(working_bytes + used.weight_bytes - target_bytes),  # a draft is its own
            cache_bytes=math.ceil(cache_bytes),
            least_tokens=least_tokens,
            gives_cache_back=takes_worker,
            weights=json.dumps(held_by, sort_keys=True) if lends_weights else None,
        )

    def seat(self, setup: Setup, needs: Needs, share: GpuShare, weights: Path | None) -> Seat:
        args = setup.args | _ANY_FREE_MEMORY | {_CACHE_FLAG: setup.args.get(_CACHE_FLAG) or share.cache_bytes}
        if not share.gives_cache_back:
            return Seat(replace(setup, args=args), {})
        args["--worker-cls"] = "attnsweep_worker.Worker"
        speculation, shows = setup.speculation, {}
        env = _finding_our_modules(setup) | {FIRST_IMPORT: "attnsweep_frontend"}
        if weights:
            own_format = setup.args.get("--load-format") or ("dummy" if is_shape(setup.model) else "auto")
            shows["load_format"] = Evidence(str(own_format), "the command that loaded the shared weights")
            # Any wait for them is bounded by `timeouts.start`.
            found_at = {"socket_dir": str(weights), "fallback": False, "state_timeout_s": 86400}
            args |= {"--load-format": "ipc_cache", "--model-loader-extra-config": found_at}
            if _DTYPE_FLAG not in _weight_flags(setup, needs):
                env["ATTNSWEEP_HELD_CACHE_DTYPE"] = "auto"
            if speculation and not speculation.method.startswith("ngram"):
                own = {"draft_load_config": {"load_format": own_format}}
                speculation = replace(speculation, extra=own | speculation.extra)
        return Seat(replace(setup, args=args, speculation=speculation), env, shows)

    def weights_command(self, setup: Setup, needs: Needs, folder: Path, port: int) -> list[str]:
        flags = _weight_flags(setup, needs) | {
            "--model": model_location(setup.model),
            "--enforce-eager": True,
            "--enable-flashinfer-autotune": False,
            "--weight-cache-socket-dir": str(folder),
            "--weight-cache-master-port": port,
        }
        return [setup.executable or "vllm", "preload", *flag_words(flags)]

    def weights_env(self, setup: Setup) -> dict[str, str]:
        return _finding_our_modules(setup) | {FIRST_IMPORT: "attnsweep_holder"}

    def park(self, target: Target) -> None:
        target.call("/sleep?level=0", {}, _CALL_S)
        target.call("/release_kv_cache_memory", {}, _CALL_S)

    def wake(self, target: Target) -> None:
        if b"sleeping" in target.call("/wake_up", {}, _CALL_S):
            raise CallError("it is still asleep")


def _gives(setup: Setup, flags: re.Pattern[str]) -> bool:
    return any(flags.fullmatch(flag) and value for flag, value in setup.args.items())


def _finding_our_modules(setup: Setup) -> dict[str, str]:
    inherited = (setup.env if setup.image else dict(os.environ) | setup.env).get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [inherited, str(_IN_SERVER)]))}


def _weight_flags(setup: Setup, needs: Needs) -> dict[str, Any]:
    flags = {flag: v for flag, v in serve_flags(setup, needs).items() if _SHAPES_WEIGHTS.fullmatch(flag)}
    config = checkpoint.config(setup)
    is_plain = config.get("model_type") in _PLAIN_MODELS and not config.get("quantization_config")
    is_changed = flags.keys() & {"--hf-overrides", "--trust-remote-code"}
    if is_plain and not is_changed and flags.get(_DTYPE_FLAG) in _PLAIN_CACHES:
        del flags[_DTYPE_FLAG]
    return flags


STARTING = Starting(
    warm_imports=starting.WARM_IMPORTS,
    warm_env=starting.warm_env(),
    compile_cache=starting.compile_cache,
    sharing=Sharing(),
    lending=Sharing(),
)
