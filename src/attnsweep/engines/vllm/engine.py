"""A cell as a `vllm serve` command line."""

import itertools
import time
from collections.abc import Collection
from typing import Any, ClassVar

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.client.pipes import NEW_SALT
from attnsweep.client.target import CallError, Target
from attnsweep.engines import checkpoint
from attnsweep.engines.base import HOST, Axis, Command, Engine, Say, flag_words, refuse_flags
from attnsweep.engines.names import BACKEND_ALIASES, DTYPE_ALIASES
from attnsweep.engines.parts import (
    ConfigFile,
    Needs,
    Probing,
    Profiler,
    Wrapped,
)
from attnsweep.engines.toolchain import with_tools_beside
from attnsweep.engines.vllm import costs, names, replay, wrapped
from attnsweep.engines.vllm import profiler as vllm_profiler
from attnsweep.engines.vllm.builds import BUILDS, IMAGED
from attnsweep.engines.vllm.command_line import CONFIG_FLAG, config_flags
from attnsweep.engines.vllm.decoder import DECODER
from attnsweep.engines.vllm.deployed import DEPLOYING
from attnsweep.engines.vllm.evidence import EVIDENCE
from attnsweep.engines.vllm.flags import (
    GRAPH_MODES,
    LOGGING_ENV,
    ROUTES_ENV,
    SPECULATION_FLAGS,
    serve_flags,
)
from attnsweep.engines.vllm.host import HOST_NEEDS, find_vllm, installed_release
from attnsweep.engines.vllm.mistakes import mistakes_in
from attnsweep.engines.vllm.sharing import STARTING
from attnsweep.engines.vllm.spelling import canonical, folded
from attnsweep.engines.vllm.starting import build_cache_env, image_cache_env, shared_cache_env
from attnsweep.models.shapes import is_shape, model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.evidence import FLASH_ATTN_VERSION, PINNED_FLASH_ATTN
from attnsweep.schema.suite import Setup

_AXIS_FLAGS = {
    "attention": ("--attention-backend",),
    "kv_cache": ("--kv-cache-dtype",),
    "cuda_graphs": ("--enforce-eager",),
    "weights": ("--quantization",),
}
_OWN_FLAGS = dict.fromkeys(("--host", "--port", "--uds", "--served-model-name"), "attnsweep") | {
    "--model": "`model:`"
}
_OLDEST_WITH_VERBOSE_MONITOR = (0, 35)


def _owners(setup: Setup) -> dict[str, str]:
    owners = {flag: f"the {axis} axis" for axis in setup.options for flag in _AXIS_FLAGS[axis]}
    return owners | (dict.fromkeys(SPECULATION_FLAGS, "the speculation axis") if setup.speculation else {})


def _with_config(setup: Setup, settings: dict[str, Any]) -> Setup:
    """As in vLLM, a flag replaces the file's whole value. So do an axis and attnsweep's own flags."""
    taken = {*_OWN_FLAGS, *_owners(setup), *(canonical(flag) for flag, v in setup.args.items() if v is None)}
    flags = {
        flag: value
        for flag, value in config_flags(settings).items()
        if flag not in taken and not flag.startswith("--ssl-")
    }
    given = folded({flag: value for flag, value in setup.args.items() if flag != CONFIG_FLAG})
    return replace(setup, args=flags | given)


def _plainest(setup: Setup) -> Setup:
    args = {k: v for k, v in setup.args.items() if k not in ("--kv-cache-dtype", *SPECULATION_FLAGS)}
    return replace(setup, options=checkpoint.plain_options(setup), speculation=None, args=args)


