"""The run folder: the only link between measuring and reporting."""
