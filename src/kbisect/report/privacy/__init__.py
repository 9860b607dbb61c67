"""Keeps what is private out of text that is meant for posting."""
