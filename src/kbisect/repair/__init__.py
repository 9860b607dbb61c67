"""Rules, source edits and the search for a patch."""
