"""Checks of the machine, and of a binary against it."""
