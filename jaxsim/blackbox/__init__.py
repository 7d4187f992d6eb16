"""Methods on objectives that JAX cannot trace."""
