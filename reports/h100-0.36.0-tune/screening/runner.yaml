name: tune
description: What to deploy for short chat turns, of 12 cells. The first is what is
  deployed now.
engine: vllm
model: shape:llama-3.1-8b
matrix:
  attention:
  - auto
  - flashinfer
  kv_cache:
  - auto
  - fp8
  --max-num-seqs:
  - 16
  - 32
  - 128
workloads:
  chat:
    dataset: random
    input_len: 512
    output_len: 64
    duration: 8s
    limits:
      p99_ttft_ms: 500
      p99_tpot_ms: 30
    demand: 150
gpu_price: 2.5
