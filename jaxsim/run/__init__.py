"""What one run is, in plain JAX. It knows nothing of batches or speed."""
