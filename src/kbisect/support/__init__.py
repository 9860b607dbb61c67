"""Plumbing: processes, files, the cache and errors."""
