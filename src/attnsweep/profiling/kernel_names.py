"""What a GPU kernel does, judged by the names that the engines and their libraries give."""

import re

from attnsweep.schema.profile import Category

_WRAPPER = re.compile(
    r"^(?:void |std::enable_if<.*?>::type |cutlass::(?:device_kernel|Kernel2?)<|(?:\w+::)?enable_sm\w+<)+"
)
# CuTe DSL, in which FlashAttention 4 is written, runs a module's path, a class and its arguments together.
_CUTE_DSL = re.compile(r"kernel_cutlass_\w*?(FlashAttention[A-Za-z0-9]*)_object_at_")
# The first match wins. Inductor names a kernel after every operation near it, so it goes first; and
# writing to the cache is not attention, though its kernels carry the backends' names.
_BY_NAME: list[tuple[Category, str]] = [
    ("matmul", r"^triton_tem_"),
    (
        "other",
        r"^triton_(poi|red|per|for)_|^mem(cpy|set)|and_cache|_cache_kernel|AppendPagedKV"
        r"|store_kv|kv_indices|cache_loc|kv_cache_tiled",
    ),
    (
        "communication",
        r"nccl|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce|multimem|nvshmem|deep_ep"
        r"|a2a|all_?to_?all|^ipc_",
    ),
    ("drafting", r"^_ngram_|^_suffix_|^eagle_|dflash|^_xpress_|^_update_draft_inputs|build_tree|tree_?mask"),
    (
        "moe",
        r"moe|expert|topk_?gating|grouped_topk|group(ed)?_?gemm|router_gemm|routing|expandInputRows"
        r"|_ep_(gather|scatter)|^batched_triton_kernel|^_?p?_matmul_ogs|^bmm_\w+_sm1\d\d",
    ),
    (
        "attention",
        r"^(pytorch_)?flash::|flash_?(attn|fwd|mla)|^kernel_m[hl]a|fmha|attention|attn|WithPagedKVCache"
        r"|With(Ragged)?KVCache|MergeState|mla_(decode|prefill|combine)|reduce_segments"
        r"|^_fwd_(grouped_|verify_)?kernel(_stage\d|_alibi)?$",
    ),
    (
        "matmul",
        r"nvjet|gemm|gemv|cublas|marlin|machete|scaled_mm|matmul|wvSplitK|^Cijk_|^_lora_(shrink|expand)",
    ),
    (
        "sampling",
        r"sampl(e|ing)(?!d_and_draft)|gumbel|topp|[sm]btopk|min_?p|softmax|argmax|rejection|penalt|logprob"
        r"|MaskLogits|RenormProb|radix_?sort|verify_?tree|simulated_accept"
        r"|^_(temperature|bias|ranks|bincount|bad_words)_kernel|grammar_bitmask|^_compute_(local|cumulative)",
    ),
    (
        "other",
        r"^at::|^at_cuda_detail::|^cub::|elementwise|norm|rotary|rope|_and_mul|activation|silu|gelu|quant"
        r"|fp[48]|block_table|slot_mapping|page_indices|^_(prepare|post_update|apply_write|expand_idx)"
        r"|^_combine_sampled|^_zero_kv|embedding|^softcap_|decode_metadata|^_small_copy|_position_kernel"
        r"|req_to_token",
    ),
]
# Some templates say what they do only in their arguments.
_BY_ARGUMENT: list[tuple[Category, str]] = [("moe", "GroupProblemShape"), ("sampling", "ArgMaxOps")]


def short_name(kernel: str) -> str:
    """Without its arguments, or a template that only launches it."""
    if compiled := _CUTE_DSL.match(kernel):
        return compiled[1]
    bare = _WRAPPER.sub("", kernel.replace("(anonymous namespace)::", ""))
    return re.split(r"[<(>]", bare)[0].strip() or kernel


def category_of(kernel: str) -> Category:
    name = short_name(kernel)
    found = [category for category, word in _BY_ARGUMENT if word in kernel]
    found += [category for category, pattern in _BY_NAME if re.search(pattern, name, re.IGNORECASE)]
    return found[0] if found else "unknown"
