"""Methods that move only forwards, along directions that the world offers."""
