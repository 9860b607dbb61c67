"""Runs a test under gdb, and takes its first failure."""
