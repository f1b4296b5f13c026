name: releases
description: One release of vLLM against the one before it, under both backends with
  an FP8 cache.
model: shape:llama-3.1-8b
matrix:
  version:
    0.35.0:
      executable: vllm-0.35.0
    0.36.0: {}
  attention:
  - flash_attn
  - flashinfer
  kv_cache: fp8
  cuda_graphs:
  - true
  - false
exclude:
  attention: flashinfer
  cuda_graphs: false
args:
  max-num-seqs: 64
workloads:
  chat:
    dataset: random
    input_len: 1024
    output_len: 128
    concurrency: 32
    requests: 32
launches: 3
profile: true
gate:
  axis: version
  confirm: false
