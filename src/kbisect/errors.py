class CannotJudge(Exception):
    """kbisect could not reach an answer. The message says why, in words for the user."""
