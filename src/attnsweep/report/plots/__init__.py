"""Plots. Each answers the question in its title."""
