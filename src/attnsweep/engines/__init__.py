"""Engines: a cell in, a command line out; a log in, what really ran out."""
