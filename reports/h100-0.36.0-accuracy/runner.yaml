name: fp8-accuracy
description: What an FP8 cache does to a trained model's output, under FlashAttention
  3 and 4 and FlashInfer.
engine: vllm
model: HuggingFaceTB/SmolLM2-135M-Instruct
matrix:
  attention:
  - flash_attn3
  - flash_attn4
  - flashinfer
  kv_cache: fp8
args:
  max-num-seqs: 32
  kv-cache-memory-bytes: 8589934592
workloads:
  short:
    dataset: text
    input_len: 512
    output_len: 64
    concurrency: 8
    requests: 8
  long:
    dataset: text
    input_len: 6000
    output_len: 64
    concurrency: 8
    requests: 8
launches: 3
accuracy:
  prompts: 16
  long_prompts: 48
