name: agents
description: Agents whose contexts grow from 10k to 54k tokens, under both backends
  with a bf16 and an FP8 cache. On an 80 GB card, 12 of them fit either cache, and
  24 fit only FP8's.
engine: vllm
model: shape:llama-3.1-8b
matrix:
  attention:
  - flash_attn
  - flashinfer
  kv_cache:
  - bf16
  - fp8
args:
  max-num-seqs: 32
workloads:
  agent:
    dataset: agent
    system_len: 8000
    turns: 24
    input_len: 1800
    output_len: 128
    think_time:
      min: 1s
      max: 3s
    concurrency:
    - 12
    - 24
    requests: 3
    steady: true
launches: 3
profile: true
