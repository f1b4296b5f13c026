"""llama.cpp, the engine for machines with no GPU."""
