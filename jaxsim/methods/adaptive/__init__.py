"""The default method for black boxes."""

# Optimizers that 0.1.0 pickled look for it here.
from jaxsim.methods.adaptive.method import AdaptiveSPSA

__all__ = ["AdaptiveSPSA"]