class Vllm(Engine):
    name = "vllm"
    axes: ClassVar = {
        "attention": Axis(names.BACKENDS, BACKEND_ALIASES, open=True, catches_typos=True),
        "kv_cache": Axis(names.KV_CACHES, DTYPE_ALIASES, open=True, catches_typos=True),
        "cuda_graphs": Axis(list(GRAPH_MODES)),
        "weights": Axis(["bf16", "fp8"], DTYPE_ALIASES, open=True, catches_typos=True),
    }
    speculation_methods: ClassVar = names.SPECULATION_METHODS
    takes_other_methods = True
    speculation_flags = SPECULATION_FLAGS
    drafts_from_text = ("ngram", "ngram_gpu")  # suffix decoding also drafts from earlier requests
    takes_token_ids = True
    uncached_body: ClassVar = {"cache_salt": NEW_SALT}
    serving_flags = (
        r"--(.*-parallel.*|distributed-.*|nnodes|node-rank|master-.*|trust-remote-code|.*quantization.*|.*dtype.*"
        r"|.*revision|(skip-)?tokenizer.*|hf-.*|(config|load)-format|model-.*|download-dir|runner|convert"
        r"|max-model-len|gpu-memory-utilization|.*offload.*|block-size|language-model-only|limit-mm-.*"
        r"|.*lora.*|api-key|chat-template.*|.*-parser.*|enable-auto-tool-choice)"
    )
    context_flag = "--max-model-len"
    key_variable = "VLLM_API_KEY"

    evidence = EVIDENCE
    sizing = costs.SIZING
    starting = STARTING
    probing = Probing(plainest=_plainest, ids_body={"return_tokens_as_token_ids": True}, decoder=DECODER)
    host = HOST_NEEDS
    builds, imaged = BUILDS, IMAGED
    profiler: Profiler = vllm_profiler
    deploying = DEPLOYING
    config_file = ConfigFile(CONFIG_FLAG, _with_config)
    forcing = replay.FORCING

    def mistakes_in(self, setup: Setup) -> dict[str, str]:
        return mistakes_in(setup)

    def resolve(self, setup: Setup) -> Setup:
        if setup.command:
            raise UserError("`command:` is for `engine: command`.")
        setup = replace(setup, args=folded(setup.args))
        refuse_flags(setup, _OWN_FLAGS | _owners(setup))
        if "cuda_graphs" in setup.options and "cudagraph_mode" in setup.args.get("--compilation-config", {}):
            raise UserError("cudagraph_mode can't be given here: the cuda_graphs axis sets it.")
        pinned = setup.options.get("attention") in PINNED_FLASH_ATTN
        if pinned and FLASH_ATTN_VERSION in setup.args.get("--attention-config", {}):
            raise UserError(f"{FLASH_ATTN_VERSION} can't be given here: the attention axis sets it.")
        checkpoint.refuse_weightless_draft(setup, self.dummy_weights(setup))
        return setup

    def install(self, setup: Setup, say: Say) -> Setup:
        if setup.image and setup.build:
            return replace(
                setup, env=setup.env | image_cache_env(setup.env, setup.build.identity["image id"])
            )
        if not (executable := find_vllm(setup.executable)):
            raise UserError(
                f"can't find or run '{setup.executable or 'vllm'}'. Install the `gpu` extra, or give a "
                "`version`, or another environment's vllm as `executable`. "
                "With no GPU, try the `cpu` runner."
            )
        return replace(setup, executable=executable, env=with_tools_beside(executable, setup.env))

    def command(self, setup: Setup, needs: Needs, port: int) -> Command:
        flags = {"--host": HOST, "--port": port, "--served-model-name": self.served_name(setup)}
        if installed_release(setup) >= _OLDEST_WITH_VERBOSE_MONITOR:
            # Or it logs only a kernel's first compilation, and not those for other shapes.
            flags["--jit-monitor-verbose"] = True
        env = ROUTES_ENV | LOGGING_ENV | shared_cache_env(setup.env) | build_cache_env(setup)
        words = flag_words(flags | serve_flags(setup, needs))
        return Command(
            [setup.executable or "vllm", "serve", model_location(setup.model), *words], env | setup.env
        )

    def plain_command(self, setup: Setup, launched: Command, without: Collection[str] = ()) -> str:
        plain = checkpoint.for_serving(setup, without)
        flags = serve_flags(plain, Needs(0, 0, False, True))
        # The dtypes depend on the other cells and on the checkpoint, so they are taken as launched.
        ran = dict(itertools.pairwise(launched.argv))
        flags |= {flag: ran.get(flag) for flag in ("--dtype", "--kv-cache-dtype")}
        implied = {"--max-model-len", "--enable-prefix-caching"}
        if is_shape(setup.model) and flags["--dtype"] == "bfloat16":
            implied.add("--dtype")
        for_measuring = implied - plain.args.keys() | (
            {"--load-format"} if self.dummy_weights(setup) else set()
        )
        words = flag_words({flag: value for flag, value in flags.items() if flag not in for_measuring})
        return Command([setup.executable or "vllm", "serve", plain.model, *words], setup.env).shell_line()

    def within(self, setup: Setup, command: Command) -> Wrapped | None:
        setup = replace(setup, args=wrapped.flags_in(command.argv))
        return wrapped.read(setup, command, self.api_key(setup)) if setup.args else None

    def tokenizer(self, setup: Setup) -> Tokenizer:
        return checkpoint.tokenizer(setup)

    def dummy_weights(self, setup: Setup) -> bool:
        return is_shape(setup.model) or setup.args.get("--load-format") == "dummy"

    def simulated_acceptance(self, setup: Setup) -> float | None:
        config = setup.speculation.extra if setup.speculation else setup.args.get("--speculative-config")
        if not isinstance(config, dict) or config.get("rejection_sample_method") != "synthetic":
            return super().simulated_acceptance(setup)
        by_rates = 1 + sum(config.get("synthetic_acceptance_rates") or [])
        return float(
            config.get("synthetic_acceptance_length") or super().simulated_acceptance(setup) or by_rates
        )

    def clear_cache(self, target: Target) -> bool:
        for _ in range(5):  # it answers 200 with success: false while blocks are still held
            try:
                answer = target.call("/reset_prefix_cache", {}, timeout_s=30)
            except CallError:
                return False
            if b"false" not in answer:
                return True
            time.sleep(0.2)
        return False
