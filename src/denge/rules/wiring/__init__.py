"""Rules on how parameters reach the loss and the optimiser."""
