"""From Python functions to traced programs that mean what the Python means."""
