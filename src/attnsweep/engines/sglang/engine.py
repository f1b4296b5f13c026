"""A cell as an `sglang serve` command line."""

import dataclasses
import itertools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.client.pipes import NEW_SALT
from attnsweep.client.target import CallError, Target
from attnsweep.engines import checkpoint, wrapping
from attnsweep.engines.base import HOST, Axis, Command, Engine, Say, flag_words, refuse_flags
from attnsweep.engines.memory import number_of
from attnsweep.engines.names import BACKEND_ALIASES, DTYPE_ALIASES
from attnsweep.engines.parts import ConfigFile, Needs, Probing, Profiler, Wrapped
from attnsweep.engines.sglang import command_line, names, sizing
from attnsweep.engines.sglang import profiler as sglang_profiler
from attnsweep.engines.sglang.command_line import BACKEND_FLAGS, CONFIG_FLAG, MODEL_FLAG, config_flags, folded
from attnsweep.engines.sglang.decoder import DECODER
from attnsweep.engines.sglang.deployed import DEPLOYING
from attnsweep.engines.sglang.evidence import EVIDENCE, asked_by_flags
from attnsweep.engines.sglang.flags import (
    GRAPH_FLAGS,
    SIMULATED_LENGTH,
    SPECULATION_FLAGS,
    serve_flags,
    speculation_env,
)
from attnsweep.engines.sglang.host import BUILDS, HOST_NEEDS, IMAGED, PACKAGE
from attnsweep.engines.sglang.sharing import STARTING
from attnsweep.engines.toolchain import with_tools_beside
from attnsweep.models.shapes import is_shape, model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.suite import Setup

_IN_SERVER = Path(__file__).with_name("in_server")
_AXIS_FLAGS = {
    "attention": BACKEND_FLAGS,
    "kv_cache": ("--kv-cache-dtype",),
    "cuda_graphs": (
        *GRAPH_FLAGS["off"],
        *("--disable-cuda-graph", "--cuda-graph-backend-decode", "--cuda-graph-backend-prefill"),
    ),
    "weights": ("--quantization",),
}
_OWN_FLAGS = dict.fromkeys(("--host", "--port", "--served-model-name"), "attnsweep") | {
    MODEL_FLAG: "`model:`"
}
_UNDER_A_SWEEP = {
    "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",  # or each look at /health takes a second
    # Or a server that has crashed or is stopped lingers for a minute while it looks healthy.
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
}
# By default it logs no compilation of under a second, though each one stalls every running request.
_LOGGING_ENV = {"SGLANG_TRITON_SLOW_COMPILE_THRESHOLD_SECS": "0"}
_FLUSH_S = 20


def _owners(setup: Setup) -> dict[str, str]:
    owners = {flag: f"the {axis} axis" for axis in setup.options for flag in _AXIS_FLAGS[axis]}
    return (
        _OWN_FLAGS
        | owners
        | dict.fromkeys(SPECULATION_FLAGS if setup.speculation else (), "the speculation axis")
    )


def _with_config(setup: Setup, settings: dict[str, Any]) -> Setup:
    """A flag replaces the file's value. So do an axis and attnsweep's own flags."""
    flags = {flag: value for flag, value in config_flags(settings).items() if flag not in _owners(setup)}
    return replace(setup, args=folded(flags | setup.args | {CONFIG_FLAG: None}))


def _plainest(setup: Setup) -> Setup:
    args = {
        k: v for k, v in setup.args.items() if k != "--kv-cache-dtype" and not k.startswith("--speculative-")
    }
    env = {name: value for name, value in setup.env.items() if name != SIMULATED_LENGTH}
    return replace(setup, options=checkpoint.plain_options(setup), speculation=None, args=args, env=env)


