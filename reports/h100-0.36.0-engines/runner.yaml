name: engines
description: FlashAttention against FlashInfer with an FP8 cache, under vLLM and under
  SGLang.
model: shape:llama-3.1-8b
matrix:
  engine:
    vllm:
      args:
        max-num-seqs: 64
    sglang:
      args:
        max-running-requests: 64
  attention:
  - flash_attn
  - flashinfer
  kv_cache: fp8
workloads:
  chat:
    dataset: text
    input_len: 1024
    output_len: 128
    concurrency:
    - 1
    - 32
    requests:
    - 2
    - 32
launches: 3
profile: true
