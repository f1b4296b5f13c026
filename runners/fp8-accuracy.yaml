name: fp8-accuracy
description: What an FP8 cache does to a trained model's output, under FlashAttention 3 and 4 and FlashInfer.
engine: vllm
# Small, so that it takes minutes. Its drift says little of a larger model's: put in the one that you serve.
model: HuggingFaceTB/SmolLM2-135M-Instruct
matrix:
  attention: [flash_attn3, flash_attn4, flashinfer]
  kv_cache: fp8              # the reference, with a bf16 cache, is launched too
args:
  max-num-seqs: 32           # fewer graphs to capture
  kv-cache-memory-bytes: 8589934592    # 8 GiB, so that all the prompts that check accuracy fit at once
workloads:
  # Drift grows with the context, and is measured at each workload's length.
  short: {dataset: text, input_len: 512, output_len: 64, concurrency: 8, requests: 8}
  long: {dataset: text, input_len: 6000, output_len: 64, concurrency: 8, requests: 8}
launches: 3
accuracy: {prompts: 16, long_prompts: 48}    # drift after a long prompt varies much from one passage to the next
