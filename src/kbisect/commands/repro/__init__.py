"""A report, and a program that shows the bug without the project."""
