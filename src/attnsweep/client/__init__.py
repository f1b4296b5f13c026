"""Requests in, timed token streams out."""
