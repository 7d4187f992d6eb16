"""Turns the traced step of one run into a fast loop over many runs. It knows nothing of optimization."""
