name: sweep-time
description: One cell over four loads, for timing the sweep itself.
model: shape:llama-3.1-8b
matrix: {attention: flashinfer, kv_cache: fp8}
args: {max-num-seqs: 64}
workloads:
  chat: {dataset: random, input_len: 1024, output_len: 128, concurrency: [1, 4, 16, 32], requests: [2, 8, 32, 64]}
launches: 3
