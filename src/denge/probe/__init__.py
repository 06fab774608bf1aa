"""Runs a model safely and records what happens. The probe has no opinions; the rules do."""
