"""Rules on the shape of the loss curves."""
