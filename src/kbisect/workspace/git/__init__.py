"""Other revisions of the project, as git has them."""
