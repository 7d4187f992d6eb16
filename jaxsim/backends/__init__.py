"""Each back end takes a batch of runs from one step to a later one. They all compute the same."""
