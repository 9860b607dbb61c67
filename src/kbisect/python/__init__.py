"""Tests and kernels that are written in Python."""
