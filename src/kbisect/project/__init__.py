"""The user's project: its tests, its build and its sources."""
