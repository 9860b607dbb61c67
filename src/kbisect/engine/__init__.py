"""Observe, diagnose, judge, search and minimise, for any device, language and build."""
