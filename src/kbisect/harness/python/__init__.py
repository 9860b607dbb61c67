"""Python tests, with an agent inside."""
