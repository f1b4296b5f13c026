name: moe
description: FlashAttention against FlashInfer on a mixture of experts, with an FP8
  cache.
engine: vllm
model: shape:qwen3-30b-a3b
matrix:
  attention:
  - flash_attn
  - flashinfer
  kv_cache: fp8
args:
  max-num-seqs: 64
  moe-backend: triton
workloads:
  text:
    dataset: text
    input_len: 1024
    output_len: 256
    concurrency:
    - 1
    - 32
    requests:
    - 8
    - 96
    steady: true
launches: 3
profile: true
