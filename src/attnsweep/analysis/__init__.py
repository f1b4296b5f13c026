"""Pure functions from stored measurements to figures and verdicts."""
