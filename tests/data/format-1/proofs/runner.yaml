name: proofs
model: healthy
matrix:
  model:
  - healthy
  - bad-scales
  attention:
  - flash_attn
  - flashinfer
  kv_cache:
  - bf16
  - fp8
  - fp8_e5m2
  speculation:
  - 'off'
  - ngram
args:
  max-num-seqs: 16
  max-num-batched-tokens: 2048
  kv-cache-memory-bytes: 268435456
  compilation-config.cudagraph_mode: FULL_AND_PIECEWISE
workloads:
  text:
    dataset: text
    input_len: 896
    output_len: 64
    concurrency: 4
launches: 1
checks:
  reference:
    model: healthy
