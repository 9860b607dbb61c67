"""Judges other versions of the project: a proposed change, past commits, other toolkits."""
