"""A Python project's compiled extensions, built aside as its tests load them."""
