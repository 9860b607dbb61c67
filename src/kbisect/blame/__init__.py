"""From evidence to a cause and ranked suspects."""
