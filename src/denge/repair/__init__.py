"""Initialisation schemes, init_() and fix()."""
