"""A cell's axes and arguments as the flags and variables of `sglang serve`."""

import contextlib
from typing import Any

from attnsweep.base.errors import UserError
from attnsweep.engines import checkpoint
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.engines.parts import Needs
from attnsweep.engines.sglang import names
from attnsweep.engines.sglang.command_line import BACKEND_FLAGS, folded, spoken
from attnsweep.models.shapes import is_shape, model_location
from attnsweep.schema.suite import Setup, Speculation

OVERRIDES_FLAG = "--json-model-override-args"
SIMULATED_LENGTH = "SGLANG_SIMULATE_ACC_LEN"
MOST_REQUESTS = 1024  # vLLM's on an H100. SGLang's own is 48 with speculation, and thousands without.
SET_BY_SWEEPS = {
    "--context-length": "cuts the context to fit its workloads",
    "--disable-radix-cache": "turns the prefix cache off",
    "--max-running-requests": f"lets {MOST_REQUESTS:,} requests run at once",
}
# Naming prefill's backend would stop SGLang from dropping those graphs for a model that can't have them.
# There is no `piecewise`: it takes `--cuda-graph-backend-decode breakable`, but dies as it captures them.
GRAPH_FLAGS: dict[str, dict[str, Any]] = {
    "on": {},
    "off": {"--disable-decode-cuda-graph": True, "--disable-prefill-cuda-graph": True},
}
SPECULATION_FLAGS = tuple(
    f"--speculative-{name}"
    for name in ("algorithm", "draft-model-path", "num-steps", "eagle-topk", "num-draft-tokens")
)
_RESERVED_TOKENS = 16  # it keeps a few tokens of the context to itself, and cuts a reply short without a word


def serve_flags(setup: Setup, needs: Needs) -> dict[str, Any]:
    options = setup.options
    flags: dict[str, Any] = {
        "--context-length": _context(setup, needs.context) if needs.context else None,
        "--disable-radix-cache": not needs.prefix_cache,
        "--max-running-requests": MOST_REQUESTS,
        "--load-format": "dummy" if is_shape(setup.model) else None,
    }
    cache, flags["--dtype"] = checkpoint.dtypes(setup, needs)
    if "attention" in options:
        flags["--attention-backend"] = names.backend_flag(options["attention"])
    if cache:
        # Given any dtype by name, SGLang hands FlashAttention 4 a quantised model's FP8 scales, and it dies.
        is_left_unnamed = cache == "bf16" and "fa4" in map((flags | setup.args).get, BACKEND_FLAGS)
        flags["--kv-cache-dtype"] = "auto" if is_left_unnamed else names.cache_flag(cache)
    if options.get("weights", "bf16") != "bf16":
        flags["--quantization"] = options["weights"]
    flags |= GRAPH_FLAGS[options.get("cuda_graphs", "on")]
    if setup.speculation:
        flags |= _speculation_flags(setup.speculation)
    flags |= {flag: value for flag, value in setup.args.items() if value is not None}
    return spoken({flag: v for flag, v in flags.items() if flag not in SET_BY_SWEEPS or v != LEFT_TO_ENGINE})


def speculation_env(setup: Setup) -> dict[str, str]:
    speculation, env = setup.speculation, {}
    if speculation and speculation.acceptance_length:
        env[SIMULATED_LENGTH] = str(speculation.acceptance_length)
    if speculation and speculation.model:  # a head's config often claims less context than its target's
        env["SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"] = "1"
    return env


def _context(setup: Setup, tokens: int) -> int:
    with contextlib.suppress(UserError):  # the server will say what is wrong with the model
        if most := checkpoint.own_context(setup, OVERRIDES_FLAG):
            return max(tokens, min(tokens + _RESERVED_TOKENS, most))
    return tokens


def _speculation_flags(speculation: Speculation) -> dict[str, Any]:
    """A chain of drafts, where SGLang's own choice is a tree. Its count has the token that they follow."""
    flags: dict[str, Any] = {
        "algorithm": names.algorithm(speculation.method),
        "num-draft-tokens": speculation.tokens + 1,
    }
    if speculation.method == "ngram":
        flags["ngram-max-bfs-breadth"] = 1
    else:
        flags |= {"num-steps": speculation.tokens, "eagle-topk": 1}
    if speculation.model:
        flags["draft-model-path"] = model_location(speculation.model)
    extra = {"draft-model-revision" if key == "revision" else key: v for key, v in speculation.extra.items()}
    return folded({f"--speculative-{name}": value for name, value in (flags | extra).items()})
