"""Methods that estimate the gradient from measurements at perturbed points."""
