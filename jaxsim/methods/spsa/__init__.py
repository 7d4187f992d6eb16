"""Methods that estimate the gradient from measurements at perturbed points."""

# Optimizers that 0.1.0 pickled look for SPSA1 and SPSA2 here.
from jaxsim.methods.spsa.differences import FiniteDifferences, SecondOrderSPSA
from jaxsim.methods.spsa.simultaneous import SPSA1, SPSA2

__all__ = ["SPSA1", "SPSA2", "FiniteDifferences", "SecondOrderSPSA"]
