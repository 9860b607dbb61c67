"""`kbisect bisect`."""
