name: fp8-backends
description: FlashAttention against FlashInfer, over KV-cache dtype, speculation and CUDA graphs.
engine: vllm
model: shape:llama-3.1-8b    # or a hub id or folder, such as meta-llama/Llama-3.1-8B-Instruct
matrix:
  attention: [flash_attn, flashinfer]
  kv_cache: [bf16, fp8]
  speculation: [off, ngram]  # 3 draft tokens; with dummy weights, it decodes the workload's own text
  cuda_graphs: [on, off]
args:
  max-num-seqs: 64           # fewer graphs to capture
workloads:
  # Natural text, since random tokens would make a real model's acceptance meaningless.
  chat: {dataset: text, input_len: 1024, output_len: 256, concurrency: [1, 32], requests: [1, 8]}
  # FP8's gain grows with the context, so short prompts alone mislead.
  long: {dataset: text, input_len: 16384, output_len: 256, concurrency: 8, requests: 2}
launches: 3
profile: on
