"""How SGLang words its life and its death, the errors that it may die of, and what to try for each."""

from attnsweep.logs import causes
from attnsweep.logs.causes import Cause
from attnsweep.logs.wordings import Wordings

_MORE_MEMORY = "Free the device, raise --mem-fraction-static if it is set, or use more cards."
_CAUSES = (
    Cause(
        "refused",
        r"FlashAttention v3 Backend requires SM",
        "FlashAttention 3 does not run on this GPU",
        "Use flash_attn4 or flashinfer.",
        unsupported=True,
    ),
    Cause(
        "refused",
        r"TRTLLM MHA backend for \w+ (?:requires|is only supported)|KV cache requires the FA4 backend"
        r"|--kv-cache-dtype \w+ is not supported on|Unsupported kv_cache_dtype"
        r"|Speculative decoding is currently not supported with|FP8 is only supported on SM100"
        r"|^AssertionError: (?:inputs must have the same dtype|q\.dtype \S+ != k\.dtype torch\.float8)"
        r"|FA4 on SM90 reads an \w+ KV cache only at|FA4 has no \w+ KV cache path",
        "The attention backend does not support this KV-cache dtype or configuration on this device",
        "Use another backend or dtype.",
        unsupported=True,
    ),
    Cause(
        "refused",
        r"^AssertionError: q_descale/k_descale/v_descale are only supported for FP8 inputs",
        "FlashAttention 4 was given the scales of an FP8 KV cache with a 16-bit one",
        "Leave --kv-cache-dtype unset.",
        unsupported=True,
    ),
    Cause(
        "refused",
        r"^TypeError: Unsupported BCG output type: .*LogitsProcessorOutput",
        "SGLang can't capture decode steps as piecewise CUDA graphs, which it calls breakable",
        "Leave --cuda-graph-backend-decode unset.",
        unsupported=True,
    ),
    causes.NOT_OFFERED.worded(
        r"sglang serve: error: argument "
        r"--(?:kv-cache-dtype|attention-backend|quantization|cuda-graph-backend-\w+)"
        r": invalid choice|Unknown speculative algorithm name"
    ),
    Cause(
        "context",
        r"is greater than the derived context_length.*To allow overriding",
        "The context is longer than the model's",
        "Shorten the prompts or `context`.",
    ),
    Cause(
        "out_of_memory",
        r"Not enough memory\. Please try to increase --mem-fraction|Loaded weights leave no GPU memory",
        "The weights leave no room for a KV cache",
        _MORE_MEMORY,
    ),
    Cause(
        "out_of_memory", r"The memory capacity is unbalanced", "Another process holds some GPUs", _MORE_MEMORY
    ),
    causes.UNKNOWN_MODEL.worded(r"has no SGlang implementation and the Transformers"),
    Cause(
        "engine_timeout",
        r"^\w+ watchdog timeout \(",
        "A step took longer than SGLang allows",
        "If it is only slow, raise --watchdog-timeout.",
    ),
)

WORDINGS = Wordings(
    starting=r"server_args=|Load weight (?:begin|end)|Memory pool end|max_total_num_tokens=\d+"
    r"|Capture [\w ]+ graph (?:begin|end)",
    ready=r"The server is fired up and ready to roll",
    serving=r"^(?:Prefill|Decode) batch[.,]",
    signalled=r"SIGTERM received\. signum",
    first_words=r"\w+ hit an exception: |^\w+ watchdog timeout \(|Initialization failed\. warmup error"
    r'|/sglang", line \d+, in <module>|^usage: sglang serve',
    last_words=r"Received sigquit from a child process|SIGQUIT received\. signum|scheduler died during init"
    r"|Initialization failed\. Please see",
    aftermath=r"^EOFError",
    survivable=r"Ignore import error when loading|Failed to (?:apply hooks|(?:load|execute general) plugin)",
    causes=_CAUSES,
)
