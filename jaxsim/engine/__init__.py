"""The simulation loop, with its sweeps, records, devices and checkpoints. It names no method."""
