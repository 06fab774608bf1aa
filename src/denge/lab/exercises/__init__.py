"""Functions for the student to write, and the checker that names their slips."""
