"""Datasets and arrival times, turned into requests."""
