"""A cell's axes and arguments as the flags of `vllm serve`."""

from pathlib import Path
from typing import Any

from attnsweep.engines import checkpoint
from attnsweep.engines.names import LEFT_TO_ENGINE, SIXTEEN_BITS
from attnsweep.engines.parts import Needs
from attnsweep.engines.vllm import names, replay
from attnsweep.models.shapes import is_shape, model_location
from attnsweep.schema.evidence import FLASH_ATTN_VERSION, PINNED_FLASH_ATTN
from attnsweep.schema.suite import Setup, Speculation

GRAPH_MODES = {"on": "FULL_AND_PIECEWISE", "off": "NONE", "piecewise": "PIECEWISE"}
SET_BY_SWEEPS = {
    "--max-model-len": "cuts the context to fit its workloads",
    "--enable-prefix-caching": "turns the prefix cache off",
}
SPECULATION_FLAGS = ("--speculative-config", "--spec-method", "--spec-model", "--spec-tokens")
# Newer releases name the backend only at DEBUG, so this raises that one logger.
LOGGING_ENV = {"VLLM_LOGGING_CONFIG_PATH": str(Path(__file__).with_name("logging.json"))}
ROUTES_ENV = {"VLLM_SERVER_DEV_MODE": "1"}  # /server_info and /reset_prefix_cache; safe on loopback only


def serve_flags(setup: Setup, needs: Needs) -> dict[str, Any]:
    options = setup.options
    flags: dict[str, Any] = {"--max-model-len": needs.context, "--enable-prefix-caching": needs.prefix_cache}
    if is_shape(setup.model):
        flags["--load-format"] = "dummy"
    cache, computed_in = checkpoint.dtypes(setup, needs)
    if computed_in:
        flags["--dtype"] = computed_in
    if "attention" in options:
        flags["--attention-backend"] = names.backend_flag(options["attention"])
    if cache:
        flags["--kv-cache-dtype"] = SIXTEEN_BITS.get(cache, cache)
    if options.get("weights", "bf16") != "bf16":
        flags["--quantization"] = options["weights"]
    flags |= {flag: value for flag, value in setup.args.items() if value is not None}
    flags = {flag: v for flag, v in flags.items() if flag not in SET_BY_SWEEPS or v != LEFT_TO_ENGINE}
    if "cuda_graphs" in options:  # --enforce-eager would turn torch.compile off too
        mode = GRAPH_MODES[options["cuda_graphs"]]
        flags["--compilation-config"] = flags.get("--compilation-config", {}) | {"cudagraph_mode": mode}
    if version := PINNED_FLASH_ATTN.get(options.get("attention", "")):  # a draft model inherits it
        flags["--attention-config"] = flags.get("--attention-config", {}) | {FLASH_ATTN_VERSION: int(version)}
    if setup.speculation:
        flags["--speculative-config"] = _speculative_config(
            setup.speculation, flags.get("--attention-backend")
        )
        if setup.speculation.forced:
            flags[replay.FLAG] = True
    return flags


def _speculative_config(speculation: Speculation, backend: str | None) -> dict[str, Any]:
    config: dict[str, Any] = {"method": speculation.method, "num_speculative_tokens": speculation.tokens}
    if speculation.method.startswith("ngram"):
        # A set acceptance applies only to steps that draft, so then even one matching token must do.
        config |= {"prompt_lookup_max": 4, "prompt_lookup_min": 1 if speculation.acceptance_length else 2}
    if speculation.model:
        config["model"] = model_location(speculation.model)
    if backend and names.drafts_with_attention(speculation.method):  # or the draft may pick its own
        config["attention_backend"] = backend
    if speculation.acceptance_length:
        config |= {
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": speculation.acceptance_length,
        }
    return config | speculation.extra
