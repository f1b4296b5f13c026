"""The config and the tokenizer that a server loads, at the revisions that its flags name."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.base.shell import checkpoint_mark
from attnsweep.engines.names import SIXTEEN_BITS, dtype
from attnsweep.engines.parts import Needs
from attnsweep.models import hub
from attnsweep.models.dimensions import Dimensions, config_of, dimensions_of
from attnsweep.models.shapes import checkpoint_of, is_shape, model_location, shape_config
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.suite import Setup, Speculation

CONFIG_FLAGS = ("--hf-config-path", "--revision")


def config(setup: Setup) -> dict[str, Any]:
    source = setup.model if is_shape(setup.model) else setup.args.get("--hf-config-path", setup.model)
    return config_of(str(source), _text(setup.args.get("--revision")))


def size(setup: Setup) -> Dimensions:
    return dimensions_of(config(setup), setup.model)


def draft_config(speculation: Speculation) -> dict[str, Any]:
    return config_of(speculation.model or "", _text(speculation.extra.get("revision")))


def tokenizer(setup: Setup, flag: str = "--tokenizer") -> Tokenizer:
    revision = setup.args.get("--tokenizer-revision") or setup.args.get("--revision")
    return Tokenizer(model_location(str(setup.args.get(flag) or setup.model)), revision=_text(revision))


def own_context(setup: Setup, overrides_flag: str) -> int | None:
    """The model's, unless that flag may have changed it."""
    if is_shape(setup.model):
        return int(shape_config(setup.model)["max_position_embeddings"])
    return None if overrides_flag in setup.args else hub.config_context_limit(config(setup))


def dtypes(setup: Setup, needs: Needs) -> tuple[str, str | None]:
    """The cache's, if an axis names it, and the one to compute in: a 16-bit cache must be of the model's."""
    cache = setup.options.get("kv_cache", "")
    if cache == "bf16" and not needs.bf16:
        # No cell asks for bf16, so this is a reference, which should compute as its cells do.
        cache = _own_sixteen_bits(setup)
    return cache, SIXTEEN_BITS.get(cache, "bfloat16" if needs.bf16 else None)


def plain_options(setup: Setup) -> dict[str, str]:
    """The values on its axes, with 16-bit weights and a 16-bit cache."""
    plain = {"weights": "bf16"} if "weights" in setup.options else {}
    if setup.options.get("kv_cache", "bf16") not in SIXTEEN_BITS or "--kv-cache-dtype" in setup.args:
        plain["kv_cache"] = {"f16": "f16", "f32": "auto"}.get(dtype(str(setup.args.get("--dtype"))), "bf16")
    return setup.options | plain


def refuse_weightless_draft(setup: Setup, dummy_weights: bool) -> None:
    if setup.speculation and is_shape(setup.speculation.model or "") and not dummy_weights:
        raise UserError(
            "a built-in shape has no weights, so it can draft only for a model with dummy weights."
        )


def for_serving(setup: Setup, without: Collection[str]) -> Setup:
    """With real acceptance, and a mark where a shape stood, since a report must not need its config."""

    def real(variable: str, model: str) -> str:
        return checkpoint_mark(variable, checkpoint_of(model)) if is_shape(model) else model

    speculation = setup.speculation and replace(setup.speculation, acceptance_length=None, forced=False)
    if speculation and speculation.model:
        speculation = replace(speculation, model=real("DRAFT_MODEL", speculation.model))
    args = {flag: value for flag, value in setup.args.items() if flag not in without}
    return replace(setup, model=real("MODEL", setup.model), args=args, speculation=speculation or None)


def _own_sixteen_bits(setup: Setup) -> str:
    if (given := dtype(str(setup.args.get("--dtype")))) in SIXTEEN_BITS:
        return given
    try:
        given_config = config(setup)
    except UserError:  # the server will say what is wrong with the model
        return "bf16"
    merged = (given_config.get("text_config") or {}) | given_config
    return "f16" if (merged.get("dtype") or merged.get("torch_dtype")) == "float16" else "bf16"


def _text(revision: object) -> str | None:
    """YAML reads a tag such as 2 as a number."""
    return None if revision is None else str(revision)
