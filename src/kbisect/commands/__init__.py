"""What each command does, as a use of the engine."""
