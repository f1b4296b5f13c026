name: frontier
description: Throughput against each user's speed, under FlashAttention 3 and 4 and
  FlashInfer, with an FP8 cache.
engine: vllm
model: shape:llama-3.1-8b
matrix:
  attention:
  - flash_attn3
  - flash_attn4
  - flashinfer
  kv_cache: fp8
workloads:
  chat:
    dataset: text
    input_len: 1024
    output_len: 128
    concurrency:
    - 1
    - 8
    - 32
    - 128
    - 256
    requests:
    - 8
    - 8
    - 16
    - 32
    - 64
launches: 3
profile: true
