"""Pure functions from measurements to findings, one rule per file. Nothing here runs a model."""
