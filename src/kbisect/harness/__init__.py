"""Starts tests, and captures their failures."""
