name: speculation
description: N-gram, a draft model and EAGLE-3 against no speculation, under both
  backends.
engine: vllm
model: shape:llama-3.1-8b
matrix:
  attention:
  - flash_attn
  - flashinfer
  kv_cache: fp8
  speculation:
  - false
  - method: ngram
    tokens: 3
  - method: draft_model
    model: shape:llama-3.2-1b
    tokens: 3
  - method: eagle3
    model: shape:llama-3.1-8b-eagle3
    tokens: 3
args:
  max-num-seqs: 64
workloads:
  text:
    dataset: text
    input_len: 1024
    output_len: 128
    concurrency:
    - 1
    - 32
    requests:
    - 8
    - 16
  edit:
    dataset: edit
    input_len: 1024
    output_len: 128
    concurrency: 32
    requests: 16
launches: 3
profile: true