class Sglang(Engine):
    name = "sglang"
    axes: ClassVar = {
        "attention": Axis(names.BACKENDS, BACKEND_ALIASES, open=True, catches_typos=True),
        "kv_cache": Axis(names.KV_CACHES, DTYPE_ALIASES, open=True, catches_typos=True),
        "cuda_graphs": Axis(list(GRAPH_FLAGS)),
        "weights": Axis(["bf16", "fp8"], DTYPE_ALIASES, open=True, catches_typos=True),
    }
    speculation_methods: ClassVar = names.SPECULATION_METHODS
    takes_other_methods = True
    speculation_flags = SPECULATION_FLAGS
    drafts_from_requests = ("ngram",)
    takes_token_ids = True
    uncached_body: ClassVar = {"cache_salt": NEW_SALT}
    serving_flags = (
        r"--(.*p-size|dist-.*|nnodes|node-rank|enable-dp-.*|trust-remote-code|quantization.*|.*dtype|.*revision"
        r"|(skip-)?tokenizer.*|json-model-.*|load-format|model-.*|download-dir|device|context-length|page-size"
        r"|mem-fraction-static|.*offload.*|.*lora.*|api-key|chat-template|.*-parser)"
    )
    context_flag = "--context-length"

    evidence = EVIDENCE
    sizing = sizing.SIZING
    starting = STARTING
    # A prompt's first chunk may never read the cache, so its log-probabilities would hide an FP8 one.
    probing = Probing(plainest=_plainest, decoder=DECODER, scores_prompts=False)
    host = HOST_NEEDS
    builds, imaged = BUILDS, IMAGED
    profiler: Profiler = sglang_profiler
    deploying = DEPLOYING
    config_file = ConfigFile(CONFIG_FLAG, _with_config)

    def resolve(self, setup: Setup) -> Setup:
        if setup.command:
            raise UserError("`command:` is for `engine: command`.")
        setup = replace(setup, args=folded(setup.args))
        refuse_flags(setup, _owners(setup))
        checkpoint.refuse_weightless_draft(setup, self.dummy_weights(setup))
        return setup

    def install(self, setup: Setup, say: Say) -> Setup:
        if setup.image:
            return setup
        if not (executable := PACKAGE.find(setup.executable)):
            raise UserError(
                f"can't find or run '{setup.executable or PACKAGE.name}'. Give a `version`, such as "
                "0.5.23, or another environment's sglang as `executable`."
            )
        return replace(setup, executable=executable, env=with_tools_beside(executable, setup.env))

    def command(self, setup: Setup, needs: Needs, port: int) -> Command:
        own = {"--host": HOST, "--port": port, "--served-model-name": self.served_name(setup)}
        # The type spares it a look at the hub. Without the others it shows no counters.
        own |= {"--model-type": "llm", "--enable-metrics": True, "--enable-cache-report": True}
        words = flag_words({MODEL_FLAG: model_location(setup.model)} | own | serve_flags(setup, needs))
        inherited = (setup.env if setup.image else dict(os.environ) | setup.env).get("PYTHONPATH")
        path = os.pathsep.join(filter(None, [inherited, str(_IN_SERVER)]))
        env = _UNDER_A_SWEEP | _LOGGING_ENV | speculation_env(setup)
        return Command(
            [setup.executable or PACKAGE.name, "serve", *words], env | setup.env | {"PYTHONPATH": path}
        )

    def plain_command(self, setup: Setup, launched: Command, without: Collection[str] = ()) -> str:
        plain = checkpoint.for_serving(setup, without)
        flags = serve_flags(plain, Needs(0, 0, True, True))
        # The dtypes depend on the other cells and on the checkpoint, so they are taken as launched.
        ran = dict(itertools.pairwise(launched.argv))
        flags |= {flag: ran.get(flag) for flag in ("--dtype", "--kv-cache-dtype")}
        if self.dummy_weights(setup):
            flags["--load-format"] = None
        if "--speculative-algorithm" not in flags and "--max-running-requests" not in plain.args:
            flags["--max-running-requests"] = None
        env = speculation_env(plain) | {name: v for name, v in setup.env.items() if name != SIMULATED_LENGTH}
        words = flag_words({MODEL_FLAG: plain.model} | flags)
        return Command([setup.executable or PACKAGE.name, "serve", *words], env).shell_line()

    def within(self, setup: Setup, command: Command) -> Wrapped | None:
        if (words := wrapping.arguments_within(command.argv, command_line.find_start)) is None:
            return None
        setup = replace(setup, args=wrapping.plainly_given(command_line.read_arguments(words)[0]))
        asked, context = asked_by_flags(setup.args), sizing.given_context(setup)
        found = wrapping.wrapped(setup, self.sizing, asked, context, self.api_key(setup))
        return dataclasses.replace(found, env=_LOGGING_ENV)

    def tokenizer(self, setup: Setup) -> Tokenizer:
        return checkpoint.tokenizer(setup, "--tokenizer-path")

    def dummy_weights(self, setup: Setup) -> bool:
        return is_shape(setup.model) or setup.args.get("--load-format") == "dummy"

    def simulated_acceptance(self, setup: Setup) -> float | None:
        """Its variable counts too, even one that the server only inherits."""
        if not (setup.speculation or setup.args.get("--speculative-algorithm")):
            return None
        env = dict(os.environ) | speculation_env(setup) | setup.env
        return number_of(env.get(SIMULATED_LENGTH)) or None

    def clear_cache(self, target: Target) -> bool:
        """Its n-gram drafter forgets too."""
        try:
            target.call(f"/flush_cache?timeout={_FLUSH_S}", {}, timeout_s=_FLUSH_S + 10)
        except CallError:
            return False
        return True
