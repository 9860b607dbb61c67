"""The user's own GPU."""
