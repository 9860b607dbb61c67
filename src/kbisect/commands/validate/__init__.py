"""`kbisect validate`."""
