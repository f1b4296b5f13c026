name: fp8-backends
description: FlashAttention against FlashInfer, over KV-cache dtype, speculation and
  CUDA graphs.
engine: vllm
model: shape:llama-3.1-8b
matrix:
  attention:
  - flash_attn
  - flashinfer
  kv_cache:
  - bf16
  - fp8
  speculation:
  - false
  - ngram
  cuda_graphs:
  - true
  - false
args:
  max-num-seqs: 64
workloads:
  chat:
    dataset: text
    input_len: 1024
    output_len: 256
    concurrency:
    - 1
    - 32
    requests:
    - 1
    - 8
  long:
    dataset: text
    input_len: 16384
    output_len: 256
    concurrency: 8
    requests: 2
launches: 3
profile: true
