"""Reads a log that someone else posted."""
