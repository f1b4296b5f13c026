name: speculation
description: N-gram, a draft model and EAGLE under both backends, with real weights. The models are gated.
engine: vllm
model: meta-llama/Llama-3.1-8B-Instruct
matrix:
  attention: [flash_attn, flashinfer]
  kv_cache: fp8
  speculation:
    - off
    - ngram
    - {method: draft_model, model: meta-llama/Llama-3.2-1B-Instruct, tokens: 3}
    - {method: eagle3, model: yuhuili/EAGLE3-LLaMA3.1-Instruct-8B, tokens: 3}
workloads:
  text: {dataset: text, input_len: 1024, output_len: 256, concurrency: [1, 32], requests: [8, 96]}
launches: 3
