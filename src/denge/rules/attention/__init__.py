"""Rules on attention, and on what a prediction of the next token may see."""
