"""What attnsweep puts on an SGLang server's PYTHONPATH."""
