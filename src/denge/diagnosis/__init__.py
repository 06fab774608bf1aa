"""check(), and the judge that applies the rules to a batch or a run."""
