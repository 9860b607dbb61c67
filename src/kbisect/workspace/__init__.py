"""The user's tree, its history and its builds."""
