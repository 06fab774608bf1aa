"""Rules on the loss and its targets."""
