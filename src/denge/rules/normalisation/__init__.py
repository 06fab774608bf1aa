"""Rules on normalisation."""
