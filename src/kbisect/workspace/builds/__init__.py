"""How a project is built, and what is compiled beside it."""
