"""The default method for black boxes."""
