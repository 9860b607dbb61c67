"""Compiled tests, under gdb."""
