"""Rules on the signal and the gradient through the layers."""
