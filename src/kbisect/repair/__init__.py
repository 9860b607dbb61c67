"""Patches: the rule API, the library of rules, and the user's diffs."""
