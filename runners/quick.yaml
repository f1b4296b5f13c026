name: quick
description: FlashAttention against FlashInfer, with a bf16 and an FP8 cache.
engine: vllm
model: shape:llama-3.1-8b    # dummy weights, no download; needs a card of 24 GB or more
matrix:
  attention: [flash_attn, flashinfer]
  kv_cache: [bf16, fp8]
args:
  max-num-seqs: 64           # fewer graphs to capture
workloads:
  chat: {dataset: random, input_len: 1024, output_len: 256, concurrency: 32, requests: 16}
launches: 3
profile: on
