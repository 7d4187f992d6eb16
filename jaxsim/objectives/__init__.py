"""Objectives, and the wrappers that add parameters and noise to them."""
