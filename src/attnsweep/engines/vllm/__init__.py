"""vLLM, from 0.26 on."""
