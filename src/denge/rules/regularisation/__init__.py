"""Rules on weight decay and dropout."""
