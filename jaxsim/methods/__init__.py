"""One step of one run of each method."""
