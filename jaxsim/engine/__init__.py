"""From a call of `simulate` to a result: sweeps, budgets, threads and checkpoints. It names no method."""
