"""Attention kernels under one timing harness."""
