"""Forced decoding. attnsweep's plugin replaces each token after sampling, or as drafts are verified."""

import secrets
from typing import Any

from attnsweep.client.target import Target
from attnsweep.engines.logprobs import step_of
from attnsweep.engines.parts import Decoder, Decoding
from attnsweep.engines.sglang.in_server.attnsweep_plugin import FORCED
from attnsweep.schema.accuracy import Step


def _decode(target: Target, asked: Decoding) -> list[Step]:
    choice: dict[str, Any] = (
        {"temperature": 1, "top_p": 1, "top_k": -1, "sampling_seed": asked.seed}
        if asked.tokens is None
        else {"temperature": 0, "custom_params": {FORCED: asked.tokens}}
    )
    body = {
        "input_ids": asked.prompt,
        # Nothing is read from a prefix cache, and no later window can gain by what is left in one.
        "cache_salt": secrets.token_hex(16),
        "sampling_params": {"max_new_tokens": asked.length, "ignore_eos": True} | choice,
        "return_logprob": True,
        "top_logprobs_num": asked.top,
    }
    said = target.call_json("/generate", body, asked.timeout_s)["meta_info"]
    return [
        step_of(str(token), logprob, {str(each): value for value, each, _ in top})
        for (logprob, token, _), top in zip(
            said["output_token_logprobs"], said["output_top_logprobs"], strict=True
        )
    ]


DECODER = Decoder(decode=_decode)
